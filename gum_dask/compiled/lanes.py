"""A vector of 16 numbers for kernels, which LLVM maps onto whatever registers the machine has.

Numba's own vectoriser keeps accumulators in memory and tests short loops for aliasing; lanes stay in registers.
They support + - * / and comparisons, whose masks support & and |. Loads and stores are unchecked, and count
elements from the start of a contiguous array.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import models, overload, register_model

LANES = 16
CACHE_LINE = 64
# AVX-512 has four times the room in its registers, so a kernel can keep more sums there.
HAS_WIDE_REGISTERS = "+avx512bw" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")

intrinsic: Any = extending.intrinsic  # its own annotation counts the typing context as an argument of the caller's


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Zeros that start on a cache line. A vector that straddles two lines takes twice as long to store."""
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


class Lanes(types.Type):
    def __init__(self, element: types.Type, count: int = LANES) -> None:
        self.element, self.count = element, count
        super().__init__(f"Lanes({element}, {count})")


MASK = Lanes(types.boolean)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.element).get_value_type(), lanes.count))


def call_llvm(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def pick_lanes(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """The `lanes` of two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _as_bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(64))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    vector = context.get_value_type(Lanes(signature.args[0].dtype))
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return Lanes(array.dtype)(array, at), generate


@intrinsic
def load_strided(_: Any, array: Any, at: Any, stride: Any) -> Any:
    """The elements at `at`, `at + stride`, and so on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        first = builder.bitcast(_address(context, builder, signature, arguments), lanes.type.element.as_pointer())
        for lane in range(LANES):
            element = builder.load(builder.gep(first, [builder.mul(arguments[2], arguments[2].type(lane))]))
            lanes = builder.insert_element(lanes, element, ir.IntType(32)(lane))
        return lanes

    return Lanes(array.dtype)(array, at, types.intp), generate


@intrinsic
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)

    return types.void(array, at, Lanes(array.dtype)), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    element = types.unliteral(value)
    return Lanes(element)(element), lambda context, builder, signature, arguments: _spread(builder, *arguments)


@intrinsic
def select(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen(MASK, chosen, chosen), lambda context, builder, signature, arguments: builder.select(*arguments)


@intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    return first(first, first), lambda context, builder, signature, arguments: _larger(builder, *arguments)


@intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """first × second + addend, fused where the machine can."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_llvm(builder, f"llvm.fmuladd.v{LANES}f{first.element.bitwidth}", arguments[0].type, *arguments)

    return first(first, first, first), generate


@intrinsic
def mask_bits(_: Any, mask: Any) -> Any:
    """An integer with bit i set where lane i is true."""
    return types.int64(MASK), lambda context, builder, signature, arguments: _as_bits(builder, *arguments)


@intrinsic
def convert(_: Any, lanes: Any, dtype: Any) -> Any:
    """Lanes of another type, such as `np.float64`: between floats, or between floats and signed integers."""
    source, target = lanes.element, dtype.dtype

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if source == target:
            return arguments[0]
        if isinstance(source, types.Integer):
            instruction = builder.sitofp
        elif isinstance(target, types.Integer):
            instruction = builder.fptosi
        else:
            instruction = builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc
        return instruction(arguments[0], context.get_value_type(signature.return_type))

    return Lanes(target)(lanes, dtype), generate


@intrinsic
def load_first(_: Any, array: Any, at: Any, count: Any) -> Any:
    """Like `load`, but only the first `count` lanes are read, and the rest are zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        address = _address(context, builder, signature, arguments)
        positions = ir.VectorType(ir.IntType(32), LANES)
        mask = builder.icmp_signed("<", positions(list(range(LANES))), _spread(builder, arguments[2]))
        name = f"llvm.masked.load.v{LANES}f{array.dtype.bitwidth}.p0"
        return call_llvm(builder, name, vector, address, ir.IntType(32)(1), mask, vector(None))

    return Lanes(array.dtype)(array, at, types.int32), generate


def _spread(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


def _across_lanes(combine: Callable[..., Any]) -> Any:
    """An operation that folds the lanes into one number, by halves, so in the same order on every machine."""

    @intrinsic
    def fold(_: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = arguments[0]
            while (half := vector.type.count // 2) > 0:
                halves = (pick_lanes(builder, vector, vector, range(at, at + half)) for at in (0, half))
                vector = combine(builder, *halves)
            return builder.extract_element(vector, ir.IntType(32)(0))

        return lanes.element(lanes), generate

    return fold


lane_sum = _across_lanes(ir.IRBuilder.fadd)
lane_max = _across_lanes(_larger)


@intrinsic
def count_true(_: Any, mask: Any) -> Any:
    return types.int64(MASK), lambda context, builder, signature, given: builder.ctpop(_as_bits(builder, *given))


def has_feature(context: Any, feature: str) -> bool:
    """Whether the processor that Numba compiles for has it."""
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


@intrinsic
def copy_where(_: Any, source: Any, start: Any, bits: Any, target: Any, at: Any) -> Any:
    """Copy those 32-bit lanes at `start` whose bit is set to `at` onwards, closing the gaps. Returns where they end.

    A whole vector at `at` may be overwritten.
    """

    def one_by_one(source: Any, start: int, bits: int, target: Any, at: int) -> int:
        bits &= 2**LANES - 1
        while bits:
            target.flat[at] = source.flat[start + trailing_zeros(bits)]  # type: ignore[call-arg]
            at, bits = at + 1, bits & (bits - 1)
        return at

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if has_feature(context, "avx2"):  # LLVM's portable form of this branches on every lane
            return _copy_by_table(context, builder, signature, arguments)
        return context.compile_internal(builder, one_by_one, signature, arguments)

    return types.intp(source, types.intp, types.intp, target, types.intp), generate


def _copy_by_table(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """`copy_where` for AVX2: each byte of the bits looks up the permutation for its eight lanes."""
    orders = np.argsort(~np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little"), 1, "stable")
    table = context.make_constant_array(builder, types.Array(types.uint8, 2, "C"), orders.astype(np.uint8))
    table = context.make_array(types.Array(types.uint8, 2, "C"))(context, builder, table).data
    half, word = ir.VectorType(ir.IntType(32), 8), arguments[4].type
    source, at = builder.bitcast(_address(context, builder, signature, arguments), half.as_pointer()), arguments[4]
    for part, lanes in enumerate([builder.load(builder.gep(source, [word(part)]), align=1) for part in (0, 1)]):
        byte = builder.and_(builder.lshr(arguments[2], word(8 * part)), word(255))
        order = builder.gep(builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer()), [byte])
        order = builder.zext(builder.load(order, align=1), half)
        packed = call_llvm(builder, "llvm.x86.avx2.permd", half, lanes, order)
        target = _address(context, builder, types.void(*signature.args[3:]), [arguments[3], at])
        builder.store(packed, builder.bitcast(target, half.as_pointer()), align=1)
        at = builder.add(at, builder.ctpop(byte))
    return at


def _define(operation: Any, build: Callable[..., Any], gives_mask: bool = False) -> None:
    @intrinsic
    def apply(_: Any, first: Any, second: Any) -> Any:
        result = MASK if gives_mask else first
        return result(first, first), lambda context, builder, signature, arguments: build(builder, *arguments)

    @overload(operation)
    def on_lanes(first: Any, second: Any) -> Any:
        def implementation(first: Any, second: Any) -> Any:
            return apply(first, second)

        return implementation if isinstance(first, Lanes) and first == second else None


def _comparison(symbol: str) -> Callable[..., Any]:
    def build(builder: Any, first: Any, second: Any) -> Any:
        compare = builder.icmp_signed if isinstance(first.type.element, ir.IntType) else builder.fcmp_ordered
        return compare(symbol, first, second)

    return build


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.or_, ir.IRBuilder.or_)
_define(operator.gt, _comparison(">"), gives_mask=True)
_define(operator.ge, _comparison(">="), gives_mask=True)
_define(operator.lt, _comparison("<"), gives_mask=True)
_define(operator.eq, _comparison("=="), gives_mask=True)
_define(operator.ne, _comparison("!="), gives_mask=True)
