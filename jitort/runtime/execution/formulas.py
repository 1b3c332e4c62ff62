"""Decides whether a stage serves some values, and works out its sizes for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from jitort.ir.compiled.stage import Formula, Guard, Stage, kind_of
from jitort.ir.errors import BY_CODE, Fail


class Sizes(NamedTuple):
    """The values of a stage's formulas."""

    results: tuple[tuple[int, ...], ...]
    blocks: tuple[int, ...]
    scratch: int
    sizes: tuple[int, ...]


class Formulas:
    """A stage's guards and sizes, as one Python function of its symbols."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._function = _define(stage)

    def evaluate(self, values: Mapping[str, Any], threads: int) -> Sizes | None:
        """None if the values need another stage. It raises if they break one of the model's rules."""
        symbols = self.read_symbols(values)
        if symbols is None:
            return None
        try:
            return self._function(threads, *symbols)
        except ZeroDivisionError:
            raise Fail("A shape cannot be worked out for these inputs: it takes a division by zero") from None

    def read_symbols(self, values: Mapping[str, Any]) -> list[int] | None:
        stage = self._stage
        if any(kind_of(values[name]) != kind for name, kind in stage.kinds):
            return None
        if any(values[name].tobytes().hex() != content for name, content in stage.pinned):
            return None
        symbols = []
        for source in stage.sources:
            value = values[source.value]
            if source.element and source.position >= value.size:
                return None
            symbols.append(int(value.item(source.position)) if source.element else value.shape[source.position])
        return symbols


def _define(stage: Stage) -> Callable[..., Sizes | None]:
    lines = [f"def evaluate(threads, {', '.join(source.symbol for source in stage.sources)}):"]
    for number, guard in enumerate(stage.guards):
        otherwise = f"raise broken(guards[{number}], {guard.details})" if guard.message else "return None"
        lines.append(f"    if not ({guard.condition}): {otherwise}")
    shapes = _tuple(_tuple(result.shape) for result in stage.results)
    lines.append(f"    return Sizes({shapes}, {_tuple(stage.blocks)}, {stage.scratch}, {_tuple(stage.sizes)})")
    names: dict[str, Any] = {"Sizes": Sizes, "broken": _broken, "guards": stage.guards}
    exec("\n".join(lines), names)  # Formulas hold only numbers and symbols: no text from a model reaches them.
    return names.pop("evaluate")


def _tuple(formulas: Iterable[Formula]) -> Formula:
    return f"({''.join(f'{formula}, ' for formula in formulas)})"


def _broken(guard: Guard, details: tuple[Any, ...]) -> Exception:
    shown = [list(detail) if isinstance(detail, tuple) else detail for detail in details]
    message = guard.message.format(*shown) if shown else guard.message
    return BY_CODE[guard.error](f"{guard.place}: {message}" if guard.place else message)
