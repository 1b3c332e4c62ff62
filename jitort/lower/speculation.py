"""An If without a branch: both sides are computed and one is kept, provided that neither can fail or hang."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from jitort.ir import sizes
from jitort.ir.errors import Error
from jitort.ir.expr import walk, where
from jitort.ir.guards import Fact, Guards, equal
from jitort.lower.tensor import Computed, Tensor
from jitort.lower.tensor.known import NeedsData
from jitort.lower.tensor.procedure import Effect

Side = Callable[[], list[Tensor]]


def either(condition: Tensor, then: Side, otherwise: Side, *, guards: Guards) -> list[Tensor]:
    """The results of the side that the condition picks. Raises NeedsData if a side might fail, or shapes differ."""
    start = next(sizes.serials)
    with tentatively(guards):
        first, second = then(), otherwise()
    if _may_fail([*first, *second], start):
        raise NeedsData
    for a, b in zip(first, second):
        if a.type is not b.type or a.rank != b.rank or not all(map(equal, a.shape, b.shape)):
            raise NeedsData
    return [where(condition.reshape(), a, b).as_type(a.type) for a, b in zip(first, second)]


@contextmanager
def tentatively(guards: Guards) -> Iterator[None]:
    """For lowering what may never run. An error becomes NeedsData, and an assertion becomes a plain guard."""
    known = set(guards.facts)
    try:
        yield
    except Error:
        raise NeedsData from None
    finally:
        guards.facts.update({key: Fact(*key) for key in guards.facts if key not in known})


def _may_fail(results: Sequence[Tensor], start: int) -> bool:
    """Whether anything made since `start` checks its data, or has loops that might not end."""
    seen, pending = set(), list(results)
    while pending:
        tensor = pending.pop()
        if tensor.serial > start and tensor not in seen:
            seen.add(tensor)
            pending += tensor.sources
            checks = isinstance(tensor, Computed) and any(part.op == "check" for part in walk(tensor.body))
            if checks or isinstance(tensor, Effect):
                return True
    return False
