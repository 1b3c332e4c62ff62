"""Loops that Python drives: those that stack or scan strings, SequenceMap, and the Scan of operator set 8."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitort.ir.compiled.stage import Entry
from jitort.ir.errors import Fail, InvalidArgument
from jitort.runtime.host.registry import Context, host_operator

# In each operator, `body` lists first its own inputs and then the outer values that it uses, which are the step's last
# `captured` inputs.


@host_operator("Loop")
def loop(
    *inputs: Any, body: Entry, captured: int, ranks: tuple[int, int], empty: Sequence[np.ndarray] = (), context: Context
) -> tuple[Any, ...]:
    """`ranks` are those of the body's counter and condition. `empty` has the scan outputs, if no trip is made."""
    (limit, condition, *carried), run_body = _bind(inputs, body, captured, context)
    trips = itertools.count() if limit is None else range(limit.item())
    condition = np.array(True) if condition is None else condition
    counter_shape, condition_shape = ((1,) * rank for rank in ranks)
    rows = []
    for trip in trips:
        if not condition.item():
            break
        counter = np.array(trip, np.int64).reshape(counter_shape)
        condition, *results = run_body(counter, condition.reshape(condition_shape), *carried)
        carried = results[: len(carried)]
        if len(results) > len(carried):
            rows.append(results[len(carried) :])
    return *carried, *(_stacks(rows) or [array.copy() for array in empty])


@host_operator("Scan")
def scan(
    *inputs: Any,
    body: Entry,
    captured: int,
    input_ways: list[tuple[int, int]],
    output_ways: list[tuple[int, int]],
    batched: bool = False,
    context: Context,
) -> tuple[np.ndarray, ...]:
    """A way is an axis, and the step along it."""
    given, run_body = _bind(inputs, body, captured, context)

    def scan_one(values: Sequence[np.ndarray]) -> list[np.ndarray]:
        carried, scanned = list(values[: -len(input_ways)]), values[-len(input_ways) :]
        scanned = [np.moveaxis(x, axis, 0)[::step] for x, (axis, step) in zip(scanned, input_ways)]
        rows = []
        for trip in range(_common_length(scanned)):
            results = run_body(*carried, *[x[trip, ...].copy() for x in scanned])
            carried = results[: len(carried)]
            rows.append(results[len(carried) :])
        stacks = zip(_stacks(rows), output_ways)
        return carried + [np.moveaxis(stack[::step], 0, axis) for stack, (axis, step) in stacks]

    return tuple(_scan_batch(given[0], given[1:], len(input_ways), scan_one) if batched else scan_one(given))


@host_operator("SequenceMap")
def sequence_map(*inputs: Any, body: Entry, captured: int, context: Context) -> tuple[list[np.ndarray], ...]:
    given, run_body = _bind(inputs, body, captured, context)
    length = _common_length([value for value in given if isinstance(value, list)])
    rows = [run_body(*[value[n] if isinstance(value, list) else value for value in given]) for n in range(length)]
    return tuple([row[column] for row in rows] for column in range(len(body.wanted)))


def _bind(
    inputs: Sequence[Any], body: Entry, captured: int, context: Context
) -> tuple[Sequence[Any], Callable[..., list[Any]]]:
    """The node's own inputs, and its body as a function."""
    own = len(inputs) - captured
    names, outer = [info.name for info in body.available], inputs[own:]

    def run_body(*arguments: Any) -> list[Any]:
        context.check()
        results = context.evaluate(body, dict(zip(names, (*arguments, *outer), strict=True)))
        return [results[name] for name in body.wanted]

    return inputs[:own], run_body


def _scan_batch(
    lengths: np.ndarray | None,
    values: Sequence[np.ndarray],
    scanned: int,
    scan_one: Callable[[Sequence[np.ndarray]], list[np.ndarray]],
) -> list[np.ndarray]:
    """Operator set 8 scans each row of a batch to its own length, and pads the outputs with zeros."""
    batch, longest, carried = _common_length(values), values[-1].shape[1], len(values) - scanned
    lengths = np.full(batch, longest) if lengths is None else lengths
    if not batch or lengths.shape != (batch,) or lengths.min() < 1 or lengths.max() > longest:
        raise InvalidArgument(f"each of the batch's {batch} sequences needs a length from 1 to {longest}")
    rows = []
    for row, length in enumerate(lengths):
        results = scan_one([x[row, ...].copy() for x in values[:carried]] + [x[row, :length] for x in values[carried:]])
        rows.append(results[:carried] + [_padded(stack, longest) for stack in results[carried:]])
    return _stacks(rows)


def _padded(stack: np.ndarray, length: int) -> np.ndarray:
    padding = np.full((length - len(stack), *stack.shape[1:]), "" if stack.dtype == object else 0, stack.dtype)
    return np.concatenate([stack, padding])


def _common_length(values: Sequence[Any]) -> int:
    lengths = [len(value) for value in values]
    if len(set(lengths)) != 1:
        raise InvalidArgument(f"the inputs must be equally long, and have the lengths {lengths}")
    return lengths[0]


def _stacks(rows: list[list[np.ndarray]]) -> list[np.ndarray]:
    columns = list(zip(*rows))
    for column in columns:
        first, *others = dict.fromkeys(part.shape for part in column)
        if others:
            raise Fail(f"a scan output changes its shape from {list(first)} to {list(others[0])}")
    return [np.stack(column) for column in columns]
