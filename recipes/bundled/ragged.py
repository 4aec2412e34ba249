"""Token ids of many texts on the training device, and their production on every core."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

DEVICE = torch.device("cuda" if torch.cuda.device_count() else "cpu")
_CHUNK_SIZE = 20_000

type TokenArrays = tuple[np.ndarray, np.ndarray]  # flat ids, and the length of each text
type Tokenize = Callable[[list[str]], TokenArrays]

_job: list[tuple[Tokenize, list[str]]] = []  # inherited by forked workers, which avoids pickling


@dataclass(frozen=True)
class RaggedIds:
    """Text `i` is `ids[starts[i] : starts[i] + lengths[i]]`."""

    ids: Tensor
    starts: Tensor
    lengths: Tensor

    def pad_rows(self, rows: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """Return the first `width` ids of each row and their mask, each (*rows.shape, width)."""
        positions = torch.arange(width, device=rows.device)
        indices = (self.starts[rows, None] + positions).clamp(max=len(self.ids) - 1)
        return self.ids[indices].long(), positions < self.lengths[rows, None]


def to_ragged_ids(ids: np.ndarray, lengths: np.ndarray) -> RaggedIds:
    counts = torch.as_tensor(lengths, device=DEVICE).long()
    return RaggedIds(torch.as_tensor(ids, device=DEVICE), counts.cumsum(0) - counts, counts)


def tokenize_in_parallel(tokenize: Tokenize, texts: list[str]) -> TokenArrays:
    _job[:] = [(tokenize, texts)]
    starts = range(0, len(texts), _CHUNK_SIZE)
    if len(starts) == 1:
        return _tokenize_chunk(0)
    with multiprocessing.get_context("fork").Pool(os.cpu_count()) as pool:
        ids, lengths = zip(*pool.map(_tokenize_chunk, starts, chunksize=1), strict=True)
    return np.concatenate(ids), np.concatenate(lengths)


def _tokenize_chunk(start: int) -> TokenArrays:
    tokenize, texts = _job[0]
    return tokenize(texts[start : start + _CHUNK_SIZE])


def cache_arrays(path: Path, compute: Callable[[], Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Return the arrays in `path`, after computing and saving them if it does not exist."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with (partial := path.with_suffix(".partial")).open("wb") as file:
            np.savez(file, *compute())
        partial.replace(path)
    with np.load(path) as arrays:
        return list(arrays.values())
