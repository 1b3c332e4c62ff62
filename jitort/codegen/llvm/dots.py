"""Dot products of the narrow elements within 32-bit words, by the best instructions that the target has.

    dot_pairs(a, b, total)      total + the products of the two int16 in `a` with the two in `b`
    dot_quads(a, b, total)      the same for four int8 in `a` and four uint8 in `b`, which with NEON are int8
    dot_bytes(a, b, running)    the same with `a` unsigned and `b` signed, but see below
    dot_bfloat16(a, b, total)   the same for two bfloat16. All three are typed as float32
    block_bytes, block_bfloat16 Arm's product of two columns in `a` by two rows in `b`, each of two words

Where bytes are multiplied into int16, two neighbouring products saturate if they overflow that. There, `running` is two
int16, which wrap around.
"""

from __future__ import annotations

from collections.abc import Callable

from jitort.codegen.llvm.ssa import Function, Value, literal, vector_type
from jitort.ir.target import Target

# By the number of words: the feature, and its intrinsic.
_PAIRS = {
    4: ("sse2", "x86.sse2.pmadd.wd"),
    8: ("avx2", "x86.avx2.pmadd.wd"),
    16: ("avx512bw", "x86.avx512.pmaddw.d.512"),
}
_BYTES_INTO_PAIRS = {
    4: ("ssse3", "x86.ssse3.pmadd.ub.sw.128"),
    8: ("avx2", "x86.avx2.pmadd.ub.sw"),
    16: ("avx512bw", "x86.avx512.pmaddubs.w.512"),
}
_BYTES_INTO_WORDS = {
    4: ("dotprod", "aarch64.neon.sdot.v4i32.v16i8"),
    8: ("avxvnni", "x86.avx512.vpdpbusd.256"),
    16: ("avx512vnni", "x86.avx512.vpdpbusd.512"),
}
_BFLOAT16 = {
    4: ("bf16", "aarch64.neon.bfdot.v4f32.v8bf16"),
    16: ("avx512bf16", "x86.avx512bf16.dpbf16ps.512"),
}
_ONES = 0x10001


def dot_pairs(f: Function, target: Target, a: Value, b: Value, total: Value) -> Value:
    total = f.splat(total, lanes := max(a.lanes, b.lanes, total.lanes))
    if name := _available(_PAIRS, target, lanes):  # With VNNI, LLVM joins the addition to it.
        return f.binary("add", total, _call(f, name, "i32", lanes, *[_split(f, x, lanes, 16) for x in (a, b)]))

    def half(word: Value, shift: int) -> Value:
        narrow = f.convert("trunc", f.binary("lshr", word, literal(shift, "i32")), "i16")
        return f.convert("sext", f.splat(narrow, lanes), "i32")

    for shift in 0, 16:
        total = f.binary("add", total, f.binary("mul", half(a, shift), half(b, shift)))
    return total


def dot_quads(f: Function, target: Target, a: Value, b: Value, total: Value) -> Value:
    if target.dots_bytes:
        return dot_bytes(f, target, b, a, total)
    return dot_pairs(f, target, _byte_products(f, target, b, a, total.lanes), literal(_ONES, "i32"), total)


def dot_bytes(f: Function, target: Target, a: Value, b: Value, running: Value) -> Value:
    lanes = running.lanes
    if name := _available(_BYTES_INTO_WORDS, target, lanes):
        return _call(f, name, "i32", lanes, running, _split(f, a, lanes, 8), _split(f, b, lanes, 8))
    halves = [_split(f, words, lanes, 16) for words in (running, _byte_products(f, target, a, b, lanes))]
    total = _recast(f, f.binary("add", *halves), "i32", lanes)
    # If LLVM saw a chain of additions, it would reorder them, and run out of registers.
    return f.effect(f'call {total.type} asm sideeffect "", "=v,0"({total})', "i32", lanes)


def dot_bfloat16(f: Function, target: Target, a: Value, b: Value, total: Value) -> Value:
    name = _available(_BFLOAT16, target, total.lanes)
    assert name, "the target has no such instruction"
    return _call(f, name, "float", total.lanes, total, *[_as_bfloat16(f, x, total.lanes) for x in (a, b)])


def block_bytes(f: Function, _: Target, a: Value, b: Value, total: Value) -> Value:
    return _call(f, "aarch64.neon.smmla.v4i32.v16i8", "i32", 4, total, _split(f, b, 4, 8), _split(f, a, 4, 8))


def block_bfloat16(f: Function, _: Target, a: Value, b: Value, total: Value) -> Value:
    return _call(f, "aarch64.neon.bfmmla", "float", 4, total, _as_bfloat16(f, b, 4), _as_bfloat16(f, a, 4))


OPERATIONS: dict[str, Callable[..., Value]] = {
    op.__name__: op for op in (dot_pairs, dot_quads, dot_bytes, dot_bfloat16, block_bytes, block_bfloat16)
}


def _as_bfloat16(f: Function, words: Value, lanes: int) -> Value:
    return _recast(f, f.splat(words, lanes), "bfloat", 2 * lanes)


def _byte_products(f: Function, target: Target, unsigned: Value, signed: Value, lanes: int) -> Value:
    """Words of two int16, each the sum of two products."""
    name = _available(_BYTES_INTO_PAIRS, target, lanes)
    assert name, "the target does not multiply bytes"
    products = _call(f, name, "i16", 2 * lanes, _split(f, unsigned, lanes, 8), _split(f, signed, lanes, 8))
    return _recast(f, products, "i32", lanes)


def _available(intrinsics: dict[int, tuple[str, str]], target: Target, lanes: int) -> str | None:
    feature, name = intrinsics.get(lanes, ("", ""))
    return name if feature in target.features else None


def _call(f: Function, name: str, element: str, lanes: int, *arguments: Value) -> Value:
    return f.pure(f.call_text(f"llvm.{name}", vector_type(element, lanes), arguments), element, lanes, arguments)


def _recast(f: Function, value: Value, element: str, lanes: int) -> Value:
    return f.pure(f"bitcast {value} to {vector_type(element, lanes)}", element, lanes, [value])


def _split(f: Function, words: Value, lanes: int, bits: int) -> Value:
    return _recast(f, f.splat(words, lanes), f"i{bits}", lanes * 32 // bits)
