"""Answers to questions about open sizes, and the record of what was assumed to give them."""

from __future__ import annotations

from jitort.ir import sizes
from jitort.ir.errors import Error, Fail
from jitort.ir.record import record
from jitort.ir.sizes import Atom, Comparison, Condition, Shape, Size, Symbol, Symbolic


@record
class Fact:
    """`size relation 0`. If it has a message, a call that breaks it is wrong; if not, it needs another stage."""

    size: Size
    relation: str
    message: str = ""
    details: tuple[Size | Shape, ...] = ()  # one for each {} of the message
    error: type[Error] = Fail
    place: str = ""


class Guards:
    """Owns the symbols of one stage. Their values in the call at hand, the hints, settle each open question."""

    def __init__(self) -> None:
        self.hints: dict[Atom, int] = {}
        self.facts: dict[tuple[Size, str], Fact] = {}
        self.solved: dict[Atom, Size] = {}  # symbols that an equality has expressed through others
        self.broadcast_extents: set[Symbol] = set()  # named sizes that hold for any pattern of ones
        self._named: dict[Size, Symbol] = {}
        self.place = ""  # the node that is being lowered, for messages

    def symbol(self, hint: int, signed: bool = False) -> Symbol:
        symbol = Symbol(f"s{len(self.hints)}", self, -(2**63) if signed else 0)
        self.hints[symbol] = hint
        return symbol

    def named(self, size: Symbolic) -> Symbol:
        if size not in self._named:
            symbol = self._named[size] = Symbol(f"s{len(self.hints)}", self, sizes.bounds(size)[0], size)
            self.hints[symbol], symbol.high = self.hint(size), sizes.bounds(size)[1]
        return self._named[size]

    def hint(self, size: Size) -> int:
        return sizes.evaluate(size, self.hints.__getitem__)

    def simplify(self, size: Size) -> Size:
        return sizes.substitute(size, self.solved)

    def close(self) -> None:
        """Refuse any further question: what follows is shared with stages that have other hints."""
        for symbol in self.hints:
            assert isinstance(symbol, Symbol)
            symbol.oracle = None

    def decide(self, comparison: Comparison) -> bool:
        holds = self.hint(comparison.margin) >= 0
        self.assume(Fact(comparison.margin if holds else -comparison.margin - 1, ">="))
        return holds

    def assume(self, fact: Fact) -> None:
        size = self.simplify(fact.size)
        if isinstance(size, int):
            return
        self.facts.setdefault((size, fact.relation), fact)
        symbols = [atom for atom in sizes.atoms(size) if isinstance(atom, Symbol)]
        for symbol in sorted(symbols, key=lambda symbol: -symbol.serial):
            slope = sizes.stride(size, symbol)
            if slope not in (1, -1):
                continue
            root = symbol - size * slope
            if fact.relation == "==":
                self.solved = {old: sizes.substitute(new, {symbol: root}) for old, new in self.solved.items()}
                self.solved[symbol] = root
                return
            if fact.relation == ">=" and slope == 1 and isinstance(root, int):
                symbol.low = max(symbol.low, root)


def hint(size: Size) -> int:
    """The value in the call at hand. Code that acts on it must also guard on it."""
    return size if isinstance(size, int) else sizes.oracle_of(size).hint(size)


def equal(a: Size, b: Size) -> bool:
    """Whether two sizes are equal, under a guard if that depends on the call."""
    difference = a - b
    if isinstance(difference, int):
        return difference == 0
    if sizes.provably_natural(difference - 1) or sizes.provably_natural(-difference - 1):
        return False
    holds = hint(difference) == 0
    sizes.oracle_of(difference).assume(Fact(difference, "==" if holds else "!="))
    return holds


def pin(size: Size) -> int:
    """The size as a constant, under a guard: every other value gets a stage of its own."""
    equal(size, hint(size))
    return hint(size)


def require(condition: Condition, message: str, *details: Size | Shape, error: type[Error] = Fail) -> None:
    """Raise `error` now, or in any later call, unless the condition holds. Details fill the message's braces."""
    margin = condition.margin if isinstance(condition, Comparison) else 0 if condition else -1
    _assert(Fact(margin, ">=", message, details, error), hint(margin) >= 0)


def require_equal(a: Size, b: Size, message: str, *details: Size | Shape, error: type[Error] = Fail) -> None:
    _assert(Fact(a - b, "==", message, details, error), hint(a - b) == 0)


def _assert(fact: Fact, holds: bool) -> None:
    if not holds:
        shown = [[*map(hint, detail)] if isinstance(detail, tuple) else hint(detail) for detail in fact.details]
        raise fact.error(fact.message.format(*shown) if shown else fact.message)
    if not isinstance(fact.size, int):
        guards = sizes.oracle_of(fact.size)
        guards.assume(Fact(fact.size, fact.relation, fact.message, fact.details, fact.error, guards.place))
