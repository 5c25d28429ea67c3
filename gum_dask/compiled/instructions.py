"""Operations on lanes that only the search needs. Any that uses a CPU-specific instruction has a fallback."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gum_dask.compiled.lanes import (
    HAS_WIDE_REGISTERS,
    LANES,
    MASK,
    Lanes,
    call_llvm,
    has_feature,
    intrinsic,
    pick_lanes,
)

_INT8, _INT16, _INT32, _INT64 = map(ir.IntType, (8, 16, 32, 64))


# A *span* is a vector of so many int16. Two of them fill half of the processor's registers, or fewer.
SPAN = 128 if HAS_WIDE_REGISTERS else 64
_SPAN = Lanes(types.int16, SPAN)


@intrinsic
def load_span(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        return builder.load(builder.bitcast(first, context.get_value_type(_SPAN).as_pointer()), align=2)

    return _SPAN(array, types.intp), generate


def repeated(builder: Any, value: Any, count: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), ir.Undefined), value, _INT32(0))
    return pick_lanes(builder, one, one, [0] * count)


def pieces(builder: Any, vector: Any, count: int) -> list[Any]:
    return [pick_lanes(builder, vector, vector, range(at, at + count)) for at in range(0, vector.type.count, count)]


@intrinsic
def add_byte_products(_: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """To each lane of the span `total`, add the products of two `unsigned` bytes with that lane's two `signed` bytes.

    `unsigned` is an int32 that holds its two bytes twice, since only that size is spread over a register for free.
    The two products must fit an int16 together. The total wraps round.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, unsigned, signed = arguments
        if has_feature(context, "avx2"):
            count, name = (32, "avx512.pmaddubs.w.512") if HAS_WIDE_REGISTERS else (16, "avx2.pmadd.ub.sw")
            shorts, raw = ir.VectorType(_INT16, count), ir.VectorType(_INT8, 2 * count)
            unsigned = builder.bitcast(repeated(builder, unsigned, count // 2), raw)
            parts = [
                call_llvm(builder, f"llvm.x86.{name}", shorts, unsigned, builder.bitcast(piece, raw))
                for piece in pieces(builder, signed, count)
            ]
            while len(parts) > 1:
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [pick_lanes(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
            return builder.add(total, parts[0])
        unsigned, byte = repeated(builder, builder.trunc(unsigned, _INT16), SPAN), total.type([8] * SPAN)
        high = builder.mul(builder.lshr(unsigned, byte), builder.ashr(signed, byte))
        unsigned, signed = builder.shl(unsigned, byte), builder.shl(signed, byte)
        low = builder.mul(builder.lshr(unsigned, byte), builder.ashr(signed, byte))
        return builder.add(total, builder.add(high, low))

    return _SPAN(_SPAN, types.int32, _SPAN), generate


@intrinsic
def shifted_down(_: Any, span: Any, bits: Any) -> Any:
    """Each lane divided by 2 to the power of `bits`, rounded down."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ashr(arguments[0], repeated(builder, builder.trunc(arguments[1], _INT16), SPAN))

    return _SPAN(_SPAN, types.intp), generate


@intrinsic
def add_spans(_: Any, first: Any, second: Any) -> Any:
    return _SPAN(_SPAN, _SPAN), lambda context, builder, signature, given: builder.add(*given)


@intrinsic
def mark_reaching(_: Any, span: Any, least: Any, masks: Any, at: Any) -> Any:
    """Write a bit for each lane of `span` to the int64 `masks` from `at` on, set where it is at least `least`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first, bound = (
            context.make_array(masks)(context, builder, arguments[2]).data,
            repeated(builder, arguments[1], 64),
        )
        for word, piece in enumerate(pieces(builder, arguments[0], 64)):
            bits = builder.bitcast(builder.icmp_signed(">=", piece, bound), _INT64)
            builder.store(bits, builder.gep(first, [builder.add(arguments[3], _INT64(word))]))

    return types.void(_SPAN, types.int16, masks, types.intp), generate


@intrinsic
def low_shorts(_: Any, lanes: Any) -> Any:
    """The low 16 bits of floats that are whole numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.trunc(builder.fptosi(arguments[0], ir.VectorType(_INT32, LANES)), ir.VectorType(_INT16, LANES))

    return Lanes(types.int16)(lanes), generate


def _on_floats(name: str) -> Any:
    @intrinsic
    def apply(_: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return call_llvm(builder, f"llvm.{name}.v{LANES}f{lanes.element.bitwidth}", arguments[0].type, *arguments)

        return lanes(lanes), generate

    return apply


square_root, rounded, rounded_up = map(_on_floats, ("sqrt", "rint", "ceil"))


@intrinsic
def bits_reaching(_: Any, four: Any, least: Any) -> Any:
    """An integer with a bit for each lane of a tuple of four, set where the lane is at least `least`'s."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, c, d = cgutils.unpack_tuple(builder, arguments[0])
        halves = pick_lanes(builder, a, b, range(2 * LANES)), pick_lanes(builder, c, d, range(2 * LANES))
        compare = builder.icmp_signed if isinstance(least.element, types.Integer) else builder.fcmp_ordered
        bound = pick_lanes(builder, arguments[1], arguments[1], list(range(LANES)) * 4)
        return builder.bitcast(compare(">=", pick_lanes(builder, *halves, range(4 * LANES)), bound), _INT64)

    return types.int64(four, least), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest set bit. There must be one."""
    return types.int64(types.int64), lambda context, builder, signature, given: builder.cttz(given[0], cgutils.true_bit)


@intrinsic
def mask_of(_: Any, bits: Any) -> Any:
    """The mask whose lane i is bit i."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.trunc(arguments[0], ir.IntType(LANES)), context.get_value_type(MASK))

    return MASK(types.int64), generate


@intrinsic
def shift_in(_: Any, first: Any, lanes: Any) -> Any:
    """The last lane of `first`, and then all of `lanes` but the last."""
    order = [2 * LANES - 1, *range(LANES - 1)]
    return lanes(lanes, lanes), lambda context, builder, _, given: pick_lanes(builder, given[1], given[0], order)


@intrinsic
def transpose_eight(_: Any, source: Any, rows: Any, column: Any, target: Any, lane: Any) -> Any:
    """Set target[column + j, lane + i] to source[rows[i], column + j], for i and j below 8. Both hold float32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, rows, target = (
            context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 1, 3)
        )
        column, lane = arguments[2], arguments[4]

        def address(array: Any, row: Any, column: Any) -> Any:
            offset = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
            return builder.bitcast(builder.gep(array.data, [offset]), ir.VectorType(ir.FloatType(), 8).as_pointer())

        picked = [builder.zext(builder.load(builder.gep(rows.data, [_INT64(at)])), _INT64) for at in range(8)]
        vectors = [builder.load(address(source, row, column), align=4) for row in picked]
        for step in (1, 2, 4):  # each round swaps the off-diagonal blocks of this size
            low = [at if not at & step else 8 + at - step for at in range(8)]
            for at in (at for at in range(8) if not at & step):
                pair = vectors[at], vectors[at + step]
                vectors[at] = pick_lanes(builder, *pair, low)
                vectors[at + step] = pick_lanes(builder, *pair, [place + step for place in low])
        for at, vector in enumerate(vectors):
            builder.store(vector, address(target, builder.add(column, _INT64(at)), lane), align=4)

    return types.void(source, rows, types.intp, target, types.intp), generate


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to fetch the cache line of an element."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        element = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        address = builder.bitcast(element, _INT8.as_pointer())
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))

    return types.void(array, types.intp), generate
