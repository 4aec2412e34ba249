"""Vectorized elementwise loops and reductions over a row, generated from Python formulas."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from malstm.compute.simd import (
    FLOAT32_VECTOR,
    INT32_VECTOR,
    LANES,
    Vector,
    broadcast_scalar,
    create_lane_mask,
    load_vector,
    store_vector,
)


def _emit_row_loop(builder: Any, length: Any, emit_iteration: Callable[[Any, Any], None]) -> None:
    """Call `emit_iteration(start, mask)` for each vector of a row. Only the tail is masked."""
    unmasked_length = builder.and_(length, length.type(-LANES))
    with cgutils.for_range_slice(builder, length.type(0), unmasked_length, length.type(LANES)) as (
        start,
        _,
    ):
        emit_iteration(start, None)
    with builder.if_then(builder.icmp_signed("<", unmasked_length, length)):
        emit_iteration(
            unmasked_length, create_lane_mask(builder, builder.sub(length, unmasked_length))
        )


def elementwise(formula: Callable[..., Sequence[Vector]]) -> Any:
    """Make `formula` callable from kernels as `(count, outputs, inputs)`.

    `outputs` is a tuple of views. `inputs` holds a view or a scalar for each parameter of
    `formula`. An output may alias an input.
    """

    @intrinsic
    def run_loop(_: Any, count: Any, outputs: Any, inputs: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            length = arguments[0]
            targets, sources = (cgutils.unpack_tuple(builder, group) for group in arguments[1:])

            def emit_iteration(start: Any, mask: Any) -> None:
                def get_pointer(view: Any) -> Any:
                    return builder.gep(builder.extract_value(view, 0), [start])

                def load_operand(source: Any, operand_type: Any) -> Vector:
                    if isinstance(operand_type, types.Number):
                        scalar = context.cast(builder, source, operand_type, types.float32)
                        return Vector(builder, broadcast_scalar(builder, scalar))
                    return load_vector(builder, get_pointer(source), mask)

                results = formula(*map(load_operand, sources, inputs, strict=False))
                for target, result in zip(targets, results, strict=True):
                    store_vector(builder, get_pointer(target), result, mask)

            _emit_row_loop(builder, length, emit_iteration)

        return types.void(types.intp, outputs, inputs), generate_code

    return run_loop


def _define_reduction(
    transform: Callable[[Vector], Vector], combine: Callable[[Vector, Vector], Vector]
) -> Any:
    """Return an intrinsic `(count, view)`. `transform(0)` must be the identity of `combine`."""

    @intrinsic
    def reduce_row(_: Any, count: Any, view: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            row = builder.extract_value(arguments[1], 0)
            accumulator = cgutils.alloca_once_value(builder, FLOAT32_VECTOR(None))

            def emit_iteration(start: Any, mask: Any) -> None:
                term = transform(load_vector(builder, builder.gep(row, [start]), mask))
                builder.store(
                    combine(Vector(builder, builder.load(accumulator)), term).value, accumulator
                )

            _emit_row_loop(builder, arguments[0], emit_iteration)
            total = builder.load(accumulator)
            for bit in range(LANES.bit_length() - 1):
                permutation = INT32_VECTOR([lane ^ 1 << bit for lane in range(LANES)])
                swapped = builder.shuffle_vector(total, total, permutation)
                total = combine(Vector(builder, total), Vector(builder, swapped)).value
            return builder.extract_element(total, INT32_VECTOR.element(0))

        return types.float32(types.intp, view), generate_code

    return reduce_row


compute_sum_of_squares = _define_reduction(lambda value: value * value, Vector.__add__)
find_max_absolute_value = _define_reduction(abs, Vector.maximum)


@elementwise
def assign_row(value: Vector) -> Sequence[Vector]:
    return (value,)


@elementwise
def add_product(total: Vector, left: Vector, right: Vector) -> Sequence[Vector]:
    return (total + left * right,)


@elementwise
def add_scaled_product(
    total: Vector, left: Vector, right: Vector, scale: Vector
) -> Sequence[Vector]:
    return (total + left * (right * scale),)
