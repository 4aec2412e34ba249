"""Manhattan distance intrinsics: between uint8 codes, one tile at a time, and between floats.

Codes are packed eight to a 64-bit word and laid out as (panel, word, row within the panel). One
sum-of-absolute-differences (SAD) instruction then compares a query's word with the same word of
several rows, with no horizontal sum.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from malstm.compute.simd import (
    CPU_FEATURES,
    FLOAT32_VECTOR,
    LANES,
    TILE_ROWS,
    TILE_VECTORS,
    Vector,
    call_llvm,
    create_lane_mask,
    load_vector,
)

if "+avx512bw" in CPU_FEATURES:
    _WORDS_PER_VECTOR, _SAD_INSTRUCTION = 8, "llvm.x86.avx512.psad.bw.512"
elif "+avx2" in CPU_FEATURES:
    _WORDS_PER_VECTOR, _SAD_INSTRUCTION = 4, "llvm.x86.avx2.psad.bw"
else:
    _WORDS_PER_VECTOR, _SAD_INSTRUCTION = (
        2,
        "llvm.x86.sse2.psad.bw" if "+sse2" in CPU_FEATURES else "",
    )

PANEL_ROWS = _WORDS_PER_VECTOR * TILE_VECTORS
MAX_CODE_BYTES = 1024  # the sums per byte pair must fit in 16 bits
_WORD = ir.IntType(64)
_WORDS = ir.VectorType(_WORD, _WORDS_PER_VECTOR)
_BYTES = ir.VectorType(ir.IntType(8), 8 * _WORDS_PER_VECTOR)


def _broadcast_word(builder: Any, word: Any) -> Any:
    first_lane = builder.insert_element(_WORDS(None), word, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first_lane, first_lane, ir.VectorType(ir.IntType(32), _WORDS_PER_VECTOR)(None)
    )


def _emit_byte_distances(builder: Any, left: Any, right: Any) -> Any:
    """Return the absolute byte differences, summed per word on x86 and per byte pair elsewhere."""
    a, b = builder.bitcast(left, _BYTES), builder.bitcast(right, _BYTES)
    if _SAD_INSTRUCTION:
        return call_llvm(builder, _SAD_INSTRUCTION, _WORDS, [a, b])
    is_greater = builder.icmp_unsigned(">", a, b)
    differences = builder.sub(builder.select(is_greater, a, b), builder.select(is_greater, b, a))
    return _add_adjacent_lanes(builder, differences, 8)


def _reduce_to_words(builder: Any, sums: Any) -> Any:
    """Reduce accumulated results of `_emit_byte_distances` to one sum per 64-bit word."""
    for bits in () if _SAD_INSTRUCTION else (16, 32):
        sums = _add_adjacent_lanes(builder, sums, bits)
    return sums


def _add_adjacent_lanes(builder: Any, values: Any, bits: int) -> Any:
    count = 32 * _WORDS_PER_VECTOR // bits
    pair_type = ir.VectorType(ir.IntType(2 * bits), count)
    pairs = builder.bitcast(values, pair_type)
    low = builder.and_(pairs, pair_type([(1 << bits) - 1] * count))
    return builder.bitcast(builder.add(low, builder.lshr(pairs, pair_type([bits] * count))), _WORDS)


def _define_tile(query_count: int) -> Any:
    """Return an intrinsic that tests whether a panel has a row within a query's distance limit.

    Row 0 of `scratch` holds the limits of `query_count` queries. If the result is true, row 1
    receives each query's bit mask of the panel rows within its limit.
    """

    @intrinsic
    def scan_panel(_: Any, queries: Any, panel: Any, scratch: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            queries, panel, scratch = (cgutils.unpack_tuple(builder, x) for x in arguments)

            def get_pointer(view: Any, row: Any, column: Any) -> Any:
                return builder.gep(view[0], [builder.add(builder.mul(view[1], row), column)])

            def select_by_comparison(operation: str, a: Any, b: Any) -> Any:
                return builder.select(builder.icmp_signed(operation, a, b), a, b)

            def pack_bits(flags: Any) -> Any:
                return builder.zext(builder.bitcast(flags, ir.IntType(_WORDS_PER_VECTOR)), _WORD)

            accumulators = [
                [cgutils.alloca_once_value(builder, _WORDS(None)) for _ in range(TILE_VECTORS)]
                for _ in range(query_count)
            ]
            with cgutils.for_range(builder, queries[1]) as loop:
                address = builder.gep(panel[0], [builder.mul(loop.index, _WORD(PANEL_ROWS))])
                address = builder.bitcast(address, _WORDS.as_pointer())
                rows = [
                    builder.load(builder.gep(address, [_WORD(column)]), align=8)
                    for column in range(TILE_VECTORS)
                ]
                for query, totals in enumerate(accumulators):
                    word = builder.load(get_pointer(queries, _WORD(query), loop.index))
                    word = _broadcast_word(builder, word)
                    for row, total in zip(rows, totals, strict=True):
                        addend = _emit_byte_distances(builder, word, row)
                        builder.store(builder.add(builder.load(total), addend), total)

            results = [
                [_reduce_to_words(builder, builder.load(x)) for x in totals]
                for totals in accumulators
            ]
            limits = [
                _broadcast_word(builder, builder.load(get_pointer(scratch, _WORD(0), _WORD(query))))
                for query in range(query_count)
            ]
            within_limit = [
                builder.icmp_signed(
                    "<=", reduce(lambda a, b: select_by_comparison("<", a, b), totals), limit
                )
                for totals, limit in zip(results, limits, strict=True)
            ]
            has_candidate = builder.icmp_unsigned(
                "!=", pack_bits(reduce(builder.or_, within_limit)), _WORD(0)
            )
            with builder.if_then(has_candidate, likely=False):
                for query, totals in enumerate(results):
                    mask = _WORD(0)
                    for column, total in enumerate(totals):
                        row_bits = pack_bits(builder.icmp_signed("<=", total, limits[query]))
                        mask = builder.or_(
                            mask, builder.shl(row_bits, _WORD(column * _WORDS_PER_VECTOR))
                        )
                    builder.store(mask, get_pointer(scratch, _WORD(1), _WORD(query)))
            return has_candidate

        return types.boolean(queries, panel, scratch), generate_code

    return scan_panel


scan_panel_for_queries, scan_panel_for_query = _define_tile(TILE_ROWS), _define_tile(1)


def _define_distance_key(_: Any, left: Any, right: Any) -> Any:
    """Return the float32 Manhattan distance of two rows, in the upper 32 bits of a sort key."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (left, length, _), (right, _, _) = (cgutils.unpack_tuple(builder, x) for x in arguments)
        total = cgutils.alloca_once_value(builder, FLOAT32_VECTOR(None))

        def accumulate_vector(start: Any, mask: Any) -> None:
            a, b = (load_vector(builder, builder.gep(row, [start]), mask) for row in (left, right))
            builder.store((Vector(builder, builder.load(total)) + abs(a - b)).value, total)

        unmasked_length = builder.and_(length, _WORD(-LANES))
        with cgutils.for_range_slice(builder, _WORD(0), unmasked_length, _WORD(LANES)) as (
            start,
            _,
        ):
            accumulate_vector(start, None)
        accumulate_vector(
            unmasked_length, create_lane_mask(builder, builder.sub(length, unmasked_length))
        )
        lanes = [builder.extract_element(builder.load(total), _WORD(i)) for i in range(LANES)]
        while half := len(lanes) // 2:
            lanes = list(map(builder.fadd, lanes[:half], lanes[half:], strict=False))
        bits = builder.zext(builder.bitcast(lanes[0], ir.IntType(32)), _WORD)
        return builder.shl(bits, _WORD(32))

    return types.int64(left, right), generate_code


compute_distance_key: Any = intrinsic(_define_distance_key)
