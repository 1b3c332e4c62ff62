"""Dot products of the small integers within 32-bit words, by the best instructions that the target has.

    dot_pairs(a, b, total)     total + the products of the two int16 in `a` with the two in `b`
    dot_quads(a, b, total)     the same for four int8 in `a` and four uint8 in `b`, which with NEON are int8
    dot_bytes(a, b, running)   the same for four codes below 16 in `a` and four int8 in `b`, at most eight times over
    settle(running)            the int32 that such a running sum stands for; it starts as zero

Where bytes are multiplied into int16, `dot_quads` saturates if two neighbouring products overflow that, and a running
sum is two of those: 8 * 2 * 15 * 128 cannot overflow them.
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
    return _recast(f, f.binary("add", *halves), "i32", lanes)


def settle(f: Function, target: Target, running: Value) -> Value:
    lanes = running.lanes
    if _available(_BYTES_INTO_WORDS, target, lanes):
        return running
    return dot_pairs(f, target, running, literal(_ONES, "i32"), literal(0, "i32", lanes))


OPERATIONS: dict[str, Callable[..., Value]] = {op.__name__: op for op in (dot_pairs, dot_quads, dot_bytes, settle)}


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
