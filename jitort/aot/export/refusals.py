"""Finds what a library cannot do, and the nodes that are to blame."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, takewhile

from jitort.aot.export.native.structs import MOST_RANK
from jitort.graph.model import Model
from jitort.ir import errors
from jitort.ir.compiled.script import Op, instructions
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.stage import Stage
from jitort.ir.dtypes import STRING
from jitort.ir.program import Settings
from jitort.runtime.values.feeds import split_type

_MOST_NAMED = 20


def is_plain(info: ValueInfo) -> bool:
    """Whether it is a tensor of numbers, as far as is known."""
    kind, element = split_type(info.type)
    return kind in ("tensor", "") and element != STRING.name


def runs_alone(stage: Stage) -> bool:
    ops = takewhile(lambda op: op is not Op.RETURN, (op for _, op, _ in instructions(stage.script)))
    return {Op.HOST, Op.FUNCTIONS}.isdisjoint(ops)


def check_ranks(infos: Iterable[ValueInfo]) -> None:
    for info in infos:
        if len(info.shape or ()) > MOST_RANK:
            raise errors.NotImplemented(f"{info.name!r} has over {MOST_RANK} dimensions, the most that a library takes")


def check_runs_alone(model: Model, settings: Settings, ends: Sequence[ValueInfo], stages: Iterable[Stage]) -> None:
    """`ends` are the inputs and the outputs."""
    others, hosted = [info for info in ends if not is_plain(info)], [each for each in stages if not runs_alone(each)]
    if not others and not hosted:
        return
    causes = [f"{info.name!r} is a {info.type}" for info in others]
    if places := list(dict.fromkeys(_culprits(model, settings, others, hosted))):
        more = f" and {len(places) - _MOST_NAMED} more" * (len(places) > _MOST_NAMED)
        causes.append(f"these nodes need Python: {', '.join(places[:_MOST_NAMED])}{more}")
    raise errors.NotImplemented(
        f"The model cannot be exported, since {'; '.join(causes)}. A library has only tensors of numbers, and no "
        "custom operators. If only some outputs need more, choose the others with --output"
    )


def _culprits(model: Model, settings: Settings, others: list[ValueInfo], stages: list[Stage]) -> Iterator[str]:
    yield from (step.place for stage in stages for step in stage.host_steps)
    strings = {result.name for stage in stages for result in stage.results if result.dtype == STRING.name}
    strings |= {name for name, weight in model.weights.items() if weight.dtype is STRING}
    values, custom = strings | {info.name for info in others}, {each.operator for each in settings.custom}
    lowered = {place for stage in stages for call in stage.calls.values() for place in call.nodes}
    for node in chain.from_iterable(graph.nodes for graph in model.graphs.values()):
        is_custom = node.operator in custom and node.place in lowered
        if is_custom or not values.isdisjoint((*node.inputs, *node.outputs)):
            yield node.place
