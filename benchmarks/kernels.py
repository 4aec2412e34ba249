"""The paper's 50-unit model against ONNX Runtime's LSTM, PyTorch and peak matmul throughput.

python -m benchmarks.kernels DATA_DIR
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper

import malstm
from benchmarks.baselines import load_model2vec, measure_min_seconds, read_stsb_sentences
from malstm.compute.threads import get_thread_count
from malstm.lstm.trainable import TrainableEncoder
from malstm.model import Model
from malstm.text.tokens import Tokens
from malstm.training.core.loop import Schedule, fit_encoders
from malstm.training.core.optimizers import OptimizerSettings
from malstm.training.paper.components import create_pair_task
from malstm.training.settings import Settings


def batch_by_length(tokens: Tokens, max_batch_size: int) -> list[np.ndarray]:
    """Return (steps, sentences) batches of ids with no padding: the baselines' best case."""
    batches = []
    for length in np.unique(tokens.lengths):
        ids = tokens.take(np.flatnonzero(tokens.lengths == length)).ids.reshape(-1, length)
        batches += [
            ids[start : start + max_batch_size].T.astype(np.int64)
            for start in range(0, len(ids), max_batch_size)
        ]
    return batches


def create_onnx_encoder(model: Model, batches: list[np.ndarray]) -> Callable[[], object]:
    weights = model.weights
    arrays = {
        "E": weights.get_embeddings(),
        "W": weights.input.T[None],
        "R": weights.recurrent.T[None],
    }
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["E", "ids"], ["x"]),
            helper.make_node("LSTM", ["x", "W", "R"], ["", "h"], hidden_size=weights.hidden_size),
        ],
        "lstm",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, [None, None])],
        [helper.make_tensor_value_info("h", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array.copy(), name) for name, array in arrays.items()],
    )
    onnx_model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = get_thread_count()
    session = onnxruntime.InferenceSession(onnx_model.SerializeToString(), options)
    return lambda: [session.run(None, {"ids": ids}) for ids in batches]


def create_pytorch_trainer(
    model: Model, pairs: malstm.Pairs, sort_by_length: bool
) -> Callable[[], object]:
    """Return a function that trains an epoch on prebuilt batches, both texts in one call."""
    embeddings, lstm = torch.tensor(model.weights.get_embeddings()), torch.nn.LSTM(300, 50)
    optimizer = torch.optim.Adadelta(lstm.parameters(), rho=0.95, foreach=True)
    tokens, pair_count, batches = model.tokenizer.encode(pairs.a + pairs.b), len(pairs), []
    order = np.random.default_rng(0).permutation(pair_count)
    if sort_by_length:  # less padding, but no longer the paper's shuffled batches
        order = np.argsort(np.maximum(*np.split(tokens.lengths, 2)))
    for rows in np.array_split(order, -(-pair_count // 32)):
        texts = [torch.tensor(tokens[text]).long() for text in [*rows, *(rows + pair_count)]]
        last_steps = torch.tensor([len(text) - 1 for text in texts])
        targets = torch.tensor((pairs.scores[rows] - 1) / 4).float()
        batches.append((torch.nn.utils.rnn.pad_sequence(texts), last_steps, targets))

    def train_epoch() -> None:
        for ids, last_steps, targets in batches:
            u, v = lstm(embeddings[ids])[0][last_steps, torch.arange(len(last_steps))].chunk(2)
            loss = ((torch.exp(-(u - v).abs().sum(1)) - targets) ** 2).mean()
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(lstm.parameters(), 1.25, foreach=True)
            optimizer.step()

    return train_epoch


def main(data_directory: Path) -> None:
    pairs, texts = (
        malstm.read_pairs(data_directory / "sick/SICK_train.txt"),
        read_stsb_sentences(data_directory),
    )
    vectors = data_directory / "vectors/english-300d.bin.gz"
    model = malstm.train(pairs, recipe="paper", vectors=vectors, epochs=1)
    tokens = model.tokenizer.encode(texts)
    print(
        f"{len(texts):,} sentences of {tokens.lengths.mean():.1f} tokens, "
        f"{get_thread_count()} cores"
    )

    encode_seconds = measure_min_seconds(lambda: model.encode(texts), 15)
    encoder = TrainableEncoder(model.weights, train_embeddings=False)
    task = create_pair_task(model.tokenizer, pairs, (1, 5), Settings(recipe="paper"))
    schedule = Schedule(1, optimizer=OptimizerSettings("adadelta"))
    epoch_seconds = measure_min_seconds(lambda: fit_encoders([encoder], task, schedule), 10)
    tokenize_seconds = measure_min_seconds(lambda: model.tokenizer.encode(texts), 10)
    model2vec = load_model2vec()
    model2vec_seconds = measure_min_seconds(lambda: model2vec.encode(texts), 5)
    onnx_seconds = min(
        measure_min_seconds(create_onnx_encoder(model, batch_by_length(tokens, batch_size)))
        for batch_size in (64, 256, 1024)
    )
    torch_epoch_seconds: dict[bool, list[float]] = {False: [], True: []}
    for thread_count in {1, get_thread_count()}:
        torch.set_num_threads(thread_count)
        for sort_by_length, durations in torch_epoch_seconds.items():
            durations.append(
                measure_min_seconds(create_pytorch_trainer(model, pairs, sort_by_length))
            )
    square_matrix = np.ones((2048, 2048), np.float32)
    matmul_flops = 2 * 2048**3 / measure_min_seconds(lambda: square_matrix @ square_matrix, 5)

    def format_rate(seconds: float) -> str:
        return f"{len(texts) / seconds:,.0f} sentences/s"

    print(f"tokenizing alone, one core: {format_rate(tokenize_seconds)}")
    print(f"encode from text: {format_rate(encode_seconds)}")
    speedup = onnx_seconds / encode_seconds
    print(f"ONNX Runtime from ids: {format_rate(onnx_seconds)} ({speedup:.1f}x)")
    print(f"model2vec from text: {format_rate(model2vec_seconds)}")
    print(f"epoch of SICK: {epoch_seconds:.3f} s")
    for sort_by_length, durations in torch_epoch_seconds.items():
        batch_order, seconds = "sorted" if sort_by_length else "shuffled", min(durations)
        print(f"PyTorch, {batch_order} batches: {seconds:.3f} s ({seconds / epoch_seconds:.1f}x)")
    # Only the recurrent products count, not the gates' activations or tokenizing.
    flops = 2 * (len(tokens.ids) - len(texts)) * model.weights.recurrent.size / encode_seconds
    print(
        f"encode: {flops / 1e9:.0f} GFLOP/s, "
        f"{flops / matmul_flops:.0%} of NumPy's {matmul_flops / 1e9:.0f}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
