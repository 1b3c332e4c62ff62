"""Moves with subgraphs, and sizes that depend on data."""

from dataclasses import replace

import numpy as np
from onnx import helper

from .builder import BOOL, FLOAT, INT64, move, need, shape_of
from .case import Value, declared, needed_nodes


def _chain(g, x):
    for _ in range(g.between(1, 3)):
        x = g.grow(x, keep_shape=True)
    return x


def _graph(g, nodes, inputs, outputs):
    """Without the nodes of moves that did not fit, which need not be valid."""
    nodes, _ = needed_nodes(nodes, [value.name for value in outputs])
    parameters, results = ([declared(value, [None] * value.rank) for value in side] for side in (inputs, outputs))
    return helper.make_graph(nodes, g.name("body"), parameters, results)


def _parameter(g, like):
    return g.result(g.name("p"), like, exact=False)


def _scalar(g, dtype):
    return Value(g.name("p"), dtype, shape_of())


@move(2)
def branch(g, x):
    if g.chance(0.5):
        size = g.node("Gather", g.node("Shape", x)[0], g.axis(x))[0]
        condition = g.node("Greater", size, g.pick(0, 1, 4))[0]
    else:
        condition = g.operand(shape_of(), BOOL)
    sides, results = {}, []
    for side in "then_branch", "else_branch":
        with g.subgraph() as nodes:
            results.append(_chain(g, x))
            sides[side] = _graph(g, nodes, [], [g.op("Identity", results[-1])])
    (name,) = g.node("If", condition, **sides)
    return g.result(name, x, exact=all(y.exact for y in results), scale=max(y.scale for y in results))


@move(2, [FLOAT])
def loop(g, x):
    trips = shape_of(g.size())
    need(trips <= 9)
    count = g.node("Squeeze", g.sizes(trips))[0]
    with g.subgraph() as nodes:
        counter, going, carried = _scalar(g, INT64), _scalar(g, BOOL), _parameter(g, x)
        step = _chain(g, carried)
        if g.chance(0.4):
            step = g.op("Sub", step, g.op("Cast", counter, dtype=FLOAT, to=1))
        damped = g.op("Tanh", g.op("Mul", step, g.constant(0.3, FLOAT)))  # Or errors would grow with each trip.
        stacked = [g.op("Identity", step)] if trips.all() and g.chance(0.5) else []
        stops_early = not stacked and g.chance(0.4)
        again = g.op("Less", counter, 2, dtype=BOOL) if stops_early else g.op("Identity", going)
        body = _graph(g, nodes, [counter, going, carried], [again, damped, *stacked])
    names = g.node("Loop", count, g.constant(True, BOOL), x, outputs=1 + len(stacked), body=body)
    shapes = x.shape, shape_of(*trips, *x.shape)
    return g.pick(*[g.result(name, x, shape=shape, exact=False) for name, shape in zip(names, shapes)])


@move(1, [FLOAT])
def scan(g, x):
    need(x.rank > 1 and (x.shape > 0))
    axis = g.axis(x) % x.rank
    row = replace(x, shape=np.delete(x.shape, axis, 0))
    start = g.operand(row.shape, FLOAT)
    with g.subgraph() as nodes:
        state, element = _parameter(g, row), _parameter(g, row)
        step = g.op("Add", g.op("Mul", state, g.constant(0.3, FLOAT)), _chain(g, element))
        body = _graph(g, nodes, [state, element], [g.op("Tanh", g.op("Mul", step, g.constant(0.3, FLOAT))), step])
    attributes = {"scan_input_axes": [axis], "scan_output_axes": [axis], "scan_input_directions": [g.pick(0, 1)]}
    names = g.node("Scan", start, x, outputs=2, body=body, num_scan_inputs=1, **attributes)
    return g.pick(*[g.result(name, like, exact=False) for name, like in zip(names, (row, x))])


@move(1, [FLOAT])
def sum_of_chosen(g, x):
    """How many are chosen is known only when the model runs, so a stage ends here."""
    axis = g.axis(x) % x.rank
    need(x.shape > 0)
    (chosen,) = g.node("Compress", x, g.operand(x.shape[axis : axis + 1], BOOL), axis=axis)
    (total,) = g.node("ReduceSum", g.node("Tanh", chosen)[0], [axis])
    shape = shape_of(*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return g.result(total, x, shape=shape, exact=False, scale=x.shape[axis].max())
