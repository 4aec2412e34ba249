"""The gated bi-encoder in PyTorch, to embed millions of texts on the training device."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from recipes.cross_encoder.network import BiLSTM
from recipes.cross_encoder.tensors import (
    TokenizedTexts,
    batch_by_length,
    get_device,
    make_mask,
    tokenize_in_processes,
)


def read_tokenizer(work_directory: Path) -> Tokenizer:
    return Tokenizer.from_file(str(work_directory / "tokenizer.json"))


def read_pieces(work_directory: Path) -> list[str]:
    """Return the vocabulary after the 256 byte tokens."""
    return json.loads((work_directory / "pieces.json").read_bytes())


def read_canonical_ids(work_directory: Path) -> np.ndarray:
    """Return the id that stands for each token: its own, or that of the token it is an alias of."""
    return np.load(work_directory / "canonical_ids.npy")


def read_embeddings(work_directory: Path) -> np.ndarray:
    arrays = np.load(work_directory / "bi_encoder.npz")
    return arrays["embeddings"] * arrays["scales"][:, None]


@torch.no_grad()
def embed_texts(work_directory: Path, texts: TokenizedTexts) -> Tensor:
    """Return the unit embeddings of `texts` as float16."""
    device, arrays = get_device(), np.load(work_directory / "bi_encoder.npz")
    table = torch.from_numpy(read_embeddings(work_directory)).to(device)
    weights = {n: torch.from_numpy(arrays[n]).to(device) for n in arrays if n != "embeddings"}
    input_size, hidden_size = len(weights["input"]), len(weights["recurrent"]) // 2
    lstm = BiLSTM(input_size, hidden_size).to(device)
    for index, direction in enumerate(lstm.directions):
        direction.weight_ih_l0.copy_(weights["input"].chunk(2, 1)[index].T)
        direction.weight_hh_l0.copy_(weights["recurrent"].chunk(2)[index].T)
        direction.bias_ih_l0.copy_(weights["bias"].chunk(2)[index])
        direction.bias_hh_l0.zero_()

    shape = len(texts.lengths), weights["projection"].shape[1]
    embeddings = torch.empty(shape, dtype=torch.float16, device=device)
    for rows, width in batch_by_length(texts.lengths, 500_000):
        lengths, values = texts.lengths[rows].clamp(min=1), table[texts.pad_rows(rows, width)]
        mask = make_mask(lengths, width)[..., None]
        states = lstm(values[..., :input_size].contiguous(), lengths) * mask
        gates = (states @ weights["gate"] + weights["gate_bias"]) * mask
        gated = values.unflatten(2, (-1, gates.shape[2])) * gates[:, :, None]
        last = states[torch.arange(len(rows), device=device), lengths - 1, :hidden_size]
        counts = lengths[:, None]
        features = [gated.sum(1).flatten(1) / counts.sqrt(), states.sum(1) / counts, last]
        projected = torch.cat([*features, states[:, 0, hidden_size:]], 1) @ weights["projection"]
        embeddings[rows] = functional.normalize(projected, dim=1).half()
    return embeddings


def tokenize_and_embed(
    work_directory: Path, texts: pa.Array | pa.ChunkedArray
) -> tuple[TokenizedTexts, Tensor]:
    tokens = tokenize_in_processes(read_tokenizer(work_directory), texts)
    return tokens, embed_texts(work_directory, tokens)
