"""Comparison of an export, run in ONNX Runtime, with the native model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from malstm.compute.matrices import compute_paired_distances
from malstm.errors import import_optional
from malstm.export import files
from malstm.export.padding import pad_tokens
from malstm.lstm.encoder import Encoder
from malstm.model import Model
from malstm.text.tokens import Tokens

_LONG_TEXT_TOKENS = 200
_TOKENS_PER_TEXT, _BATCH_SIZE = 16, 256  # of the batches that cover the vocabulary
_TEXTS = [
    "",
    "A man is playing a guitar.",
    "A man is playing the guitar",
    "The man isn’t playing a guitar!",
    "Nobody plays",
    "ＶＩＰ会员怎么退？",
    "vip 会员 怎么开通",
    "Café, C++ [PAD] 256GB 👍",
    " ",
]


def measure_export_errors(model: Model, directory: Path) -> dict[str, float]:
    """Return the maximum absolute error of the vectors, scores and any class probabilities.

    The heads receive the native vectors, so each graph is measured in isolation. Score errors
    are relative to the range of the scale.
    """
    tokenizers = import_optional("tokenizers", extra="onnx")
    tokenizer = tokenizers.Tokenizer.from_file(str(directory / files.TOKENIZER))
    # Version 1.0 encodes only after compile(). transformers still requires 0.x, which lacks it.
    encodings = getattr(tokenizer, "compile", lambda: tokenizer)().encode_batch(_TEXTS)
    text_inputs = {
        "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.int64),
    }
    batches = [(model.tokenizer.encode(_TEXTS), text_inputs)]
    batches += [(tokens, pad_tokens(tokens)) for tokens in _iter_test_batches(len(model.tokenizer))]
    vector_errors = []
    sides = {files.ENCODER: model.weights, files.DOCUMENT_ENCODER: model.document_weights}
    for name, weights in sides.items():
        if weights is not None:
            session, encoder = _open_session(directory / name), Encoder(weights)
            for tokens, inputs in batches:
                native = np.empty((len(tokens), model.dimensions), np.float32)
                encoder.encode(tokens, native)
                vector_errors.append(_compute_max_error(session.run(None, inputs)[0], native))
    errors = {"vectors": float(np.max(vector_errors))}

    a, b = [text for text in _TEXTS for _ in _TEXTS], _TEXTS * len(_TEXTS)
    pair = {"u": model.encode_query(a), "v": model.encode_document(b)}
    (scores,) = _open_session(directory / files.SCORE).run(["score"], pair)
    native_scores = model.distance_to_score(compute_paired_distances(pair["u"], pair["v"]))
    errors["scores"] = _compute_max_error(scores, native_scores) / (model.scale[1] - model.scale[0])
    if model.classifier is not None:
        (probabilities,) = _open_session(directory / files.CLASSIFIER).run(None, pair)
        errors["probabilities"] = _compute_max_error(probabilities, model.class_probabilities(a, b))
    return errors


def _iter_test_batches(vocabulary_size: int) -> Iterator[Tokens]:
    """Yield lengths 0, 1 and 200 in one batch, and then every token once."""
    rng = np.random.default_rng(0)
    yield Tokens.from_sequences(
        [[], [vocabulary_size - 1], *rng.integers(vocabulary_size, size=(4, _LONG_TEXT_TOKENS))]
    )
    texts = np.array_split(rng.permutation(vocabulary_size), vocabulary_size // _TOKENS_PER_TEXT)
    for start in range(0, len(texts), _BATCH_SIZE):
        yield Tokens.from_sequences(texts[start : start + _BATCH_SIZE])


def _open_session(path: Path) -> Any:
    runtime = import_optional("onnxruntime", extra="onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # the batches are too small for a thread pool
    return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _compute_max_error(exported: Any, native: Any) -> float:
    return float(np.abs(exported - native).max())
