"""int16 matrices, for the x86 multiply-add instruction that doubles the float32 throughput.

A matrix is quantized once, at the end of training. Its integers then represent it exactly, so the
only error in a product is the rounding of the left operand, to one part in 65,000.

Each function takes a matrix (rows, columns), or a stack (matrices, rows, columns) with one shared
step, and `max_left_value`, the largest absolute value of the integers that will multiply it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ACCUMULATION_DEPTH = 128  # rows, or pairs of rows, of a right operand summed in registers
INT16_MAX = 32767


class PackedMatrix(NamedTuple):
    words: NDArray[np.int32]  # (pairs of rows, columns); an odd last row is paired with zeros
    step: float  # the quantization step: weight = integer * step


def quantize_matrix(matrix: NDArray[np.float32], max_left_value: int) -> NDArray[np.float32]:
    """Return the nearest matrix that `pack_matrix` accepts."""
    while True:
        step = _compute_step(matrix, max_left_value)
        rounded = np.rint(matrix / step) * step
        if np.array_equal(rounded, matrix):
            return matrix
        matrix = rounded  # its column sums may have grown, and need a larger step


def pack_matrix(matrix: NDArray[np.float32], max_left_value: int) -> PackedMatrix | None:
    """Return `matrix` as the right operand of an int16 product, or None if it is not quantized."""
    step = _compute_step(matrix, max_left_value)
    levels = matrix / step
    if not np.array_equal(integers := levels.astype(np.int16), levels):
        return None
    *leading_shape, row_count, column_count = matrix.shape
    pairs = np.zeros((*leading_shape, (row_count + 1) // 2, column_count, 2), np.int16)
    pairs[..., 0] = integers[..., 0::2, :]
    pairs[..., : row_count // 2, :, 1] = integers[..., 1::2, :]
    return PackedMatrix(pairs.view(np.int32).reshape(-1, column_count), float(step))


def _compute_step(matrix: NDArray[np.float32], max_left_value: int) -> np.float32:
    """Return the smallest power-of-two step at which no weight or int32 accumulator overflows."""
    magnitudes, block_rows = np.abs(matrix), 2 * ACCUMULATION_DEPTH
    max_column_sum = max(
        magnitudes[..., start : start + block_rows, :].sum(axis=-2, dtype=np.float64).max()
        for start in range(0, magnitudes.shape[-2], block_rows)
    )
    min_step = max(
        max_column_sum * max_left_value / (2**31 - 1), float(magnitudes.max()) / INT16_MAX, 2.0**-40
    )
    return np.float32(2 ** np.ceil(np.log2(min_step)))
