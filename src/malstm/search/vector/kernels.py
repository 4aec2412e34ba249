"""Exact search kernels: byte codes exclude most rows, and float distances rank the rest.

A result is a key: the bits of its float32 distance above its row index. Keys sort by distance and
then by row, so ties are broken identically however the work is split between threads.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from malstm.compute.distance_intrinsics import (
    PANEL_ROWS,
    compute_distance_key,
    scan_panel_for_queries,
    scan_panel_for_query,
)
from malstm.compute.jit import kernel, subroutine
from malstm.compute.matrices import Floats
from malstm.compute.simd import TILE_ROWS, get_view

Integers = NDArray[np.int64]
type RowMask = NDArray[np.bool_]
type QuantizedVectors = tuple[Floats, Integers]  # vectors and their byte codes

NO_ROW = 0xFFFFFFFF
_BLOCK_WORDS = 16_384  # 64-bit code words that stay in the L2 cache while all queries scan them


@subroutine
def _compute_code_limit(key: int, step: float, word_count: int) -> int:
    """Return the largest code distance at which a row can still have a smaller key than `key`.

    Rounding moves each byte of either side by at most half a step, and clipping only reduces the
    distance. The remaining margin covers floating-point rounding.
    """
    steps = np.int32(key >> 32).view(np.float32) / step * 1.001 + 8.1 * word_count
    return int(steps if steps < 1e15 else 1e15)


@subroutine
def _replace_heap_root(heaps: Integers, query: int, key: int) -> None:
    heap_size, heap_index = heaps.shape[1], 0
    while 2 * heap_index + 1 < heap_size:
        child = 2 * heap_index + 1
        if child + 1 < heap_size and heaps[query, child + 1] > heaps[query, child]:
            child += 1
        if heaps[query, child] <= key:
            break
        heaps[query, heap_index] = heaps[query, child]
        heap_index = child
    heaps[query, heap_index] = key


@kernel
def scan_rows(
    heaps: Integers,
    queries: QuantizedVectors,
    rows: QuantizedVectors,
    mask: RowMask,
    step: float,
    scratch: Integers,
    ranges: tuple[int, int, int, int],
) -> None:
    """Push the rows [row_start, row_stop) onto the max-heaps of queries [query_start, query_stop).

    Rows where `mask` is False are skipped; an empty `mask` skips none. `row_start` is a multiple
    of PANEL. `scratch` is (2, ROWS): code distance limits, and bit sets of candidate rows.
    """
    query_start, query_stop, row_start, row_stop = ranges
    (query_vectors, query_codes), (row_vectors, row_codes) = queries, rows
    word_count = query_codes.shape[1]
    block_size = (_BLOCK_WORDS // (word_count * PANEL_ROWS) + 1) * PANEL_ROWS
    for block_start in range(row_start, row_stop, block_size):
        tile_start = query_start
        while tile_start < query_stop:
            height = TILE_ROWS if query_stop - tile_start >= TILE_ROWS else 1
            for offset in range(height):
                worst_key = heaps[tile_start + offset, 0]
                scratch[0, offset] = _compute_code_limit(worst_key, step, word_count)
            for panel_start in range(
                block_start, min(row_stop, block_start + block_size), PANEL_ROWS
            ):
                windows = (
                    get_view(query_codes, tile_start, 0),
                    get_view(row_codes, panel_start // PANEL_ROWS, 0),
                    get_view(scratch, 0, 0),
                )
                if not (
                    scan_panel_for_queries(*windows)
                    if height == TILE_ROWS
                    else scan_panel_for_query(*windows)
                ):
                    continue
                for offset in range(height):
                    query, candidate_bits = tile_start + offset, scratch[1, offset]
                    while candidate_bits:
                        row = panel_start + trailing_zeros(candidate_bits)  # type: ignore[call-arg]
                        candidate_bits &= candidate_bits - 1
                        if row >= row_stop or (len(mask) and not mask[row]):
                            continue
                        key = compute_distance_key(
                            get_view(query_vectors, query, 0), get_view(row_vectors, row, 0)
                        )
                        if key | row < heaps[query, 0]:
                            _replace_heap_root(heaps, query, key | row)
                            worst_key = heaps[query, 0]
                            scratch[0, offset] = _compute_code_limit(worst_key, step, word_count)
            tile_start += height


@kernel
def convert_rows_to_keys(candidates: Integers, queries: Floats, vectors: Floats) -> None:
    """Replace each row index in `candidates` (query_count, n) by its key. Row -1 sorts last."""
    for query in range(len(candidates)):
        for column in range(candidates.shape[1]):
            row = candidates[query, column]
            if 0 <= row < len(vectors):
                key = (
                    compute_distance_key(get_view(queries, query, 0), get_view(vectors, row, 0))
                    | row
                )
            else:
                key = 0x7F800000 << 32 | NO_ROW  # infinite distance
            candidates[query, column] = key
