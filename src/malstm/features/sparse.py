"""A compressed sparse row matrix, with products that accumulate into a dense array in place."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel
from malstm.compute.matrices import Floats
from malstm.text.tokens import compute_offsets

type Integers = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """Row i has the entries `offsets[i]:offsets[i + 1]` of `columns` and `values`."""

    offsets: Integers
    columns: Integers
    values: Floats
    column_count: int

    def __post_init__(self) -> None:
        """Validate the indices, since the kernels do no bounds checks."""
        offsets, columns, values = self.offsets, self.columns, self.values
        if not (
            offsets.dtype == columns.dtype == np.int64
            and values.dtype == np.float32
            and offsets.ndim == columns.ndim == values.ndim == 1
            and offsets[0] == 0
            and offsets[-1] == len(columns) == len(values)
            and np.diff(offsets).min(initial=0) >= 0
            and columns.min(initial=0) >= 0
            and columns.max(initial=-1) < self.column_count
        ):
            raise ValueError(f"expected a CSR matrix with {self.column_count} columns")

    @staticmethod
    def from_entries(
        rows: Integers, columns: Integers, values: Floats, shape: tuple[int, int]
    ) -> SparseMatrix:
        order = rows.argsort(kind="stable")
        offsets = compute_offsets(np.bincount(rows, minlength=shape[0]))
        return SparseMatrix(offsets, columns[order], values[order], shape[1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def rows(self) -> Integers:
        """The row of each entry."""
        return np.arange(len(self)).repeat(np.diff(self.offsets))

    def take_rows(self, rows: Integers) -> SparseMatrix:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = compute_offsets(lengths)
        entries = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)
        return SparseMatrix(offsets, self.columns[entries], self.values[entries], self.column_count)

    def transpose(self) -> SparseMatrix:
        shape = (self.column_count, len(self))
        return SparseMatrix.from_entries(self.columns, self.rows, self.values, shape)

    def weight_and_normalize(self, column_weights: Floats) -> SparseMatrix:
        """Multiply each column by its weight, then scale each row to unit L2 norm."""
        values = self.values * column_weights[self.columns]
        norms = np.sqrt(np.bincount(self.rows, values**2, len(self))).clip(1e-12)
        return replace(self, values=(values / norms[self.rows]).astype(np.float32))

    def map_columns(self, new_columns: Integers, column_count: int) -> SparseMatrix:
        """Move column j to `new_columns[j]`, or drop it if that is -1."""
        columns = new_columns[self.columns]
        is_kept = columns >= 0
        offsets = compute_offsets(np.bincount(self.rows[is_kept], minlength=len(self)))
        return SparseMatrix(offsets, columns[is_kept], self.values[is_kept], column_count)

    def add_product(self, right: SparseMatrix | Floats, out: Floats) -> None:
        """Add `self @ right` to `out`."""
        width = right.column_count if isinstance(right, SparseMatrix) else right.shape[1]
        if len(right) != self.column_count or out.shape != (len(self), width):
            raise ValueError(
                f"cannot add {len(self), self.column_count} @ {len(right), width} to {out.shape}"
            )
        left = (self.offsets, self.columns, self.values)
        if isinstance(right, SparseMatrix):
            _add_sparse_product(left, (right.offsets, right.columns, right.values), out)
        else:
            _add_dense_product(left, right, out)


@kernel
def _add_sparse_product(
    left: tuple[Integers, Integers, Floats], right: tuple[Integers, Integers, Floats], out: Floats
) -> None:
    offsets, columns, values = left
    right_offsets, right_columns, right_values = right
    for row in range(len(out)):
        for entry in range(offsets[row], offsets[row + 1]):
            inner, value = columns[entry], values[entry]
            # Unsigned indices spare the check for negative ones.
            for i in range(np.uint64(right_offsets[inner]), np.uint64(right_offsets[inner + 1])):
                out[row, np.uint64(right_columns[i])] += value * right_values[i]


@kernel
def _add_dense_product(left: tuple[Integers, Integers, Floats], right: Floats, out: Floats) -> None:
    offsets, columns, values = left
    for row in range(len(out)):
        for entry in range(offsets[row], offsets[row + 1]):
            source, target, value = right[columns[entry]], out[row], values[entry]
            for column in range(len(target)):
                target[column] += value * source[column]
