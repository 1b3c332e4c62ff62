"""Sizes and indices: integer polynomials over symbols, loop variables, quotients, minima and maxima.

Every value has one normal form, so `==` compares structure. A constant is a plain `int`. There is no remainder:
`a % b` is `a - b * (a // b)`, so an index that is split and joined again cancels out by itself.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter, mul
from typing import Any, Protocol, TypeAlias
from weakref import WeakValueDictionary

from jitort.ir.record import record

Size: TypeAlias = "int | Symbolic"
Shape: TypeAlias = "tuple[Size, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"

_DEEPEST = 4
_SERIAL = attrgetter("serial")
_TYPICAL = 64  # an open size, for estimates

NO_ATOMS: frozenset[Atom] = frozenset()

serials = itertools.count()  # Orders whatever must come out the same way in every process.
_compounds: WeakValueDictionary[tuple, Any] = WeakValueDictionary()


class Symbolic:
    """A size that is not a constant."""

    __slots__ = ()
    terms: dict[Monomial, int]
    depth = 0  # of the compounds within compounds
    free: frozenset[Atom]  # the symbols, loop variables and data that it depends on

    def __add__(self, other: Size) -> Size:
        return _sum(self, other, 1) if isinstance(other, _SIZES) else NotImplemented

    def __sub__(self, other: Size) -> Size:
        return _sum(self, other, -1) if isinstance(other, _SIZES) else NotImplemented

    def __rsub__(self, other: int) -> Size:
        return _sum(other, self, -1) if isinstance(other, int) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        return _times(self, other) if isinstance(other, _SIZES) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __floordiv__(self, other: Size) -> Size:
        return _quotient(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _quotient(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: int) -> Size:
        return other - self * (other // self)

    def __ge__(self, other: Size) -> Condition:
        return _at_least_zero(self - other) if isinstance(other, _SIZES) else NotImplemented

    def __gt__(self, other: Size) -> Condition:
        return _at_least_zero(self - other - 1) if isinstance(other, _SIZES) else NotImplemented

    def __le__(self, other: Size) -> Condition:
        return _at_least_zero(other - self) if isinstance(other, _SIZES) else NotImplemented

    def __lt__(self, other: Size) -> Condition:
        return _at_least_zero(other - self - 1) if isinstance(other, _SIZES) else NotImplemented

    def __repr__(self) -> str:
        return spell(self, lambda atom: atom.name)


_SIZES = int, Symbolic


class Polynomial(Symbolic):
    __slots__ = "_free", "_hash", "terms"

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._free: frozenset[Atom] | None = None  # Most polynomials are steps on the way, and nobody asks.
        self._hash = 0

    @property
    def free(self) -> frozenset[Atom]:  # type: ignore[override]
        if self._free is None:
            self._free = NO_ATOMS.union(*[atom.free for monomial in self.terms for atom in monomial])
        return self._free

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash


class Atom(Symbolic):
    """A factor that the algebra does not look into. It lies between `low` and `high`."""

    def __init__(self, name: str, low: float, high: float) -> None:
        self.name, self.low, self.high = name, low, high
        self.serial = next(serials)
        self.terms = {(self,): 1}
        self.free = frozenset([self])


class Oracle(Protocol):
    def decide(self, comparison: Comparison) -> bool: ...

    def named(self, size: Symbolic) -> Symbol: ...


class Symbol(Atom):
    """A number that is fixed for one call. Its `oracle` answers the questions that the algebra cannot.

    With a `definition`, it stands for that size, which the algebra no longer looks into.
    """

    def __init__(self, name: str, oracle: Oracle | None = None, low: float = 0, definition: Size | None = None) -> None:
        super().__init__(name, low, math.inf)
        self.oracle, self.definition = oracle, definition
        self.typical = _TYPICAL if definition is None else estimate(definition)


class Var(Atom):
    """A loop variable, from 0 up to but not including `extent`."""

    def __init__(self, extent: Size, name: str = "i") -> None:
        high = extent if isinstance(extent, int) else bounds(extent)[1]
        super().__init__(name, 0, high - 1 if high > 0 else 0)
        self.extent = extent


class Lane(Atom):
    """The position within a vector. Whatever depends on it is a vector of `width` elements."""

    def __init__(self, width: int) -> None:
        super().__init__(f"lane{width}", 0, width - 1)
        self.width = width


class Data(Atom):
    """The value of an int64 expression, used as an index."""

    def __init__(self, expr: Any) -> None:
        super().__init__("data", -math.inf, math.inf)
        self.expr = expr
        self.free = self.free | expr.free


class Compound(Atom):
    """`left // right`, `min(left, right)` or `max(left, right)`."""

    def __init__(self, op: str, left: Size, right: Size) -> None:
        (low, high), (other_low, other_high) = bounds(left), bounds(right)
        if op != "//":
            pick = min if op == "min" else max
            low, high = pick(low, other_low), pick(high, other_high)
        elif isinstance(right, int):
            low, high = (bound if math.isinf(bound) else bound // right for bound in (low, high))
        else:
            low, high = min(low, 0), max(high, 0)
        super().__init__(op, low, high)
        self.op, self.left, self.right = op, left, right
        self.free = free(left) | free(right)
        self.depth = 1 + max([atom.depth for atom in atoms(left) + atoms(right)], default=0)


@record
class Comparison:
    """`margin >= 0`, where the algebra cannot tell. Asking for its truth records a guard."""

    margin: Symbolic

    def __bool__(self) -> bool:
        oracle = oracle_of(self.margin)
        if oracle is None:
            raise TypeError(f"{self.margin} >= 0 is not known until the kernel runs")
        return oracle.decide(self)


Condition: TypeAlias = bool | Comparison


def interned(kind: type, *parts: Any) -> Any:
    """The one atom of this kind with these parts."""
    atom = _compounds.get((kind, *parts))
    if atom is None:
        atom = _compounds[kind, *parts] = kind(*parts)
    return atom


def named(size: Size) -> Size:
    """The size as one symbol, if it is fixed for a call and lowering is still under way."""
    oracle = None if isinstance(size, int | Symbol) else oracle_of(size)
    return size if oracle is None else oracle.named(size)


def _new_compound(op: str, left: Size, right: Size) -> Size:
    """A deep one is named. Each level may repeat the one below, so looking inside would take exponential time."""
    atom = interned(Compound, op, left, right)
    return named(atom) if atom.depth > _DEEPEST else atom


def lane(width: int) -> Size:
    return interned(Lane, width) if width > 1 else 0


def variable(extent: Size, name: str = "i") -> Size:
    return 0 if extent == 1 else Var(extent, name)


def terms(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Symbolic) else {(): size} if size else {}


def free(size: Size) -> frozenset[Atom]:
    return size.free if isinstance(size, Symbolic) else NO_ATOMS


def atoms(size: Size) -> list[Atom]:
    """The factors of the polynomial itself, without those inside a compound."""
    if isinstance(size, Atom):
        return [size]
    return list({atom: None for monomial in terms(size) for atom in monomial})


def divisors_of(var: Size, indices: Iterable[Size]) -> list[Size]:
    """By what the indices divide that variable."""
    quotients = [atom for index in indices for atom in atoms(index) if isinstance(atom, Compound) and atom.op == "//"]
    return list(dict.fromkeys(atom.right for atom in quotients if atom.left is var))


def oracle_of(size: Size) -> Any:
    """Who can answer questions about this size. None if it changes within a call."""
    oracles = {atom.oracle if isinstance(atom, Symbol) else None for atom in free(size)}
    return oracles.pop() if len(oracles) == 1 else None


def from_terms(parts: dict[Monomial, int]) -> Size:
    """It takes over the dict."""
    if 0 in parts.values():
        parts = {monomial: factor for monomial, factor in parts.items() if factor}
    if len(parts) > 1:
        return Polynomial(parts)
    for monomial, factor in parts.items():
        return factor if not monomial else monomial[0] if factor == 1 == len(monomial) else Polynomial(parts)
    return 0


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result *= size
    return result


def dot(left: Iterable[Size], right: Iterable[Size]) -> Size:
    total: dict[Monomial, int] = {}
    for a, b in zip(left, right, strict=True):
        _add_product(total, a, b)
    return from_terms(total)


def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def least(a: Size, b: Size) -> Size:
    return a if provably_natural(b - a) else b if provably_natural(a - b) else _new_compound("min", a, b)


def greatest(a: Size, b: Size) -> Size:
    return b if provably_natural(b - a) else a if provably_natural(a - b) else _new_compound("max", a, b)


def row_major(shape: Shape) -> Shape:
    return tuple(itertools.accumulate(reversed(shape[1:]), mul, initial=1))[: len(shape)][::-1]


def flatten(index: Iterable[Size], shape: Shape) -> Size:
    return dot(index, row_major(shape))


def unflatten(position: Size, shape: Shape) -> Shape:
    index: list[Size] = []
    for extent in reversed(shape[1:]):
        outer = position // extent if extent != 0 else 0
        index.append(position - outer * extent)
        position = outer
    return (position, *reversed(index)) if shape else ()


def stride(size: Size, atom: Atom) -> Size | None:
    """What a step of `atom` adds to `size`. None if that differs from step to step."""
    if atom not in free(size):
        return 0
    found = {}
    for monomial, factor in terms(size).items():
        inside = [part for part in monomial if atom in part.free]
        if inside == [atom]:
            found[tuple(part for part in monomial if part is not atom)] = factor
        elif inside:
            return None
    return from_terms(found)


def replace(size: Size, change: Callable[[Atom], Size]) -> Size:
    """The polynomial with `change(atom)` in the place of each of its own factors."""
    if isinstance(size, Atom):
        return change(size)
    if isinstance(size, int):
        return size
    total: dict[Monomial, int] = {}
    is_same = True
    for monomial, factor in size.terms.items():
        new: Size = 1
        for atom in monomial:
            changed = change(atom)
            new, is_same = changed if new == 1 else new * changed, is_same and changed is atom
        _add_product(total, new, factor)
    return size if is_same else from_terms(total)


def compound(op: str, left: Size, right: Size) -> Size:
    if op == "//":
        return left // right if right != 0 else 0
    return least(left, right) if op == "min" else greatest(left, right)


def substitute(size: Size, values: Mapping[Any, Size]) -> Size:
    def change(atom: Atom) -> Size:
        if isinstance(atom, Compound):
            return compound(atom.op, substitute(atom.left, values), substitute(atom.right, values))
        return values.get(atom, atom)

    return size if free(size).isdisjoint(values) else replace(size, change)


def evaluate(size: Size, value_of: Callable[[Atom], Any]) -> Any:
    """The value, given integers or integer arrays for the free atoms."""

    def factor_value(atom: Atom) -> Any:
        if not isinstance(atom, Compound):
            return value_of(atom)
        left, right = evaluate(atom.left, value_of), evaluate(atom.right, value_of)
        if atom.op == "//":
            return left // (right + (right == 0))
        return right + (left - right) * (left < right if atom.op == "min" else left > right)

    return sum(math.prod(map(factor_value, monomial)) * factor for monomial, factor in terms(size).items())


def estimate(size: Size) -> int:
    """A typical value, for choices that are only about speed. It may be zero or less where the size is not."""
    if isinstance(size, int):
        return size
    return evaluate(size, lambda atom: atom.typical if isinstance(atom, Symbol) else 0)


def fixed(size: Size) -> int:
    """The value of a size that is known not to be open."""
    if not isinstance(size, int):
        raise TypeError(f"{size} is open, and a constant is needed")
    return size


def spell(size: Size, name_of: Callable[[Atom], str]) -> str:
    """The size as a Python expression."""
    if isinstance(size, int):
        return str(size)
    if isinstance(size, Atom) and not isinstance(size, Compound):
        return name_of(size)

    def factor_text(atom: Atom) -> str:
        if not isinstance(atom, Compound):
            return name_of(atom)
        left, right = spell(atom.left, name_of), spell(atom.right, name_of)
        if atom.op != "//":
            return f"{atom.op}({left}, {right})"
        return f"(({left})//{right if isinstance(atom.right, int) else f'max({right}, 1)'})"

    def in_order(monomial: Monomial) -> list[Atom]:
        """Variables come last, so that layers are spelt alike whether or not a size was made before them."""
        return sorted(monomial, key=lambda atom: isinstance(atom, Var))

    parts = [
        "*".join([str(factor)] * (factor != 1 or not monomial) + [*map(factor_text, in_order(monomial))])
        for monomial, factor in sorted(terms(size).items(), key=lambda term: _precedence(term[0]), reverse=True)
    ]
    return " + ".join(parts).replace("+ -", "- ") or "0"


def bounds(size: Size) -> tuple[float, float]:
    if isinstance(size, int):
        return size, size
    total_low: float = 0
    total_high: float = 0
    for monomial, factor in size.terms.items():
        low: float = factor
        high: float = factor
        if len(monomial) == 1:  # Most terms are such, and the compiler asks for little else so often.
            atom = monomial[0]
            low, high = (
                (factor * atom.low, factor * atom.high) if factor > 0 else (factor * atom.high, factor * atom.low)
            )
        elif monomial:
            for atom in monomial:
                corners = [a * b if a and b else 0 for a in (low, high) for b in (atom.low, atom.high)]
                low, high = min(corners), max(corners)
        total_low += low
        total_high += high
    return total_low, total_high


def provably_natural(size: Size, effort: int = 6) -> bool:
    """Whether the size is certainly not negative. Beyond intervals, it tries each factor at its worst."""
    if isinstance(size, int):
        return size >= 0
    low, high = bounds(size)
    if low >= 0 or high < 0 or not effort:
        return low >= 0
    candidates = [atom for atom in atoms(size) if isinstance(atom, Var | Compound)]
    if all(isinstance(atom, Var) and isinstance(atom.extent, int) for atom in candidates) and (
        not candidates or max(map(len, size.terms)) == 1
    ):
        return False  # The factors are independent, so the interval was exact.
    atom = max(candidates, key=lambda atom: atom.serial)  # The newest may be made of the others.
    slope = from_terms({_without(key, (atom,)): n for key, n in size.terms.items() if key.count(atom) == 1})
    rest, (least_slope, most_slope) = size - slope * atom, bounds(slope)
    if least_slope < 0 < most_slope or atom in atoms(rest):
        return False
    rising = least_slope >= 0
    if isinstance(atom, Var):
        return provably_natural(rest if rising else rest + slope * (atom.extent - 1), effort - 1)
    assert isinstance(atom, Compound)
    if atom.op != "//":
        needed = all if rising == (atom.op == "min") else any
        return needed(provably_natural(rest + slope * side, effort - 1) for side in (atom.left, atom.right))
    if isinstance(divisor := atom.right, int):
        scaled = atom.left - (divisor - 1) * rising  # a bound on divisor * atom
        if provably_natural(rest * divisor + slope * scaled + divisor - 1, effort - 1):
            return True
    worst = atom.low if rising else atom.high
    return math.isfinite(worst) and provably_natural(rest + slope * int(worst), effort - 1)


def _at_least_zero(margin: Size) -> Condition:
    low, high = bounds(margin)
    if low >= 0 or high < 0:
        return low >= 0
    if provably_natural(margin):
        return True
    if provably_natural(-margin - 1):
        return False
    assert isinstance(margin, Symbolic)
    for _, coarse in _coarsenings(margin, 0):
        return _at_least_zero(coarse)
    return Comparison(margin)


def _precedence(monomial: Monomial) -> tuple[int, ...]:
    return len(monomial), *[-atom.serial for atom in monomial]


def _without(monomial: Monomial, factors: Monomial) -> Monomial:
    remaining = list(monomial)
    for atom in factors:
        remaining.remove(atom)
    return tuple(remaining)


def _sum(a: Size, b: Size, sign: int) -> Size:
    if isinstance(b, int) and not b:
        return a
    total: dict[Monomial, int] = a.terms.copy() if isinstance(a, Symbolic) else {(): a} if a else {}
    _add_product(total, b, sign)
    return from_terms(total)


def _add_product(total: dict[Monomial, int], a: Size, b: Size) -> None:
    if not isinstance(b, int):
        a, b = a * b, 1
    if not isinstance(a, int):
        for monomial, factor in a.terms.items():
            total[monomial] = total.get(monomial, 0) + factor * b
    elif a and b:
        total[()] = total.get((), 0) + a * b


def _times(a: Symbolic, b: Size) -> Size:
    if isinstance(b, int):
        return a if b == 1 else b and from_terms({monomial: factor * b for monomial, factor in a.terms.items()})
    total: dict[Monomial, int] = {}
    for left, m in a.terms.items():
        for right, n in b.terms.items():
            monomial = tuple(sorted(left + right, key=_SERIAL)) if left and right else left or right
            total[monomial] = total.get(monomial, 0) + m * n
    return from_terms(total)


def _divide(size: Size, divisor: Size) -> tuple[Size, Size]:
    """Long division: `whole` and `rest` such that `size == whole * divisor + rest`."""
    if isinstance(divisor, int):
        exact = from_terms({key: n // divisor for key, n in terms(size).items() if n % divisor == 0 or not key})
        return exact, size - exact * divisor
    lead = max(divisor.terms, key=_precedence)
    whole: Size = 0
    while fitting := [
        key for key, n in terms(size).items()
        if n % divisor.terms[lead] == 0 and all(key.count(atom) >= lead.count(atom) for atom in lead)
    ]:  # fmt: skip
        key = max(fitting, key=_precedence)
        step = from_terms({_without(key, lead): terms(size)[key] // divisor.terms[lead]})
        whole, size = whole + step, size - step * divisor
    return whole, size


def _below(size: Size, limit: Size) -> bool:
    return provably_natural(size) and provably_natural(limit - 1 - size)


def _coarsenings(size: Size, multiple: int) -> Iterable[tuple[int, Size]]:
    """Each `(unit, size // unit)`, with `unit` dividing `multiple`, that drops the fine terms (such as a lane)."""
    for unit in sorted({math.gcd(n, multiple) for key, n in terms(size).items() if key} - {1}, reverse=True):
        coarse, fine = _divide(size, unit)
        if _below(fine, unit):
            yield unit, coarse


def _quotient(size: Size, divisor: Size) -> Size:
    """Floor division. A symbolic divisor is taken to be positive."""
    if isinstance(divisor, int) and divisor < 0:
        return -size // -divisor
    if divisor == 1:
        return size
    whole, rest = _divide(size, divisor)
    if rest == 0 or _below(rest, divisor):
        return whole
    if isinstance(divisor, int):
        for unit, coarse in _coarsenings(rest, divisor):
            return whole + coarse // (divisor // unit)
    elif len(divisor.terms) > 1:
        whole, rest = 0, size
    offset = terms(rest).get((), 0)
    inner = rest - offset
    if isinstance(inner, Compound) and inner.op == "//":
        return whole + (inner.left + offset * inner.right) // (inner.right * divisor)
    return whole + _new_compound("//", rest, divisor)
