"""Explicit SIMD for Numba kernels, at the host's vector register width.

Kernels address memory through views: `get_view(array, row, column)` is the submatrix that starts at
that element.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_TARGET_TRIPLE, _, _FEATURE_STRING = cpu_target.target_context.codegen().magic_tuple()
CPU_FEATURES = _FEATURE_STRING.split(",")

# A tile of ROWS x COLUMNS accumulators, and one row of weights, must fit the vector registers.
if "+avx512f" in CPU_FEATURES:
    LANES, TILE_ROWS, TILE_VECTORS = 16, 6, 4
elif "+avx" in CPU_FEATURES:
    LANES, TILE_ROWS, TILE_VECTORS = 8, 6, 2
elif _TARGET_TRIPLE.startswith(("aarch64", "arm64")):  # NEON, which LLVM does not list as a feature
    LANES, TILE_ROWS, TILE_VECTORS = 4, 6, 4
else:
    LANES, TILE_ROWS, TILE_VECTORS = 4, 6, 2

# The int16 multiply-add instruction (pmaddwd). Without one, float32 products are faster.
if "+avx512bw" in CPU_FEATURES:
    INT16_MULTIPLY_ADD = "llvm.x86.avx512.pmaddw.d.512"
else:
    INT16_MULTIPLY_ADD = "llvm.x86.avx2.pmadd.wd" if "+avx2" in CPU_FEATURES and LANES == 8 else ""

_INT32 = ir.IntType(32)
FLOAT32_VECTOR, INT32_VECTOR = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT32, LANES)
_ROUNDING_BIAS = 1.5 * 2**23  # adding it to a float leaves the nearest integer in the low bits


class Vector:
    """LANES float32 values in a register. Its operators emit LLVM instructions at compile time."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value

    def _to_operand(self, other: Vector | float) -> Any:
        return other.value if isinstance(other, Vector) else FLOAT32_VECTOR([float(other)] * LANES)

    def _emit_binary(self, operation: str, left: Vector | float, right: Vector | float) -> Vector:
        emit_instruction = getattr(self.builder, operation)
        value = emit_instruction(
            self._to_operand(left), self._to_operand(right), flags=["contract"]
        )
        return Vector(self.builder, value)

    def __add__(self, other: Vector | float) -> Vector:
        return self._emit_binary("fadd", self, other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self._emit_binary("fsub", self, other)

    def __rsub__(self, other: float) -> Vector:
        return self._emit_binary("fsub", other, self)

    def __mul__(self, other: Vector | float) -> Vector:
        return self._emit_binary("fmul", self, other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self._emit_binary("fdiv", self, other)

    def __abs__(self) -> Vector:
        return self._call_unary("fabs")

    def sqrt(self) -> Vector:
        return self._call_unary("sqrt")

    def _call_unary(self, name: str) -> Vector:
        value = call_llvm(self.builder, f"llvm.{name}.v{LANES}f32", FLOAT32_VECTOR, [self.value])
        return Vector(self.builder, value)

    def maximum(self, other: Vector) -> Vector:
        is_greater = self.builder.fcmp_ordered(">", self.value, other.value)
        return Vector(self.builder, self.builder.select(is_greater, self.value, other.value))

    def clip(self, limit: float) -> Vector:
        """Clamp to [-limit, limit]. NaN propagates, so that divergence is detected."""
        value = self.value
        for comparison, bound in ((">", self._to_operand(limit)), ("<", self._to_operand(-limit))):
            is_outside = self.builder.fcmp_ordered(comparison, value, bound)
            value = self.builder.select(is_outside, bound, value)
        return Vector(self.builder, value)


def call_llvm(builder: Any, name: str, return_type: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def broadcast_scalar(builder: Any, scalar: Any) -> Any:
    first_lane = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _INT32(0))
    return builder.shuffle_vector(first_lane, first_lane, INT32_VECTOR(None))


def create_lane_mask(builder: Any, count: Any) -> Any:
    """Return a mask that selects the first `count` lanes."""
    lane_indices = INT32_VECTOR(list(range(LANES)))
    return builder.icmp_signed(
        "<", lane_indices, broadcast_scalar(builder, builder.trunc(count, _INT32))
    )


def load_raw_vector(builder: Any, pointer: Any, mask: Any = None) -> Any:
    """Load LANES elements of the type of `pointer`. Lanes outside `mask` are 0."""
    vector_type = ir.VectorType(pointer.type.pointee, LANES)
    address = builder.bitcast(pointer, vector_type.as_pointer())
    if mask is None:
        return builder.load(address, align=1)
    name = f"llvm.masked.load.v{LANES}{vector_type.element.intrinsic_name}.p0"
    return call_llvm(builder, name, vector_type, [address, _INT32(1), mask, vector_type(None)])


def load_vector(builder: Any, pointer: Any, mask: Any = None) -> Vector:
    """Load float32 values, or signed integers converted to float32."""
    return convert_to_floats(builder, load_raw_vector(builder, pointer, mask))


def convert_to_floats(builder: Any, value: Any) -> Vector:
    return Vector(
        builder, value if value.type == FLOAT32_VECTOR else builder.sitofp(value, FLOAT32_VECTOR)
    )


def store_vector(builder: Any, pointer: Any, vector: Vector, mask: Any = None) -> None:
    """Store as float32, or rounded to int16, in which case the values must be in range."""
    vector_type, value = ir.VectorType(pointer.type.pointee, LANES), vector.value
    if vector_type != FLOAT32_VECTOR:
        value = builder.trunc(
            builder.bitcast((vector + _ROUNDING_BIAS).value, INT32_VECTOR), vector_type
        )
    address = builder.bitcast(pointer, vector_type.as_pointer())
    if mask is None:
        builder.store(value, address, align=1)
    else:
        name = f"llvm.masked.store.v{LANES}{vector_type.element.intrinsic_name}.p0"
        call_llvm(builder, name, ir.VoidType(), [value, address, _INT32(1), mask])


def _define_view_intrinsic(transposed: bool) -> Any:
    @intrinsic
    def create_view(_: Any, array: Any, row: Any, column: Any) -> Any:
        if array.ndim != 2 or array.layout != "C":
            return None
        view_type = types.Tuple([types.CPointer(array.dtype), types.intp, types.intp])

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            matrix = context.make_array(array)(context, builder, arguments[0])
            column_count = builder.extract_value(matrix.shape, 1)
            offset = builder.add(builder.mul(arguments[1], column_count), arguments[2])
            strides = (
                [column_count.type(1), column_count]
                if transposed
                else [column_count, column_count.type(1)]
            )
            return context.make_tuple(
                builder, view_type, [builder.gep(matrix.data, [offset]), *strides]
            )

        return view_type(array, types.intp, types.intp), generate_code

    return create_view


# A view is (pointer, row stride, column stride), with strides in elements.
get_view = _define_view_intrinsic(transposed=False)
get_transposed_view = _define_view_intrinsic(transposed=True)


def _define_prefetch(_: Any, count: Any, view: Any) -> Any:
    """Prefetch the first `count` elements of `view`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        length, row = arguments[0], builder.extract_value(arguments[1], 0)
        line_length = length.type(64 // context.get_abi_sizeof(row.type.pointee))
        with cgutils.for_range_slice(builder, length.type(0), length, line_length) as (start, _):
            pointer = builder.bitcast(builder.gep(row, [start]), cgutils.voidptr_t)
            hints = [_INT32(0), _INT32(2), _INT32(1)]  # read access, L2 locality, data cache
            call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, *hints])

    return types.void(types.intp, view), generate_code


prefetch_row: Any = intrinsic(_define_prefetch)
