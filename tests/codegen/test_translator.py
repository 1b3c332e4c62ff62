"""Functions give the same results translated as they do in Python."""

from __future__ import annotations

import ctypes
import itertools

import pytest

from jitort.codegen.linker import link
from jitort.codegen.llvm import backend
from jitort.codegen.llvm.translator import translate
from jitort.ir.compiled.structs import Struct, Words
from jitort.runtime.system.loading import LoadedImage
from jitort.runtime.system.processor import choose_target


class Link(Struct):
    number: int
    next: Link
    words: Words


def arithmetic(a: int, b: int) -> int:
    a, b = b - a, a * 3 + (b << 2) - (a >> 1)
    return (min(a, b) & 0xFF) + max(a, 0) // 3 + abs(b) % 5 - (a or 7) + (a and b) + (not a) + (-a if a < b else b ^ 1)


def control(a: int, b: int) -> int:
    total = 0
    for n in range(a, b):
        if n == 6:
            break
        match n:
            case 0 | 1:
                total += 10
            case 3:
                return total - 100
            case _:
                total += arithmetic(n, b)
    while float(total) * 0.5 > 4.0:
        total -= 3
    return total


def walk(first: Link, _: int) -> int:
    total = 0
    while first:
        first.words[1:][0] += first.number
        total, first = total + first.words[1], first.next
    return total


def with_a_list(a: int, b: int) -> int:
    return [a, b][0]


@pytest.fixture(scope="module")
def native():
    target, functions = choose_target(), (arithmetic, control, walk)
    text = backend.module_text(*translate(functions, target.architecture), target)
    image = LoadedImage(link([backend.object_code(text, target, optimise=True)], [], target.architecture))
    yield {f: ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(image.address(f.__name__)) for f in functions}


@pytest.mark.parametrize("function", [arithmetic, control])
def test_numbers(native, function):
    for a, b in itertools.product(range(-3, 9), repeat=2):
        assert native[function](a, b) == function(a, b)


def test_structs(native):
    first = Link.new(number=2, words=Words.new([0, 10]), next=Link.new(number=5, words=Words.new([0, 100])))
    assert (native[walk](first.address, 0), walk(first, 0)) == (117, 124)
    assert first.next.words.first(2) == [0, 110]


def test_what_lies_outside_the_subset_is_refused():
    with pytest.raises(SyntaxError, match="with_a_list"):
        translate([with_a_list], "x86_64")
