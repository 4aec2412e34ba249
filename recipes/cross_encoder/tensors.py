"""Ragged token ids on the training device, and the process pool that prepares them."""

import gc
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

_shared_function: list[Callable[[int], Any]] = []  # inherited by forked workers, never pickled


def get_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def enable_mixed_precision(enabled: bool = True) -> torch.autocast:
    return torch.autocast("cuda", torch.bfloat16, enabled=enabled and torch.cuda.is_available())


def _call_shared_function(index: int) -> Any:
    return _shared_function[-1](index)


def map_in_processes[T](function: Callable[[int], T], count: int) -> list[T]:
    """Return `function(i)` for i below `count`. It runs in forked workers and must not use CUDA."""
    if count <= 1:
        return list(map(function, range(count)))
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    _shared_function.append(function)
    worker_count = min(count, len(os.sched_getaffinity(0)))
    gc.freeze()  # a worker that collected a CUDA tensor would abort
    with multiprocessing.get_context("fork").Pool(worker_count) as pool:
        results = pool.map(_call_shared_function, range(count), chunksize=1)
    gc.unfreeze()
    _shared_function.pop()
    return results


def tokenize_texts(tokenizer: Tokenizer, inputs: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated ids and the lengths of `inputs`, which are texts or text pairs."""
    sequences = [encoding.ids for encoding in tokenizer.encode_batch_fast(list(inputs))]
    lengths = np.fromiter(map(len, sequences), np.int64)
    return np.fromiter(chain.from_iterable(sequences), np.int32), lengths


def make_mask(lengths: Tensor, width: int) -> Tensor:
    return torch.arange(width, device=lengths.device) < lengths[:, None]


@dataclass
class TokenizedTexts:
    """Text `i` is `ids[starts[i] : starts[i] + lengths[i]]`."""

    ids: Tensor
    lengths: Tensor

    def __post_init__(self) -> None:
        self.starts = self.lengths.cumsum(0) - self.lengths

    @staticmethod
    def from_arrays(parts: Sequence[Sequence[np.ndarray]]) -> "TokenizedTexts":  # noqa: UP037
        """Join (ids, lengths) parts on the training device."""
        ids, lengths = (np.concatenate([part[i] for part in parts]) for i in range(2))
        return TokenizedTexts(*(torch.from_numpy(x).to(get_device()) for x in (ids, lengths)))

    def compute_positions(self, rows: Tensor, width: int) -> Tensor:
        """Return (len(rows), width) indexes into `ids`. Those past a text's end are arbitrary."""
        positions = self.starts[rows, None] + torch.arange(width, device=rows.device)
        return positions.clamp(max=len(self.ids) - 1)

    def pad_rows(self, rows: Tensor, width: int) -> Tensor:
        ids = self.ids[self.compute_positions(rows, width)].long()
        return ids * make_mask(self.lengths[rows], width)


def tokenize_in_processes(tokenizer: Tokenizer, *columns: Any) -> TokenizedTexts:
    """Tokenize one Arrow column of texts, or two as text pairs."""
    chunk_size = 10_000

    def tokenize_chunk(index: int) -> tuple[np.ndarray, np.ndarray]:
        texts = [column.slice(index * chunk_size, chunk_size).to_pylist() for column in columns]
        return tokenize_texts(tokenizer, list(zip(*texts, strict=True)) if texts[1:] else texts[0])

    chunk_count = -(-len(columns[0]) // chunk_size)
    return TokenizedTexts.from_arrays(map_in_processes(tokenize_chunk, chunk_count))


def batch_by_length(
    lengths: Tensor, token_budget: int, shuffle: bool = False
) -> Iterator[tuple[Tensor, int]]:
    """Yield (row indexes, padded width), with at most about `token_budget` tokens in a batch.

    Widths are rounded up to a few values, so that the GPU libraries meet few shapes.
    """
    steps = torch.where(lengths <= 32, 4, torch.where(lengths <= 64, 8, 16))
    widths = (lengths.clamp(min=1) + steps - 1) // steps * steps
    batches = []
    for width in widths.unique().tolist():
        rows = (widths == width).nonzero()[:, 0]
        if shuffle:
            rows = rows[torch.randperm(len(rows), device=rows.device)]
        batches += [(part, width) for part in rows.split(max(1, token_budget // width))]
    for index in torch.randperm(len(batches)).tolist() if shuffle else range(len(batches)):
        yield batches[index]


def repeat_batches(lengths: Tensor, token_budget: int) -> Iterator[tuple[Tensor, int]]:
    """Yield shuffled batches, epoch after epoch."""
    while True:
        yield from batch_by_length(lengths, token_budget, shuffle=True)


def compute_rate_scale(progress: float) -> float:
    """Return a linear warmup over the first 5% of training, then a linear decay to 0."""
    return max(1e-3, min(progress / 0.05, (1 - progress) / 0.95))
