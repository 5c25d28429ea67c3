"""Dot products of bytes, four to a 32-bit lane, by the best instruction that the processor has.

One side's bytes are signed, and any two neighbours together are at most 128 in size. The other side's have 128 added.
Each whole product must fit an int16. Then every instruction gives the same number, from the same layout in memory.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core.registry import cpu_target

from gum_dask.compiled.instructions import pieces, repeated
from gum_dask.compiled.lanes import HAS_WIDE_REGISTERS, LANES, Lanes, call_llvm, intrinsic, pick_lanes

_INT8, _INT16, _INT32 = map(ir.IntType, (8, 16, 32))
_WORDS, _SUMS = ir.VectorType(_INT32, LANES), Lanes(types.int32)

_DOT_PRODUCT = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @dot(<16 x i8> %a, <16 x i8> %b) {
  %wide_a = sext <16 x i8> %a to <16 x i32>
  %wide_b = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %wide_a, %wide_b
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def _best_instruction() -> str:
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    if triple.startswith(("aarch64", "arm64")):
        # Here the list of features leaves out those that the processor's name implies, so see what LLVM would use.
        machine = binding.Target.from_triple(triple).create_target_machine(processor, features)
        return "sdot" if "sdot" in machine.emit_assembly(binding.parse_assembly(_DOT_PRODUCT)) else "portable"
    present = features.split(",")
    if "+avx512vnni" in present or ("+avxvnni" in present and not HAS_WIDE_REGISTERS):
        return "vpdpbusd"
    return "pmaddubsw" if "+avx2" in present else "portable"


INSTRUCTION = _best_instruction()
_TAKES_UNSIGNED = INSTRUCTION in ("vpdpbusd", "pmaddubsw")
_REGISTER_LANES = 4 if INSTRUCTION == "sdot" else 16 if HAS_WIDE_REGISTERS else 8


def _all(number: int) -> Any:
    return _WORDS([number] * LANES)


@intrinsic
def start_sums(_: Any, offsets: Any) -> Any:
    """`offsets` are −128 × the sum of each lane's signed bytes, which cancels what was added to the other side."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if INSTRUCTION == "pmaddubsw":  # a lane is two int16, which wrap round
            return builder.and_(arguments[0], _all(0xFFFF))
        return arguments[0] if _TAKES_UNSIGNED else _all(0)

    return _SUMS(_SUMS), generate


@intrinsic
def add_four_products(_: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """To each lane, add the products of its four `signed` bytes with the four bytes of the int32 `unsigned`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, word, signed = arguments
        if not _TAKES_UNSIGNED:
            word = builder.xor(word, _INT32(0x80808080))
        if INSTRUCTION == "portable":
            return _add_portably(builder, sums, repeated(builder, word, LANES), signed)
        word = repeated(builder, word, _REGISTER_LANES)
        both = zip(pieces(builder, sums, _REGISTER_LANES), pieces(builder, signed, _REGISTER_LANES), strict=True)
        parts = [_add_in_one_register(builder, own, word, theirs) for own, theirs in both]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [pick_lanes(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        return parts[0]

    return _SUMS(_SUMS, types.int32, _SUMS), generate


def _add_in_one_register(builder: Any, sums: Any, first: Any, second: Any) -> Any:
    as_bytes = [builder.bitcast(words, ir.VectorType(_INT8, 4 * _REGISTER_LANES)) for words in (first, second)]
    if INSTRUCTION == "sdot":
        return call_llvm(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *as_bytes)
    if INSTRUCTION == "vpdpbusd":  # LLVM 22 declares its operands as bytes, and upgrades this older form
        return call_llvm(builder, f"llvm.x86.avx512.vpdpbusd.{32 * _REGISTER_LANES}", sums.type, sums, first, second)
    name = "avx512.pmaddubs.w.512" if HAS_WIDE_REGISTERS else "avx2.pmadd.ub.sw"
    shorts = ir.VectorType(_INT16, 2 * _REGISTER_LANES)
    products = call_llvm(builder, f"llvm.x86.{name}", shorts, *as_bytes)
    return builder.bitcast(builder.add(builder.bitcast(sums, shorts), products), sums.type)


def _add_portably(builder: Any, sums: Any, first: Any, second: Any) -> Any:
    for shift in (0, 8, 16, 24):
        one, other = (builder.ashr(builder.shl(words, _all(shift)), _all(24)) for words in (first, second))
        sums = builder.add(sums, builder.mul(one, other))
    return sums


@intrinsic
def finish_sums(_: Any, sums: Any) -> Any:
    """The dot products, as float32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        totals = arguments[0]
        if INSTRUCTION == "pmaddubsw":
            totals = builder.ashr(builder.add(totals, builder.shl(totals, _all(16))), _all(16))
        return builder.sitofp(totals, ir.VectorType(ir.FloatType(), LANES))

    return Lanes(types.float32)(_SUMS), generate
