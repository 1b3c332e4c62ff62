"""Loop, Scan and SequenceMap.

A loop whose shapes stay the same is *fused*: its body's kernels lie among the stage's. Otherwise the body has stages of
its own, which the driver calls, or Python if the loop stacks strings.

What does not change from trip to trip is computed before a fused loop, and might fail. So a fused loop is always
guarded to make at least one trip.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from jitort.graph.model import Graph
from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.dataflow import Way
from jitort.ir.dtypes import BOOL, INT64, STRING
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.guards import equal, pin, require_equal
from jitort.ir.sizes import Shape, Size, Var
from jitort.lower.registry import OnHost, Opaque, Site, lowering
from jitort.lower.speculation import tentatively
from jitort.lower.tensor import Tensor, folding, full, valid_shape
from jitort.lower.tensor.known import NeedsData, known_size
from jitort.lower.tensor.procedure import Loop

_ENDLESS = 1 << 62  # trips
_MOST_RESERVED = 1 << 24  # elements; pages that no trip reaches cost nothing


@lowering("Loop", opaque=True)
def loop(
    limit: Tensor | None = None, condition: Tensor | None = None, *initial: Tensor | Opaque, body: Graph, site: Site
) -> list[Tensor]:
    given_shape = () if condition is None else condition.shape
    go, stacked = full(_as_declared(body.inputs[1], given_shape), True, BOOL), body.outputs[1 + len(initial) :]
    ranks = len(_as_declared(body.inputs[0])), go.rank
    limit_name, condition_name, *carried = (*site.node.inputs, "", "")[: 2 + len(initial)]
    if _are_numeric(stacked):
        unfused = site.in_driver(body, carried, limit=limit_name, condition=condition_name, ranks=ranks)
    else:
        unfused = site.on_host_with(body, ranks=ranks)
    values = [value for value in initial if isinstance(value, Tensor)]
    has_opaque = len(values) < len(initial)
    if has_opaque and not stacked:
        raise unfused
    trips = _ENDLESS if limit is None else known_size(limit)
    if not trips > 0 or (condition is not None and equal(known_size(condition), 0)):
        counter = Var(_ENDLESS, "trip")
        stacks = _empty_stacks(site, body, stacked, [_counter_for(body, counter), go, *initial], counter)
        if has_opaque:
            empty = [np.empty([*map(pin, stack.shape)], stack.type.numpy) for stack in stacks]
            raise site.on_host_with(body, ranks=ranks, empty=empty)
        return [value.as_type(value.type) for value in values] + stacks
    if has_opaque:
        raise unfused
    with _or_else(unfused):
        fused = _Trips(site, body, trips, values)
        more = fused.lower_loop_body(go)
    if (always := folding.constant(more)) is not None and always.all():
        return fused.finish()
    if not fused.stacked:
        return fused.results(*fused.run_while(more)[:2])
    has_strings = any(x.type is STRING for x in values + fused.stacked)  # Their numbers last for one stage only.
    if limit is not None and not has_strings and trips * sum(x.size for x in fused.stacked) <= _MOST_RESERVED:
        return fused.finish_and_trim(more)
    # With no room for the most that the scan outputs might hold, the trips are counted first.
    counted = _Trips(site, body, _length(site, _count_trips(site, body, trips, go, values)), values)
    counted.lower_loop_body(go)
    return counted.finish()


@lowering("Scan", since=8)
def batched_scan(
    *_: Tensor | None, body: Graph, num_scan_inputs: int, directions: Sequence[int] = (), site: Site
) -> None:
    stacked = body.outputs[len(body.inputs) - num_scan_inputs :]
    ways = {"input_ways": _ways(num_scan_inputs, (), directions), "output_ways": _ways(len(stacked), (), ())}
    raise site.on_host_with(body, batched=True, **ways)


@lowering("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    site: Site,
) -> list[Tensor]:
    carried = len(inputs) - num_scan_inputs
    input_ways = _ways(num_scan_inputs, scan_input_axes, scan_input_directions)
    output_ways = _ways(len(body.outputs) - carried, scan_output_axes, scan_output_directions)
    if _are_numeric(body.outputs[carried:]) and all(x.type is not STRING for x in inputs[carried:]):
        names, ways = site.node.inputs, [(x.axis(axis), step) for x, (axis, step) in zip(inputs[carried:], input_ways)]
        fields = {"scanned": tuple(zip(names[carried:], ways)), "output_ways": tuple(output_ways)}
        unfused = site.in_driver(body, names[:carried], **fields)
    else:
        unfused = site.on_host_with(body, input_ways=input_ways, output_ways=output_ways)
    scanned = [_stepping(x.move_axis(axis, 0), step) for x, (axis, step) in zip(inputs[carried:], input_ways)]
    length = scanned[0].shape[0]
    for x in scanned:
        require_equal(
            x.shape[0], length, "scan inputs have the lengths {} and {}", length, x.shape[0], error=InvalidArgument
        )

    def rows(counter: Var) -> list[Tensor]:
        return [x.pick(0, counter).as_type(given.type) for x, given in zip(scanned, inputs[carried:])]

    if length > 0:
        with _or_else(unfused):
            trips = _Trips(site, body, length, inputs[:carried], first_input=0, first_output=0)
            trips.lower_body((), rows(trips.loop.counter))
        results = trips.finish()
    else:
        counter = Var(_ENDLESS, "trip")
        results = [x.as_type(x.type) for x in inputs[:carried]]
        results += _empty_stacks(site, body, body.outputs[carried:], [*results, *rows(counter)], counter)
    stacks = zip(results[carried:], output_ways)
    return results[:carried] + [_stepping(y, step).move_axis(0, axis).as_type(y.type) for y, (axis, step) in stacks]


@lowering("SequenceMap", since=17, opaque=True)
def sequence_map(*_: Tensor | Opaque, body: Graph, site: Site) -> None:
    raise site.on_host_with(body)


class _Trips:
    """A fused loop around a body. The body's carried values start at `first_input` and at `first_output`."""

    def __init__(
        self,
        site: Site,
        body: Graph,
        trips: Size,
        initial: Sequence[Tensor],
        first_input: int = 2,
        first_output: int = 1,
    ) -> None:
        self.site, self.body, self.first_output, self.loop = site, body, first_output, Loop(trips)
        origins = _origins(body)
        pairs = zip(body.inputs[first_input:], body.outputs[first_output : first_output + len(initial)])
        # A value that is only handed on stays what it is outside: a weight is still a constant.
        self.changing = [n for n, (old, new) in enumerate(pairs) if origins.get(new.name, new.name) != old.name]
        self.current = [self.loop.carry(value) if n in self.changing else value for n, value in enumerate(initial)]
        self.following: list[Tensor] = []
        self.stacked: list[Tensor] = []

    def lower_body(self, before: Sequence[Tensor], after: Sequence[Tensor]) -> list[Tensor]:
        """Takes and gives the values around the carried ones. Raises OnHost if one of those changes its shape."""
        results = self.site.lower_graph(self.body, [*before, *self.current, *after], self.loop.counter)
        self.following = [results[self.first_output + n] for n in self.changing]
        self.stacked = results[self.first_output + len(self.current) :]
        for n, new in zip(self.changing, self.following):
            old = self.current[n]
            if old.type is not new.type:
                raise InvalidGraph(f"a carried value changes its type from {old.type} to {new.type}")
            if old.rank != new.rank or not all(map(equal, old.shape, new.shape)):
                raise OnHost
        return results[: self.first_output]

    def lower_loop_body(self, go: Tensor) -> Tensor:
        """Gives the condition for another trip."""
        (more,) = self.lower_body([_counter_for(self.body, self.loop.counter), go], ())
        return more.reshape()

    def finish(self) -> list[Tensor]:
        return self.results(*self.loop.finish(self.following, self.stacked))

    def run_while(self, more: Tensor) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """End a loop that stops once `more` is false. Gives what it has changed, its stacks and the trips made."""
        flag, made = self.loop.carry(full((), True, BOOL)), self.loop.carry(full((), 0, INT64))
        (*last, _, made), stacks = self.loop.finish([*self.following, more, made + 1], self.stacked, flag)
        return last, stacks, made

    def finish_and_trim(self, more: Tensor) -> list[Tensor]:
        last, stacks, made = self.run_while(more)
        last, stacks = [*map(self.site.keep, last)], [*map(self.site.keep, stacks)]
        length = _length(self.site, made)
        return self.results(last, [stack.slice(0, 0, length) for stack in stacks])

    def results(self, last: list[Tensor], stacks: list[Tensor]) -> list[Tensor]:
        """The last value of each carried tensor, and then the scan outputs."""
        changed = dict(zip(self.changing, last))
        results = [changed.get(n, value) for n, value in enumerate(self.current)] + stacks
        return [result.as_type(like.type) for result, like in zip(results, self.current + self.stacked)]


def _length(site: Site, made: Tensor) -> Size:
    return valid_shape(site.measure(made))[0]


def _count_trips(site: Site, body: Graph, trips: Size, go: Tensor, initial: Sequence[Tensor]) -> Tensor:
    """Runs only as much of the loop as its condition depends on. That is often no more than a counter."""
    numbers = {info.name: n for n, info in enumerate(body.inputs[2:])}
    producers = {name: node for node in body.nodes for name in node.outputs}
    needed, pending = set(), [body.outputs[0].name]
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += producers[name].needs if name in producers else ()
            pending += [body.outputs[1 + numbers[name]].name] if name in numbers else ()
    kept = [n for name, n in numbers.items() if name in needed]
    inputs, outputs = [body.inputs[2 + n] for n in kept], [body.outputs[1 + n] for n in kept]
    part = replace(body, inputs=(*body.inputs[:2], *inputs), outputs=(body.outputs[0], *outputs))
    counting = _Trips(site, part, trips, [initial[n] for n in kept])
    return counting.run_while(counting.lower_loop_body(go))[2]


@contextmanager
def _or_else(unfused: OnHost) -> Iterator[None]:
    try:
        yield
    except (NeedsData, OnHost):
        raise unfused from None


def _are_numeric(values: Sequence[ValueInfo]) -> bool:
    return all(info.type.startswith("tensor(") and info.type != "tensor(string)" for info in values)


def _as_declared(info: ValueInfo, otherwise: Shape = ()) -> Shape:
    """The shape in which a body takes its counter or its condition."""
    return otherwise if info.shape is None else (1,) * len(info.shape)


def _counter_for(body: Graph, counter: Var) -> Tensor:
    return full(_as_declared(body.inputs[0]), counter, INT64)


def _origins(body: Graph) -> dict[str, str]:
    """For each output of an Identity, the value that the chain starts from."""
    origins: dict[str, str] = {}
    for node in body.nodes:
        if node.operator == "Identity":
            origins[node.outputs[0]] = origins.get(node.inputs[0], node.inputs[0])
    return origins


def _ways(count: int, axes: Sequence[int], directions: Sequence[int]) -> list[Way]:
    if {len(axes), len(directions)} - {0, count} or set(directions) - {0, 1}:
        raise InvalidGraph(f"{count} values need an axis and a direction of 0 or 1 each, not {axes} and {directions}")
    return [(axis, -1 if back else 1) for axis, back in zip(axes or [0] * count, directions or [0] * count)]


def _stepping(x: Tensor, step: int) -> Tensor:
    return x if step > 0 else x.slice(0, x.shape[0] - 1, x.shape[0], -1)


def _empty_stacks(
    site: Site, body: Graph, outputs: Sequence[ValueInfo], inputs: Sequence[Tensor | Opaque], counter: Var
) -> list[Tensor]:
    """Scan outputs after no trip, with the rows that a first trip would give.

    Rows that only a run could size are as declared, with 0 for each open size, as in onnxruntime.
    """
    stacks = []
    for info in outputs:
        dtype = dtypes.BY_NAME.get(info.type.removeprefix("tensor(").removesuffix(")"), dtypes.FLOAT32)
        shape: Shape = tuple(size if isinstance(size, int) else 0 for size in info.shape or ())
        with suppress(NeedsData, OnHost), tentatively(site.guards):
            (row,) = site.lower_graph(replace(body, outputs=(info,)), inputs, counter)
            dtype, shape = row.type, row.shape
        stacks.append(full((0, *shape), 0, dtype).as_type(dtype))
    return stacks
