"""Moves that work element by element, or along rows."""

import numpy as np
from onnx import helper

from .builder import BOOL, DOUBLE, FLOAT, FLOATS, HALF, INT32, INT64, NUMBERS, UINT8, broadcast, move, need, shape_of
from .views import divisor, reshaped


@move(5, [FLOAT])
def activation(g, x):
    return g.op(g.pick("Tanh", "Sigmoid", "Erf", "Gelu", "HardSwish", "LeakyRelu", "Elu", "Softplus", "Sin"), x)


@move(3, NUMBERS)
def exact_unary(g, x):
    if g.chance(0.3):
        return g.op("Clip", x, g.constant(-1, x.dtype), g.constant(2, x.dtype), exact=True)
    steps = ["Sign", *["Floor", "Round"] * (x.dtype in FLOATS)] if x.exact else []
    return g.op(g.pick("Neg", "Abs", "Identity", *["Relu"] * 3 * (x.dtype != INT64), *steps), x, exact=True)


def _positive(g, x):
    return g.hidden(g.op("Add", g.hidden(g.op("Abs", x)), g.constant(1, x.dtype)))


@move(2, FLOATS)
def partial_function(g, x):
    return g.op(g.pick("Sqrt", "Log", "Reciprocal"), _positive(g, x))


@move(10, NUMBERS)
def arithmetic(g, x):
    operator, y = g.pick("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min"), g.partner(x)
    x, y = (x, y) if g.chance(0.7) else (y, x)
    y = _positive(g, y) if operator == "Div" else y
    scale = 1.5 * x.scale * y.scale if operator == "Mul" else float(np.hypot(x.scale, y.scale))
    return g.op(operator, x, y, shape=broadcast(x.shape, y.shape), exact=operator in ("Max", "Min"), scale=scale)


@move(2, NUMBERS)
def compare(g, x):
    y = g.partner(x)
    need(x.exact and y.exact)
    return g.op(g.pick("Less", "GreaterOrEqual", "Equal"), x, y, shape=broadcast(x.shape, y.shape), dtype=BOOL)


@move(3, [BOOL])
def logic(g, x):
    y = g.partner(x)
    return g.op(g.pick("And", "Or", "Xor"), x, y, shape=broadcast(x.shape, y.shape))


@move(3, [*NUMBERS, BOOL])
def where(g, x):
    mask, x = (x, g.partner(x, FLOAT)) if x.dtype == BOOL else (g.partner(x, BOOL), x)
    y = g.partner(x)
    shape = broadcast(broadcast(x.shape, y.shape), mask.shape)
    return g.op("Where", mask, x, y, shape=shape, dtype=x.dtype, exact=True)


@move(3)
def cast(g, x):
    dtype = g.pick(FLOAT, FLOAT, FLOAT, DOUBLE, INT32, INT64, BOOL, HALF, UINT8)
    need(x.exact or dtype in FLOATS)
    need(dtype != HALF or x.dtype.kind != "f")  # jitort does not round a narrow type until it is an output.
    need(dtype != UINT8 or x.dtype == BOOL)
    return g.op("Cast", x, dtype=dtype, exact=x.dtype != DOUBLE, to=helper.np_dtype_to_tensor_dtype(dtype))


def reduced(g, operator, x, axes, keepdims, **options):
    gone = [axis % x.rank for axis in axes]
    shape = [1 if axis in gone else size for axis, size in enumerate(x.shape) if keepdims or axis not in gone]
    return g.op(operator, x, axes, shape=shape_of(*shape), keepdims=keepdims, **options)


@move(8, NUMBERS)
def reduce(g, x):
    axes = sorted({g.axis(x) % x.rank for _ in range(g.pick(1, 1, 1, 2, 3))})
    count = x.shape[axes].prod(0)
    for_floats = ["ReduceMean", "ReduceMean", "ReduceL2", "ReduceLogSumExp"] * (x.dtype in FLOATS)
    operator = g.pick("ReduceSum", "ReduceSum", "ReduceSumSquare", "ReduceMax", "ReduceMin", *for_floats)
    sums = operator in ("ReduceSum", "ReduceSumSquare", "ReduceL2")
    need(sums or (count > 0))
    scale = x.scale ** (1 + ("Square" in operator)) * (max(count.max(), 1) if sums else 2)
    y = reduced(g, operator, x, axes, g.pick(0, 1, 1), exact=operator in ("ReduceMax", "ReduceMin"), scale=scale)
    if y.rank == x.rank and g.chance(0.5):
        return g.op(g.pick("Sub", "Add", "Max"), x, g.tamed(y))
    return y


@move(1, [FLOAT, INT32])
def arg_extreme(g, x):
    axis = g.axis(x)
    need(x.exact and (x.shape[axis] > 0))
    attributes = {"axis": axis, "keepdims": 0, "select_last_index": g.pick(0, 1)}
    shape = np.delete(x.shape, axis, 0)
    return g.op(g.pick("ArgMax", "ArgMin"), x, shape=shape, dtype=INT64, scale=x.shape[axis].max(), **attributes)


@move(1, NUMBERS)
def running_sum(g, x):
    axis = g.axis(x)
    scale = x.scale * max(x.shape[axis].max(), 1)
    return g.op("CumSum", x, axis, scale=scale, exclusive=g.pick(0, 1), reverse=g.pick(0, 1))


@move(1, [FLOAT])
def top(g, x):
    axis, shape = g.axis(x), x.shape.copy()
    need(shape[axis] > 0)
    shape[axis] = count = g.between(1, shape[axis].min())
    return g.result(g.node("TopK", x, [count], outputs=2, axis=axis, largest=g.pick(0, 1))[0], x, shape=shape)


@move(4, FLOATS)
def softmax(g, x):
    return g.op(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=g.axis(x))


@move(4, [FLOAT])
def layer_norm(g, x):
    axis = g.axis(x)
    need(x.shape[axis:] > 0)
    gain, bias = (g.operand(x.shape[axis:], FLOAT) for _ in range(2))
    if g.chance(0.5):
        return g.op("LayerNormalization", x, gain, bias, axis=axis, epsilon=0.1)
    axes = list(range(axis % x.rank, x.rank))
    centred = g.op("Sub", x, reduced(g, "ReduceMean", x, axes, 1)) if g.chance(0.7) else x
    squares = g.hidden(g.op("Pow", centred, g.constant(2, FLOAT)))
    variance = g.hidden(reduced(g, "ReduceMean", squares, axes, 1))
    spread = g.hidden(g.op("Sqrt", g.hidden(g.op("Add", variance, g.constant(0.1, FLOAT)))))
    return g.op("Add", g.op("Mul", g.op("Div", centred, spread), gain), bias)


@move(2, [FLOAT])
def channel_norm(g, x):
    need(x.rank > 2 and (x.shape[1:] > 0))
    gain, bias, mean, variance = (g.operand(x.shape[1:2], FLOAT) for _ in range(4))
    if g.chance(0.5):
        return g.op("InstanceNormalization", x, gain, bias, epsilon=0.1)
    return g.op("BatchNormalization", x, gain, bias, mean, _positive(g, variance))


@move(2, [FLOAT])
def group_norm(g, x):
    """As exporters spell it."""
    need(x.rank > 2 and (x.shape > 0))
    groups = divisor(g, x.shape[1])
    grouped = reshaped(g, x, x.shape[0], groups, x.shape[1:].prod(0) // groups)
    gain, bias = (g.operand(shape_of(groups), FLOAT) for _ in range(2))
    return reshaped(g, g.op("InstanceNormalization", grouped, gain, bias, epsilon=0.1), *x.shape)
