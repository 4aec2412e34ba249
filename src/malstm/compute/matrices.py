"""Multithreaded matrix products and Manhattan distance matrices."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from malstm.compute.int16_quantization import PackedMatrix
from malstm.compute.jit import kernel
from malstm.compute.simd import TILE_ROWS, get_transposed_view, get_view
from malstm.compute.threads import get_thread_count, run_parallel, split_range
from malstm.compute.tiles import multiply_tiled, sum_absolute_differences

Floats = NDArray[np.float32]

MIN_OPERATIONS_PER_THREAD = 10_000_000  # multiplications; waking a thread costs about this many
_BLOCK_ROWS = 16 * TILE_ROWS  # rows of the left-hand matrix that fit in the L2 cache


@kernel
def _multiply_rows(
    out: Floats,
    left: Floats,
    right: Floats,
    first_column: int,
    is_transposed: bool,
    start: int,
    stop: int,
) -> None:
    while start < stop:
        row_count = stop - start if is_transposed else min(_BLOCK_ROWS, stop - start)
        left_rows = (
            get_transposed_view(left, 0, start) if is_transposed else get_view(left, start, 0)
        )
        multiply_tiled(
            get_view(out, start, 0),
            left_rows,
            get_view(right, 0, first_column),
            (row_count, out.shape[1], len(right), 0),
        )
        start += row_count


@kernel
def _compute_distance_rows(out: Floats, left: Floats, right: Floats, start: int, stop: int) -> None:
    for row in range(start, stop, _BLOCK_ROWS):
        shape = (min(_BLOCK_ROWS, stop - row), out.shape[1], len(right), 0)
        sum_absolute_differences(
            get_view(out, row, 0), get_view(left, row, 0), get_view(right, 0, 0), shape
        )


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return an uninitialized, cache-line-aligned array. One element past the end is readable."""
    size, itemsize = math.prod(shape), np.dtype(dtype).itemsize
    buffer = np.empty(size + 64 // itemsize, dtype)
    start = -buffer.ctypes.data % 64 // itemsize
    return buffer[start : start + size].reshape(shape)


def copy_aligned(values: NDArray[Any], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    copy = allocate_aligned(values.shape, dtype)
    copy[...] = values
    return copy


def choose_thread_count(operation_count: int) -> int:
    """Return the number of threads that `operation_count` multiplications amortize."""
    return max(1, min(get_thread_count(), operation_count // MIN_OPERATIONS_PER_THREAD))


def multiply_matrices(
    left: Floats, right: Floats, out: Floats | None = None, *, first_column: int = 0
) -> Floats:
    """Return `left @ right`, or its `out.shape[1]` columns from `first_column` if given `out`."""
    if left.shape[1] != len(right):
        raise ValueError(f"cannot multiply {left.shape} by {right.shape}")
    row_count = len(left)
    if out is None:
        out = np.empty((row_count, right.shape[1]), np.float32)
    if not len(right):
        out[:] = 0
    is_transposed = (
        not left.flags.c_contiguous and left.flags.f_contiguous
    )  # read a transpose in place
    left = np.ascontiguousarray(left.T if is_transposed else left, np.float32)
    right = np.ascontiguousarray(right, np.float32)
    row_ranges = split_range(row_count, choose_thread_count(out.size * len(right)), TILE_ROWS)
    run_parallel(
        _multiply_rows,
        [(out, left, right, first_column, is_transposed, *row_range) for row_range in row_ranges],
    )
    return out


def multiply_packed(left: NDArray[Any], right: PackedMatrix, out: Floats) -> None:
    """Write `left @ right` to `out`. `left` must be within the bound given to `pack_matrix`."""
    if (left.shape[1] + 1) // 2 != len(right.words):
        raise ValueError(f"cannot multiply {left.shape} by {len(right.words)} pairs of rows")
    _multiply_rows(out, copy_aligned(left, np.int16), right.words, 0, False, 0, len(left))
    out *= right.step


def compute_manhattan_distances(left: Floats, right: Floats) -> Floats:
    """Return the (n, m) distances between the rows of `left` (n, d) and of `right` (m, d)."""
    if left.shape[1] != right.shape[1]:
        raise ValueError(f"cannot compare {left.shape} with {right.shape}")
    out = np.zeros((len(left), len(right)), np.float32)
    left = np.ascontiguousarray(left, np.float32)
    right = np.ascontiguousarray(right.T, np.float32)
    row_ranges = split_range(len(left), choose_thread_count(len(left) * right.size), TILE_ROWS)
    run_parallel(
        _compute_distance_rows, [(out, left, right, *row_range) for row_range in row_ranges]
    )
    return out


def compute_paired_distances(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """Return the Manhattan distances along the last axis of `left` and `right`, broadcast."""
    return np.abs(left - right).sum(axis=-1)


def normalize_l2(vectors: NDArray[Any]) -> Floats:
    """Scale each row to unit length, in float32. A row of zeros is unchanged."""
    vectors = vectors.astype(np.float32, copy=False)
    return vectors / np.sqrt(np.vecdot(vectors, vectors))[..., None].clip(1e-12)
