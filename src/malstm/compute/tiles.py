"""The register-tiled kernel behind matrix products and Manhattan distances.

Each result is summed in index order in every tile shape, so it does not depend on the other rows,
the row count or the thread count. BLAS does not guarantee that, and its call overhead is too high
for one LSTM time step.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from malstm.compute.int16_quantization import ACCUMULATION_DEPTH
from malstm.compute.jit import subroutine
from malstm.compute.simd import (
    FLOAT32_VECTOR,
    INT16_MULTIPLY_ADD,
    INT32_VECTOR,
    LANES,
    TILE_ROWS,
    TILE_VECTORS,
    Vector,
    broadcast_scalar,
    call_llvm,
    convert_to_floats,
    create_lane_mask,
    load_raw_vector,
    load_vector,
    store_vector,
)

Term = Callable[[Vector, Vector], Vector]

_PANEL_COLUMNS = TILE_VECTORS * LANES
# Masked loads are free with AVX-512 and slow elsewhere, so only there may a wide tile be partial.
_MIN_WIDE_COLUMNS = _PANEL_COLUMNS - LANES + 1 if LANES == 16 else _PANEL_COLUMNS


def _define_tile(term: Term, row_count: int, vector_count: int) -> Any:
    """Return an intrinsic that sums `term` in `row_count` x `vector_count` vector registers."""

    @intrinsic
    def compute_tile(_: Any, out: Any, left: Any, right: Any, bounds: Any, accumulate: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            out, left, right, bounds = (cgutils.unpack_tuple(builder, x) for x in arguments[:4])
            first_row, first_column, remaining_columns, start, stop = bounds

            def get_pointer(view: Any, row: Any, column: Any) -> Any:
                offset = builder.add(builder.mul(row, view[1]), builder.mul(column, view[2]))
                return builder.gep(view[0], [offset])

            out[2] = right[2] = first_row.type(1)
            row_indices = [builder.add(first_row, first_row.type(row)) for row in range(row_count)]
            column_indices = [
                builder.add(first_column, first_row.type(column * LANES))
                for column in range(vector_count)
            ]
            tail_mask = create_lane_mask(
                builder, builder.sub(remaining_columns, first_row.type((vector_count - 1) * LANES))
            )
            masks = [None] * (vector_count - 1) + [
                tail_mask if vector_count == 1 or _MIN_WIDE_COLUMNS < _PANEL_COLUMNS else None
            ]
            is_packed = right[0].type.pointee == INT32_VECTOR.element
            if is_packed:  # two int16 of `left` per int32 of `right`
                left[2] = first_row.type(2)
            accumulators = {
                (row, column): cgutils.alloca_once_value(
                    builder, (INT32_VECTOR if is_packed else FLOAT32_VECTOR)(None)
                )
                for row in range(row_count)
                for column in range(vector_count)
            }
            with cgutils.for_range_slice(builder, start, stop, first_row.type(1)) as (k, _):
                weights = [
                    load_raw_vector(builder, get_pointer(right, k, column), mask)
                    for column, mask in zip(column_indices, masks, strict=True)
                ]
                for row in range(row_count):
                    address = builder.bitcast(get_pointer(left, row_indices[row], k), right[0].type)
                    value = broadcast_scalar(builder, builder.load(address, align=1))
                    for column, weight in enumerate(weights):
                        total = builder.load(accumulators[row, column])
                        if is_packed:
                            total = builder.add(total, _emit_paired_product(builder, value, weight))
                        else:
                            addend = term(Vector(builder, value), Vector(builder, weight))
                            total = (Vector(builder, total) + addend).value
                        builder.store(total, accumulators[row, column])
            targets = [
                (get_pointer(out, row_indices[r], column_indices[c]), masks[c])
                for r, c in accumulators
            ]
            results = [
                cgutils.alloca_once_value(
                    builder, convert_to_floats(builder, builder.load(total)).value
                )
                for total in accumulators.values()
            ]
            with builder.if_then(arguments[4]):
                for result, (target, mask) in zip(results, targets, strict=True):
                    total = Vector(builder, builder.load(result)) + load_vector(
                        builder, target, mask
                    )
                    builder.store(total.value, result)
            for result, (target, mask) in zip(results, targets, strict=True):
                store_vector(builder, target, Vector(builder, builder.load(result)), mask)

        bounds_type = types.UniTuple(types.intp, 5)
        return types.void(out, left, right, bounds_type, types.boolean), generate_code

    return compute_tile


def _emit_paired_product(builder: Any, left: Any, right: Any) -> Any:
    int16_vector = ir.VectorType(ir.IntType(16), 2 * LANES)
    operands = [builder.bitcast(words, int16_vector) for words in (left, right)]
    return call_llvm(builder, INT16_MULTIPLY_ADD, INT32_VECTOR, operands)


def _define_tiled_kernel(term: Term) -> Any:
    wide_tile, wide_2_rows, wide_1_row = (
        _define_tile(term, row_count, TILE_VECTORS) for row_count in (TILE_ROWS, 2, 1)
    )
    narrow_tile, narrow_4_rows, narrow_1_row = (
        _define_tile(term, row_count, 1) for row_count in (2 * TILE_ROWS, 4, 1)
    )

    def sum_terms(out: Any, left: Any, right: Any, shape: tuple[int, int, int, int]) -> None:
        """out[m, n] = sum over k of term(left[m, k], right[k, n]), or += if `accumulate`.

        If `left` is int16 and `right` is `PackedMatrix.words`, k counts pairs of rows.
        """
        m, n, k, accumulate = shape
        start = 0
        while start < k:
            stop = k if k - start < ACCUMULATION_DEPTH else start + ACCUMULATION_DEPTH
            adds_to_output = accumulate != 0 or start > 0
            column = 0
            while column < n:
                is_wide = n - column >= _MIN_WIDE_COLUMNS
                row = 0
                while row < m:
                    bounds = (row, column, n - column, start, stop)
                    remaining_rows = m - row
                    if is_wide and remaining_rows >= TILE_ROWS:
                        wide_tile(out, left, right, bounds, adds_to_output)
                        row += TILE_ROWS
                    elif is_wide and remaining_rows >= 2:
                        wide_2_rows(out, left, right, bounds, adds_to_output)
                        row += 2
                    elif is_wide:
                        wide_1_row(out, left, right, bounds, adds_to_output)
                        row += 1
                    elif remaining_rows >= 2 * TILE_ROWS:
                        narrow_tile(out, left, right, bounds, adds_to_output)
                        row += 2 * TILE_ROWS
                    elif remaining_rows >= 4:
                        narrow_4_rows(out, left, right, bounds, adds_to_output)
                        row += 4
                    else:
                        narrow_1_row(out, left, right, bounds, adds_to_output)
                        row += 1
                column += _PANEL_COLUMNS if is_wide else LANES
            start = stop

    # Compiled code is linked by name. With a shared name, a kernel that one process cached
    # could be linked to another kernel's `term`.
    sum_terms.__qualname__ = f"sum{term.__name__}"
    return subroutine(sum_terms)


def _multiply_vectors(left: Vector, right: Vector) -> Vector:
    return left * right


def _compute_absolute_difference(left: Vector, right: Vector) -> Vector:
    return abs(left - right)


multiply_tiled = _define_tiled_kernel(_multiply_vectors)
sum_absolute_differences = _define_tiled_kernel(_compute_absolute_difference)
