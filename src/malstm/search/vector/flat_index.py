"""Exact nearest neighbor search by Manhattan distance."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.distance_intrinsics import PANEL_ROWS
from malstm.compute.matrices import Floats, allocate_aligned
from malstm.compute.simd import TILE_ROWS
from malstm.compute.threads import get_thread_count, run_parallel, split_range
from malstm.search.vector.kernels import NO_ROW, Integers, RowMask, convert_rows_to_keys, scan_rows
from malstm.search.vector.quantizer import ScalarQuantizer

_MIN_WORDS_PER_THREAD = 400_000
# 64-bit words compared per kernel call, about 20 ms. Python handles SIGINT only between calls.
_MAX_WORDS_PER_CALL = 1_000_000_000
_QUANTIZATION_BATCH_SIZE = 512


class Neighbors(NamedTuple):
    """Both are (query_count, k), nearest first. Missing neighbors have row -1."""

    rows: Integers
    distances: Floats

    @staticmethod
    def from_keys(keys: Integers) -> Neighbors:
        rows = keys & NO_ROW
        rows[rows == NO_ROW] = -1
        return Neighbors(rows, (keys >> 32).astype(np.int32).view(np.float32))


class FlatIndex:
    """Append-only vectors, with byte codes that are computed when a search first needs them."""

    def __init__(self, vectors: Floats, quantizer: ScalarQuantizer | None = None) -> None:
        """`vectors` is not copied. Without `quantizer`, one is refitted when the size doubles."""
        self._vectors, self._row_count = vectors, len(vectors)
        self._quantizer = quantizer
        self._refit_row_count = math.inf if quantizer else 0
        self._codes, self._quantized_count = np.empty((0, 0), np.int64), 0

    @staticmethod
    def empty(
        dimensions: int, quantizer: ScalarQuantizer | None = None, capacity: int = 0
    ) -> FlatIndex:
        """Reserve `capacity` rows, which occupy physical memory only once they are written."""
        index = FlatIndex(np.empty((0, dimensions), np.float32), quantizer)
        index._vectors = _ensure_capacity(index._vectors, 0, capacity)
        return index

    def __len__(self) -> int:
        return self._row_count

    @property
    def vectors(self) -> Floats:
        view = self._vectors[: self._row_count]
        view.flags.writeable = False  # like a memory-mapped file, so both share a compiled kernel
        return view

    def append(self, vectors: Floats) -> None:
        start, stop = self._row_count, self._row_count + len(vectors)
        self._vectors = _ensure_capacity(self._vectors, start, stop)
        self._vectors[start:stop] = vectors
        self._row_count = stop

    def search(
        self, queries: Floats, k: int, *, mask: RowMask | None = None, radius: float = math.inf
    ) -> Neighbors:
        """See `FlatSnapshot.search`."""
        return self.snapshot().search(queries, k, mask=mask, radius=radius)

    def snapshot(self) -> FlatSnapshot:
        """Return the current rows, which can be searched while another thread appends."""
        if not len(self):
            return FlatSnapshot(self.vectors, self._codes, None)
        if self._quantizer is None or len(self) >= self._refit_row_count:
            self._quantizer, self._quantized_count = ScalarQuantizer.fit(self.vectors), 0
            self._refit_row_count = 2 * len(self)
        if self._quantized_count < len(self):
            self._quantize_new_rows(self._quantizer)
        return FlatSnapshot(self.vectors, self._codes, self._quantizer)

    def _quantize_new_rows(self, quantizer: ScalarQuantizer) -> None:
        word_count, first_row = quantizer.word_count, self._quantized_count
        if not first_row:
            self._codes = np.empty((0, word_count * PANEL_ROWS), np.int64)
        self._codes = _ensure_capacity(
            self._codes, -(-first_row // PANEL_ROWS), -(-len(self) // PANEL_ROWS)
        )
        codes_by_row = self._codes.reshape(-1, word_count, PANEL_ROWS).swapaxes(1, 2)

        def quantize_batch(start: int) -> None:
            stop = min(start + _QUANTIZATION_BATCH_SIZE, len(self))
            codes = quantizer.compute_codes(self._vectors[start:stop])
            codes_by_row[np.divmod(np.arange(start, stop), PANEL_ROWS)] = codes

        starts = range(first_row, len(self), _QUANTIZATION_BATCH_SIZE)
        run_parallel(quantize_batch, [(start,) for start in starts])
        self._quantized_count = len(self)


class FlatSnapshot(NamedTuple):
    """The rows of a `FlatIndex` at one time. `quantizer` is None if there are none."""

    vectors: Floats
    codes: Integers
    quantizer: ScalarQuantizer | None

    def search(
        self, queries: Floats, k: int, *, mask: RowMask | None = None, radius: float = math.inf
    ) -> Neighbors:
        """Return the `k` nearest rows within `radius`, the lower row first in a tie.

        `mask` is (row_count,). Rows where it is False are never returned.
        """
        if queries.shape[1:] != self.vectors.shape[1:]:
            raise ValueError(
                f"expected queries of shape (n, {self.vectors.shape[1]}), got {queries.shape}"
            )
        if mask is not None and mask.shape != (len(self.vectors),):
            raise ValueError(f"expected a mask of shape ({len(self.vectors)},), got {mask.shape}")
        return Neighbors.from_keys(self._scan(queries, k, mask, radius))

    def _scan(self, queries: Floats, k: int, mask: RowMask | None, radius: float) -> Integers:
        """Return the sorted keys, shape (query_count, k)."""
        initial_key = int(np.float32(abs(radius)).view(np.int32)) << 32 | NO_ROW
        if self.quantizer is None or not k:
            return np.full((len(queries), k), initial_key)
        row_count = len(self.vectors)
        word_count = len(queries) * row_count * self.quantizer.word_count
        thread_count = max(1, min(get_thread_count(), word_count // _MIN_WORDS_PER_THREAD))
        # Threads split the queries, or the rows if there are too few queries.
        splits_rows = len(queries) < TILE_ROWS * thread_count
        row_ranges = split_range(row_count, thread_count if splits_rows else 1, PANEL_ROWS)
        calls_per_thread = 1 + word_count // (_MAX_WORDS_PER_CALL * thread_count)
        call_count = 1 if len(row_ranges) > 1 else thread_count * calls_per_thread
        heaps = np.full((len(row_ranges), len(queries), k), initial_key)
        operands = (
            (np.ascontiguousarray(queries, np.float32), self.quantizer.compute_codes(queries)),
            (self.vectors, self.codes),
            np.require(() if mask is None else mask, np.bool_, ["C", "W"]),
            self.quantizer.step,
        )
        run_parallel(
            scan_rows,
            [
                (heap, *operands, np.empty((2, TILE_ROWS), np.int64), (*query_range, *row_range))
                for heap, row_range in zip(heaps, row_ranges, strict=True)
                for query_range in split_range(len(queries), call_count, TILE_ROWS)
            ],
        )
        return np.sort(np.concatenate(heaps, axis=1), axis=1)[:, :k]


def compute_row_distances(queries: Floats, vectors: Floats, rows: Integers) -> Floats:
    """Return the distance from each query to its `rows` (query_count, n) of `vectors`.

    The arithmetic is that of `FlatIndex.search`. Row -1 gives infinity.
    """
    if queries.shape != (len(rows), vectors.shape[1]):
        raise ValueError(
            f"expected queries of {(len(rows), vectors.shape[1])}, got {queries.shape}"
        )
    keys = np.array(rows, np.int64, order="C")
    convert_rows_to_keys(keys, np.ascontiguousarray(queries, np.float32), vectors)
    return Neighbors.from_keys(keys).distances


def _ensure_capacity(array: NDArray[Any], used_rows: int, capacity: int) -> NDArray[Any]:
    """Return `array`, or a longer cache-line-aligned array with its first `used_rows` rows."""
    if capacity <= len(array):
        return array
    shape = (max(capacity, 2 * used_rows), *array.shape[1:])
    buffer = allocate_aligned((math.prod(shape) * array.itemsize // 4,))
    grown = buffer.view(array.dtype).reshape(shape)
    grown[:used_rows] = array[:used_rows]
    return grown
