"""Writes the text of one LLVM function: numbered values, nested scopes, and branches with their phi nodes.

No LLVM pass runs on the result, so the two optimisations that matter happen here: an instruction that has been
written is not written again, and one that does not depend on a loop is written before that loop.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import field
from functools import lru_cache

from jitort.ir.dtypes import DType
from jitort.ir.record import mutable_record

Bindings = dict[Hashable, "Value"]


class Value:
    """`element` is an LLVM type, and `depth` that of the scope that defines it."""

    __slots__ = "depth", "element", "lanes", "name", "text", "type"

    def __init__(self, name: str, element: str, lanes: int = 1, depth: int = 0) -> None:
        self.name, self.element, self.lanes, self.depth = name, element, lanes, depth
        self.type = element if lanes == 1 else f"<{lanes} x {element}>"
        self.text = f"{self.type} {name}"

    def __str__(self) -> str:
        return self.text


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def element_type(dtype: DType) -> str:
    return ("float" if dtype.bits == 32 else "double") if dtype.is_float else f"i{dtype.bits}"


def literal(number: float, element: str = "i64", lanes: int = 1) -> Value:
    text = "0x" + struct.pack(">d", number).hex() if element in ("float", "double") else str(int(number))
    return Value(text if lanes == 1 else f"splat ({element} {text})", element, lanes)


@lru_cache(256)
def literals(numbers: tuple[int, ...] | range, element: str) -> Value:
    return Value(f"<{', '.join(f'{element} {number}' for number in numbers)}>", element, len(numbers))


ALWAYS = literal(1, "i1")


@mutable_record
class _Scope:
    before_loop: bool = False  # Runs just before a loop's first trip; the next scope is that loop's body.
    lines: list[str] = field(default_factory=list)
    known: list[Hashable] = field(default_factory=list)


class Function:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.scopes = [_Scope()]
        self.label = "entry"
        self._known: dict[Hashable, Value] = {}
        self._numbers = itertools.count()

    @property
    def depth(self) -> int:
        return len(self.scopes) - 1

    def fresh(self, element: str, lanes: int = 1, depth: int | None = None) -> Value:
        return Value(f"%v{next(self._numbers)}", element, lanes, self.depth if depth is None else depth)

    def write(self, line: str) -> None:
        self.scopes[-1].lines.append(line)

    def effect(self, text: str, element: str, lanes: int = 1) -> Value:
        """An instruction that must run here and now."""
        value = self.fresh(element, lanes)
        self.write(f"{value.name} = {text}")
        return value

    def pure(self, text: str, element: str, lanes: int, operands: Iterable[Value], may_fault: bool = False) -> Value:
        """An instruction whose result depends on its operands alone. If it may fault, it passes no branch."""
        if value := self._known.get(text):
            return value
        scopes = self.scopes
        depth = len(scopes) - 2 if may_fault and len(scopes) > 1 else 0
        for operand in operands:
            if operand.depth > depth:
                depth = operand.depth
        while depth < len(scopes) - 1 and not scopes[depth].before_loop:
            depth += 1
        value = self._known[text] = Value(f"%v{next(self._numbers)}", element, lanes, depth)
        scopes[depth].lines.append(f"{value.name} = {text}")
        scopes[depth].known.append(text)
        return value

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What `make` gives, which must follow from the key and take only pure instructions."""
        if key not in self._known:
            value = self._known[key] = make()
            self.scopes[value.depth].known.append(key)
        return self._known[key]

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        assert value.lanes == 1, "vectors of two widths meet"
        if not value.name.startswith("%"):
            return Value(f"splat ({value})", value.element, lanes)
        kind = vector_type(value.element, lanes)
        first = self.pure(f"insertelement {kind} poison, {value}, i64 0", value.element, lanes, [value])
        return self.shuffle(first, [0] * lanes)

    def alike(self, *values: Value) -> list[Value]:
        lanes = max([value.lanes for value in values])
        return [value if value.lanes == lanes else self.splat(value, lanes) for value in values]

    def shuffle(self, value: Value, order: Sequence[int], second: Value | None = None) -> Value:
        if len(order) == 1:
            return self.pure(f"extractelement {value}, i64 {order[0]}", value.element, 1, [value])
        pair = value, second or Value("poison", value.element, value.lanes)
        text = f"shufflevector {pair[0]}, {pair[1]}, {literals(tuple(order), 'i32')}"
        return self.pure(text, value.element, len(order), pair)

    def binary(self, opcode: str, a: Value, b: Value) -> Value:
        if a.lanes != b.lanes:
            a, b = self.alike(a, b)
        return self.pure(f"{opcode} {a.text}, {b.name}", "i1" if "cmp" in opcode else a.element, a.lanes, (a, b))

    def convert(self, opcode: str, value: Value, element: str) -> Value:
        return self.pure(f"{opcode} {value} to {vector_type(element, value.lanes)}", element, value.lanes, [value])

    def select(self, test: Value, yes: Value, no: Value) -> Value:
        test, yes, no = self.alike(test, yes, no)
        return self.pure(f"select {test}, {yes}, {no}", yes.element, yes.lanes, (test, yes, no))

    def call_text(self, name: str, result: str, arguments: Sequence[Value]) -> str:
        if name not in self.declarations:
            self.declarations[name] = f"declare {result} @{name}({', '.join(each.type for each in arguments)})"
        return f"call {result} @{name}({', '.join([each.text for each in arguments])})"

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        """One of LLVM's own functions whose arguments and result have one type."""
        first, *_ = alike = self.alike(*arguments)
        text = self.call_text(f"llvm.{name}.{mangled(first)}", first.type, alike)
        return self.pure(text, first.element, first.lanes, alike)

    def branch(self, test: Value, yes: Callable[[], Bindings], no: Callable[[], Bindings]) -> Bindings:
        """Write both sides, and join the values that they give under the same keys."""
        sides = []
        for side in yes, no:
            start = self._open()
            bindings = side()
            sides.append((start, bindings, self.label, self._close()))
        (first, left, left_end, left_lines), (second, right, right_end, right_lines) = sides
        join = self.label = self._new_label()
        self.write(f"br {test}, label %{first}, label %{second}")
        self.scopes[-1].lines += [f"{first}:", *left_lines, f"br label %{join}"]
        self.scopes[-1].lines += [f"{second}:", *right_lines, f"br label %{join}", f"{join}:"]
        return {key: self._join((value, left_end), (right[key], right_end)) for key, value in left.items()}

    def loop(self, test: Value, initial: Bindings, trip: Callable[[Bindings], tuple[Value, Bindings]]) -> Bindings:
        """If `test` holds, run `trip` until the test that it returns fails. It also gives the next values."""
        origin, entry = self.label, self._open(before_loop=True)
        head = self._open()
        current = {key: self.fresh(value.element, value.lanes) for key, value in initial.items()}
        again, final = trip(current)
        latch, body, before = self.label, self._close(), self._close()
        phis = [
            f"{value.name} = phi {value.type} [{initial[key].name}, %{entry}], [{final[key].name}, %{latch}]"
            for key, value in current.items()
        ]
        after = self.label = self._new_label()
        self.write(f"br label %{entry}" if test is ALWAYS else f"br {test}, label %{entry}, label %{after}")
        self.scopes[-1].lines += [f"{entry}:", *before, f"br label %{head}", f"{head}:", *phis, *body]
        self.scopes[-1].lines += [f"br {again}, label %{head}, label %{after}", f"{after}:"]
        if test is ALWAYS:
            return {key: self._join((final[key], latch)) for key in initial}
        return {key: self._join((value, origin), (final[key], latch)) for key, value in initial.items()}

    def return_unless(self, test: Value, status: Callable[[], Value]) -> None:
        stop, result = self._open(), status()
        lines, self.label = self._close(), self._new_label()
        self.write(f"br {test}, label %{self.label}, label %{stop}")
        self.scopes[-1].lines += [f"{stop}:", *lines, f"ret {result}", f"{self.label}:"]

    def finish(self, name: str, parameters: Sequence[Value], result: Value, kind: str = "i64") -> str:
        lines = [line if line.endswith(":") else f"  {line}" for line in (*self.scopes[0].lines, f"ret {result}")]
        return "\n".join([f"define {kind} @{name}({', '.join(map(str, parameters))}) #0 {{", "entry:", *lines, "}"])

    def _new_label(self) -> str:
        return f"b{next(self._numbers)}"

    def _open(self, before_loop: bool = False) -> str:
        self.scopes.append(_Scope(before_loop))
        self.label = self._new_label()
        return self.label

    def _close(self) -> list[str]:
        scope = self.scopes.pop()
        for text in scope.known:
            del self._known[text]
        return scope.lines

    def _join(self, *incoming: tuple[Value, str]) -> Value:
        first = incoming[0][0]
        edges = ", ".join(f"[{value.name}, %{label}]" for value, label in incoming)
        return self.effect(f"phi {first.type} {edges}", first.element, first.lanes)


def mangled(value: Value) -> str:
    element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(value.element, value.element)
    return element if value.lanes == 1 else f"v{value.lanes}{element}"
