"""SIMD vector types and intrinsics for Numba kernels.

LLVM's auto-vectorizer silently skips short loops and loops over many arrays. These vectors always
compile to the widest registers of the CPU (AVX-512, AVX2 or NEON). A vector has LANES lanes, or
SHORT_LANES if its elements have 8 or 16 bits. It supports the arithmetic, bitwise and ordering
operators and `min` and `max`; a scalar operand is broadcast. `>>` is always a logical shift.

Arrays must be C-contiguous and are addressed by flat index without bounds checks, so callers pad
them to a whole number of vectors.

Each intrinsic receives the Numba types of its arguments and returns its signature and a code
generator. Its first parameter, Numba's typing context, is not passed by callers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)

LANES = 16  # 32-bit elements in a 512-bit register
SHORT_LANES = 32  # 16-bit elements in a 512-bit register
_INT32 = ir.IntType(32)

type SimdVector = Any
"""Annotates a vector value, which exists only in compiled code."""


@register_jitable  # type: ignore[untyped-decorator]
def round_up_to_lanes(count: int) -> int:
    """Round `count` up to a multiple of LANES."""
    return -(-count // LANES) * LANES


class VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of a vector of `lane_count` elements."""

    def __init__(self, element_type: Any, lane_count: int) -> None:
        self.element_type, self.lane_count = element_type, lane_count
        super().__init__(f"Vector({element_type}, {lane_count})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Represents a VectorType as an LLVM vector."""

    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        llvm_element = manager.lookup(vector_type.element_type).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(llvm_element, vector_type.lane_count))


register_model(VectorType)(_VectorModel)


def _emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, vector_type: VectorType
) -> Any:
    """Broadcast a scalar `value` to `vector_type`. A vector is returned unchanged."""
    if isinstance(value_type, VectorType):
        return value
    zeros = ir.Constant(context.get_value_type(vector_type), None)
    scalar = context.cast(builder, value, value_type, vector_type.element_type)
    in_first_lane = builder.insert_element(zeros, scalar, _INT32(0))
    shuffle_mask = ir.VectorType(_INT32, vector_type.lane_count)(None)
    return builder.shuffle_vector(in_first_lane, zeros, shuffle_mask)


def _emit_llvm_intrinsic(builder: Any, name: str, *operands: Any) -> Any:
    """Call the overload of `llvm.<name>` for the vector type of the first operand."""
    llvm_type = operands[0].type
    suffix = "f32" if isinstance(llvm_type.element, ir.FloatType) else str(llvm_type.element)
    signature = ir.FunctionType(llvm_type, [operand.type for operand in operands])
    full_name = f"llvm.{name}.v{llvm_type.count}{suffix}"
    function = cgutils.get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, operands)


def _emit_address(context: Any, builder: Any, signature: Any, values: Any, llvm_type: Any) -> Any:
    """Return an `llvm_type` pointer to array[index], where these are the first two `values`."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), llvm_type.as_pointer())


def _register_binary_operator(
    function: Any, emit: Callable[..., Any], returns_mask: bool = False
) -> None:
    """Overload `function` for vectors, with `emit(builder, element_type, left, right)`."""

    def infer_type(left: Any, right: Any) -> VectorType | None:
        vector_types = {operand for operand in (left, right) if isinstance(operand, VectorType)}
        if len(vector_types) != 1:
            return None
        vector_type = vector_types.pop()
        return VectorType(types.boolean, vector_type.lane_count) if returns_mask else vector_type

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type = next(operand for operand in signature.args if isinstance(operand, VectorType))
        operands = (
            _emit_broadcast(context, builder, value, value_type, vector_type)
            for value, value_type in zip(values, signature.args, strict=True)
        )
        return emit(builder, vector_type.element_type, *operands)

    type_callable(function)(lambda context: infer_type)
    lower_builtin(function, VectorType, VectorType)(generate_code)
    lower_builtin(function, VectorType, types.Number)(generate_code)
    lower_builtin(function, types.Number, VectorType)(generate_code)


def _create_arithmetic_emitter(instruction: str) -> Callable[..., Any]:
    """Return an emitter of `instruction`, without fast-math flags.

    With those flags LLVM fuses multiplications and additions differently in a freshly compiled
    kernel and in a cached one, so their results differ. `multiply_add` fuses explicitly.
    """

    def emit(builder: Any, element_type: Any, left: Any, right: Any) -> Any:
        prefix = "f" if element_type == types.float32 else ""
        return getattr(builder, prefix + instruction)(left, right)

    return emit


def _create_comparison_emitter(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, element_type: Any, left: Any, right: Any) -> Any:
        if element_type == types.float32:
            return builder.fcmp_ordered(symbol, left, right)
        compare = builder.icmp_signed if element_type.signed else builder.icmp_unsigned
        return compare(symbol, left, right)

    return emit


def _create_min_max_emitter(symbol: str) -> Callable[..., Any]:
    """Return an emitter of min ("<") or max (">"). As in MINPS, a NaN selects the right operand."""
    emit_comparison = _create_comparison_emitter(symbol)

    def emit(builder: Any, element_type: Any, left: Any, right: Any) -> Any:
        return builder.select(emit_comparison(builder, element_type, left, right), left, right)

    return emit


for _operator, _in_place_operator, _instruction in (
    (operator.add, operator.iadd, "add"),
    (operator.sub, operator.isub, "sub"),
    (operator.mul, operator.imul, "mul"),
    (operator.truediv, operator.itruediv, "div"),
    (operator.and_, operator.iand, "and_"),
    (operator.or_, operator.ior, "or_"),
    (operator.xor, operator.ixor, "xor"),
    (operator.lshift, operator.ilshift, "shl"),
    (operator.rshift, operator.irshift, "lshr"),
):
    _register_binary_operator(_operator, _create_arithmetic_emitter(_instruction))
    _register_binary_operator(_in_place_operator, _create_arithmetic_emitter(_instruction))
for _comparison, _symbol in (
    (operator.lt, "<"),
    (operator.le, "<="),
    (operator.gt, ">"),
    (operator.ge, ">="),
):
    _register_binary_operator(_comparison, _create_comparison_emitter(_symbol), returns_mask=True)
_register_binary_operator(max, _create_min_max_emitter(">"))
_register_binary_operator(min, _create_min_max_emitter("<"))


def _define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Apply Numba's `intrinsic` decorator, with a return type that mypy can check."""
    return intrinsic(definition)  # type: ignore[no-any-return]


@_define_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load the vector that starts at flat `index` of `array`. It need not be aligned."""
    vector_type = VectorType(array.dtype, LANES if array.dtype.bitwidth >= 32 else SHORT_LANES)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        llvm_type = context.get_value_type(vector_type)
        return builder.load(_emit_address(context, builder, signature, values, llvm_type), align=1)

    return vector_type(array, index), emit


@_define_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` at flat `index` of `array`, which must have the same element type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _emit_address(context, builder, signature, values, values[2].type)
        builder.store(values[2], address, align=1)
        return context.get_dummy_value()

    return (types.none(array, index, vector), emit) if array.dtype == vector.element_type else None


@_define_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch the element at flat `index` of `array` into the CPU cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _emit_address(context, builder, signature, values, ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read_access, max_locality, data_cache = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [address, read_access, max_locality, data_cache])
        return context.get_dummy_value()

    return types.none(array, index), emit


@_define_intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """Return a float32 vector with `value` in every lane."""
    vector_type = VectorType(types.float32, LANES)
    return vector_type(value), lambda context, builder, _, values: _emit_broadcast(
        context, builder, values[0], value, vector_type
    )


@_define_intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert each lane to the NumPy `dtype`. Integers are zero-extended or truncated."""
    source_type, target_type = vector.element_type, dtype.instance_type
    result_type = VectorType(target_type, vector.lane_count)
    if types.float32 in (source_type, target_type):
        instruction = "sitofp" if target_type == types.float32 else "fptosi"
    elif target_type.bitwidth == source_type.bitwidth:
        instruction = "bitcast"
    else:
        instruction = "zext" if target_type.bitwidth > source_type.bitwidth else "trunc"

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(values[0], context.get_value_type(result_type))

    return result_type(vector, dtype), emit


@_define_intrinsic
def where(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Select per lane, like `np.where`. `if_false` may be a scalar."""
    return if_true(mask, if_true, if_false), lambda context, builder, _, values: builder.select(
        values[0], values[1], _emit_broadcast(context, builder, values[2], if_false, if_true)
    )


@_define_intrinsic
def multiply_add(_: Any, addend: Any, vector: Any, factor: Any) -> Any:
    """Compute addend + vector * factor with a fused multiply-add, if the CPU has one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factors = _emit_broadcast(context, builder, values[2], factor, vector)
        return _emit_llvm_intrinsic(builder, "fmuladd", values[1], factors, values[0])

    return vector(addend, vector, factor), emit


@_define_intrinsic
def multiply_high(_: Any, vector: Any, factor: Any) -> Any:
    """Compute (vector * factor) >> 16 for uint16 lanes (PMULHUW on x86)."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide_type = ir.VectorType(_INT32, vector.lane_count)
        factors = _emit_broadcast(context, builder, values[1], factor, vector)
        product = builder.mul(builder.zext(values[0], wide_type), builder.zext(factors, wide_type))
        high_half = builder.lshr(product, wide_type([16] * vector.lane_count))
        return builder.trunc(high_half, values[0].type)

    return vector(vector, factor), emit


@_define_intrinsic
def sum_neighbours(_: Any, previous: Any, current: Any, following: Any, taps: Any) -> Any:
    """Return the vectors x[i - k] + x[i + k] for k in range(len(taps)), for a symmetric filter.

    `previous`, `current` and `following` are consecutive vectors of x, and i ranges over `current`.
    Only the length of the tuple `taps` is used. Shuffles are faster here than unaligned loads.
    """
    result_type, lane_count = types.UniTuple(current, len(taps)), current.lane_count

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def extract_window(first: Any, second: Any, start: int) -> Any:
            shuffle_mask = ir.VectorType(_INT32, lane_count)(list(range(start, start + lane_count)))
            return builder.shuffle_vector(first, second, shuffle_mask)

        sums = [
            builder.add(
                extract_window(values[0], values[1], lane_count - k),
                extract_window(values[1], values[2], k),
            )
            for k in range(len(taps))
        ]
        return context.make_tuple(builder, result_type, sums)

    return result_type(previous, current, following, taps), emit


@_define_intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """Compute the square root of each float32 lane."""
    return vector(vector), lambda _, builder, __, values: _emit_llvm_intrinsic(
        builder, "sqrt", *values
    )


@_define_intrinsic
def popcount_lanes(_: Any, vector: Any) -> Any:
    """Count the set bits of each lane."""
    return vector(vector), lambda _, builder, __, values: _emit_llvm_intrinsic(
        builder, "ctpop", *values
    )


@_define_intrinsic
def popcount_scalar(_: Any, bits: Any) -> Any:
    """Count the set bits of one 64-bit integer."""
    return types.int64(bits), lambda _, builder, __, values: builder.ctpop(values[0])


@_define_intrinsic
def to_bitmask(_: Any, mask: Any) -> Any:
    """Return an int64 whose bit i is set if lane i of `mask` is true."""
    return types.int64(mask), lambda _, builder, __, values: builder.zext(
        builder.bitcast(values[0], ir.IntType(mask.lane_count)), ir.IntType(64)
    )


@_define_intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of the integer `bits`, which must not be zero."""
    return bits(bits), lambda _, builder, __, values: builder.cttz(values[0], cgutils.true_bit)


def _define_reduction(vector_type: VectorType, emit_combine: Callable[..., Any]) -> Any:
    """Define a butterfly reduction. Its fixed order gives the same rounding on every CPU."""
    lane_count = vector_type.lane_count

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, stride = values[0], lane_count // 2
        while stride:
            partner_lanes = [lane ^ stride for lane in range(lane_count)]
            shuffle_mask = ir.VectorType(_INT32, lane_count)(partner_lanes)
            swapped = builder.shuffle_vector(value, value, shuffle_mask)
            value = emit_combine(builder, vector_type.element_type, value, swapped)
            stride //= 2
        return builder.extract_element(value, _INT32(0))

    return vector_type.element_type(vector_type), emit


@_define_intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""
    return _define_reduction(vector, _create_arithmetic_emitter("add"))


@_define_intrinsic
def reduce_min(_: Any, vector: Any) -> Any:
    """Return the minimum of the lanes."""
    return _define_reduction(vector, _create_min_max_emitter("<"))


@_define_intrinsic
def gather_pairs(_: Any, array: Any, indices: Any) -> Any:
    """Gather array[i] + 256 * array[i + 1] from a uint8 `array` for each int32 lane i."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Scalar loads are faster than the gather instruction on AMD CPUs, and on Intel CPUs with
        # patched microcode.
        data = context.make_array(array)(context, builder, values[0]).data
        pair_type = ir.IntType(16)
        pairs = ir.VectorType(pair_type, LANES)(None)
        spilled = cgutils.alloca_once(builder, _INT32, size=LANES)
        builder.store(values[1], builder.bitcast(spilled, values[1].type.as_pointer()), align=4)
        for lane in range(LANES):
            index = builder.load_atomic(builder.gep(spilled, [_INT32(lane)]), "monotonic", 4)
            address = builder.gep(data, [builder.zext(index, ir.IntType(64))])
            pair = builder.load(builder.bitcast(address, pair_type.as_pointer()), align=1)
            pairs = builder.insert_element(pairs, pair, _INT32(lane))
        return builder.zext(pairs, values[1].type)

    return indices(array, indices), emit
