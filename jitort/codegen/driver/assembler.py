"""Collects a script's instructions and constants, and turns sizes into instructions that share their parts."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from jitort.ir import sizes
from jitort.ir.compiled.script import HEADER, Op
from jitort.ir.compiled.stage import Formula, Operand, Source
from jitort.ir.record import mutable_record
from jitort.ir.sizes import Atom, Compound, Size, Symbol

Term = tuple[int, Sequence[Operand]]  # a coefficient, and factors

_LIMIT = 1 << 63
_OPERATORS = {"//": Op.QUOTIENT, "min": Op.MINIMUM, "max": Op.MAXIMUM}


@mutable_record
class Instruction:
    op: Op
    operands: list[int | Label]
    line: int = 0  # once the script is laid out


@mutable_record
class Label:
    line: int = 0


class Assembler:
    """Sizes go to the head, each where it is first asked for. All else goes to the body, unless it says otherwise."""

    def __init__(self, arguments: Sequence[str], sources: Mapping[Symbol, Source]) -> None:
        self.values = {name: position for position, name in enumerate(arguments)}
        self.value_count, self.word_count = len(arguments), 0
        self.constants: dict[Operand, int | str] = {}  # A str stands for the address of that symbol.
        self.head: list[Instruction | Label] = []
        self.body: list[Instruction | Label] = []
        self._sources = sources
        self._known: dict[Hashable, Operand] = {}

    def emit(self, op: Op, *operands: int | Label, in_head: bool = False) -> Instruction:
        instruction = Instruction(op, list(operands))
        (self.head if in_head else self.body).append(instruction)
        return instruction

    def compute(self, op: Op, *operands: int, in_head: bool = False) -> Operand:
        """An instruction whose first operand is a new word."""
        self.emit(op, word := self.new_word(), *operands, in_head=in_head)
        return word

    def new_word(self) -> Operand:
        self.word_count += 1
        return self.word_count - 1

    def new_values(self, count: int = 1) -> int:
        """The first of that many neighbours."""
        self.value_count += count
        return self.value_count - count

    def constant(self, value: int | str) -> Operand:
        if ("constant", value) not in self._known:
            operand = self._known["constant", value] = -1 - len(self.constants)
            self.constants[operand] = value
        return self._known["constant", value]

    @contextmanager
    def loop(self, trips: Operand, going: Operand) -> Iterator[Operand]:
        """Repeat what is emitted meanwhile, for as long as the word `going` is not 0. It gives the counter."""
        counter, top, end = self.compute(Op.SET, self.constant(0)), Label(), Label()
        self.body.append(top)
        self.emit(Op.TEST, end, counter, trips, going)
        yield counter
        self.emit(Op.NEXT, top, counter)
        self.body.append(end)

    def size(self, size: Size) -> Operand:
        return self.sum((factor, [*map(self._atom, monomial)]) for monomial, factor in sizes.terms(size).items())

    def formula(self, formula: Formula, parameters: Sequence[Operand]) -> Operand:
        key = formula, *parameters  # Layers that share a kernel mostly share its sizes too.
        if key not in self._known:
            self._known[key] = self._formula(formula, parameters)
        return self._known[key]

    def _formula(self, formula: Formula, parameters: Sequence[Operand]) -> Operand:
        def factor(part: int | tuple[str, Formula, Formula]) -> Operand:
            if isinstance(part, int):
                return parameters[part]
            return self.binary(part[0], self.formula(part[1], parameters), self.formula(part[2], parameters))

        return self.sum((coefficient, [*map(factor, factors)]) for coefficient, *factors in formula)

    def threads(self) -> Operand:
        return self.shared(Op.THREADS)

    def sum(self, terms: Iterable[Term]) -> Operand:
        collected: dict[tuple[Operand, ...], int] = {}
        for coefficient, factors in terms:
            words = tuple(sorted(factor for factor in factors if factor >= 0))
            fixed = math.prod(int(self.constants[factor]) for factor in factors if factor < 0)
            collected[words] = collected.get(words, 0) + coefficient * fixed
        match sorted(term for term in collected.items() if term[1]):
            case []:
                return self.constant(0)
            case [((), number)]:
                return self.constant(min(max(number, -_LIMIT), _LIMIT - 1))
            case [((word,), 1)]:
                return word
            case listed:
                return self.shared(Op.SUM, *[word for term in listed for word in self._term(*term)])

    def add(self, a: Operand, b: Operand) -> Operand:
        """In the body, for words that the head does not know or that change, such as addresses."""
        return self.compute(Op.SUM, *self._term((a,), 1), *self._term((b,), 1))

    def binary(self, operator: str, a: Operand, b: Operand) -> Operand:
        if a < 0 and b < 0:
            left, right = int(self.constants[a]), int(self.constants[b])
            return self.size(sizes.compound(operator, left, max(right, 1) if operator == "//" else right))
        return self.shared(_OPERATORS[operator], a, b)

    def largest(self, operands: Iterable[Operand]) -> Operand:
        """Of these, and 0."""
        result = self.constant(0)
        for operand in sorted(set(operands)):  # The constants come first, and fold.
            result = self.binary("max", result, operand)
        return result

    def finish(self) -> list[int]:
        """The script's words. Each instruction then knows its line."""
        spare = max(len(each.operands) for each in self.body if isinstance(each, Instruction))
        everything = [Instruction(Op.BEGIN, [self.value_count, self.word_count, spare]), *self.head, *self.body]
        line = 0
        for each in everything:
            each.line = line
            line += HEADER + len(each.operands) if isinstance(each, Instruction) else 0
        words: list[int] = []
        for each in everything:
            if isinstance(each, Instruction):
                operands = [x.line - each.line if isinstance(x, Label) else int(x) for x in each.operands]
                words += int(each.op), HEADER + len(operands), *operands
        return words

    def _term(self, factors: tuple[Operand, ...], coefficient: int) -> list[int]:
        if -_LIMIT <= coefficient < _LIMIT:
            return [len(factors), coefficient, *factors]
        high, low = divmod(coefficient, _LIMIT // 2)
        return self._term((*factors, self.constant(_LIMIT // 2)), high) + self._term(factors, low)

    def _atom(self, atom: Atom) -> Operand:
        if atom not in self._known:
            if isinstance(atom, Compound):
                operand = self.binary(atom.op, self.size(atom.left), self.size(atom.right))
            elif isinstance(atom, Symbol) and atom.definition is not None:
                operand = self.size(atom.definition)
            else:
                assert isinstance(atom, Symbol)
                source = self._sources[atom]
                op = Op.ELEMENT if source.element else Op.DIMENSION
                operand = self.shared(op, self.values[source.value], source.position)
            self._known[atom] = operand
        return self._known[atom]

    def shared(self, op: Op, *operands: int) -> Operand:
        """An instruction of the head that gives a word, written once."""
        if (op, *operands) not in self._known:
            self._known[op, *operands] = self.compute(op, *operands, in_head=True)
        return self._known[op, *operands]
