"""Moves that rearrange elements."""

import numpy as np

from .builder import FLOAT, INT32, INT64, NUMBERS, broadcast, move, need, shape_of
from .case import is_fixed


def _with(shape, axis, size):
    shape = shape.copy()
    shape[axis] = size
    return shape


def transposed(g, x, order):
    return g.view("Transpose", x, shape=x.shape[order], perm=order)


def reshaped(g, x, *sizes):
    shape = shape_of(*sizes)
    axis = g.between(0, len(shape) - 1)
    if g.chance(0.6) and np.delete(shape, axis, 0).all():
        return g.view("Reshape", x, g.sizes(_with(shape, axis, -1)), shape=shape)
    return g.view("Reshape", x, g.sizes(shape), shape=shape, allowzero=1)


def divisor(g, size):
    common = int(np.gcd.reduce(size)) or 1
    return g.pick(*[n for n in range(1, common + 1) if common % n == 0])


@move(6)
def transpose(g, x):
    need(x.rank > 1)
    return transposed(g, x, g.random.permutation(x.rank).tolist())


@move(7)
def reshape(g, x):
    """Merge some neighbouring axes, and perhaps split the result another way."""
    start = g.axis(x) % x.rank
    end = min(start + g.pick(1, 2, 2, 3), x.rank)
    merged = x.shape[start:end].prod(0)
    part = divisor(g, merged)
    middle = g.pick([merged], [part, merged // part], [merged // part, part])
    return reshaped(g, x, *x.shape[:start], *middle, *x.shape[end:])


@move(2)
def unit_axis(g, x):
    axis = g.between(0, x.rank)
    if axis < x.rank and (x.shape[axis] == 1).all():
        return g.view("Squeeze", x, [axis], shape=np.delete(x.shape, axis, 0))
    if g.chance(0.3):
        return g.view("Flatten", x, shape=[x.shape[:axis].prod(0), x.shape[axis:].prod(0)], axis=axis)
    return g.view("Unsqueeze", x, [axis], shape=np.insert(x.shape, axis, 1, 0))


@move(5)
def slice_(g, x):
    axis, step = g.axis(x), g.pick(1, 1, 1, 2, 3, -1, -2)
    start, end = g.pick(0, 0, 1, 2, -3), g.pick(2**63 - 1, 2**63 - 1, -1, 4, 17)
    if step < 0:
        start, end = g.pick(-1, -1, 5), g.pick(-(2**63), 0)
    count = [len(range(size)[start:end:step]) for size in x.shape[axis]]
    need(any(count))
    return g.view("Slice", x, [start], [end], [axis], [step], shape=_with(x.shape, axis, count))


@move(2)
def split(g, x):
    axis = g.axis(x)
    parts = divisor(g, x.shape[axis])
    need(2 <= parts <= 4 and (x.shape[axis] > 0))
    names = g.node("Split", x, outputs=parts, axis=axis, num_outputs=parts)
    return g.pick(*[g.result(name, x, shape=_with(x.shape, axis, x.shape[axis] // parts)) for name in names])


@move(5)
def concat(g, x):
    axis = g.axis(x)
    sizes = [g.pick(x.shape[axis], g.size()) for _ in range(g.pick(1, 1, 2, 3))]
    parts = [g.operand(_with(x.shape, axis, size), x.dtype) for size in sizes]
    parts.insert(g.between(0, len(parts)), x)
    return g.view("Concat", *parts, shape=_with(x.shape, axis, sum(part.shape[axis] for part in parts)), axis=axis)


@move(4, NUMBERS)
def pad(g, x):
    need(x.rank > 0)
    mode = g.pick("constant", "constant", "edge", "reflect", "wrap")
    pads = np.array([[g.pick(0, 0, 0, 1, 2, 5, -(mode == "constant")) for _ in range(x.rank)] for _ in range(2)])
    need(x.shape.min(1) + np.minimum(pads, 0).sum(0) >= 0)
    need(mode == "constant" or (pads < x.shape.min(1)))
    fill = [g.constant(g.pick(0, 2), x.dtype)] * (mode == "constant")
    return g.view("Pad", x, pads.ravel().tolist(), *fill, shape=x.shape + pads.sum(0)[:, None], mode=mode)


@move(2)
def expand(g, x):
    need(x.rank > 0)
    if g.chance(0.4):
        repeats = [g.pick(1, 1, 2, 3) for _ in range(x.rank)]
        return g.view("Tile", x, repeats, shape=x.shape * np.array(repeats)[:, None])
    other = shape_of(*[g.size()] * g.pick(0, 1), *[g.size() if (size == 1).all() else 1 for size in x.shape])
    return g.view("Expand", x, g.sizes(other), shape=broadcast(x.shape, other))


def _indices(g, shape, extent):
    least = int(extent.min())
    need(least > 0)
    if is_fixed(shape) and g.chance(0.6):
        return g.constant(g.random.integers(-least, least, shape[:, 0]))
    dtype = g.pick(INT64, INT32)
    return g.hidden(g.op("Mod", g.operand(shape, dtype), g.constant(least, dtype), scale=1))


@move(4)
def gather(g, x):
    axis = g.axis(x) % x.rank
    if g.chance(0.3):
        indices = _indices(g, _with(x.shape, axis, g.size()), x.shape[axis])
        return g.view("GatherElements", x, indices, shape=indices.shape, axis=axis)
    indices = _indices(g, g.shape(g.pick(0, 1, 1, 2), 200), x.shape[axis])
    return g.view("Gather", x, indices, shape=[*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]], axis=axis)


@move(1, [FLOAT, INT32])
def scatter(g, x):
    axis = g.axis(x)
    indices = _indices(g, _with(x.shape, axis, g.pick(1, 2, 5)), x.shape[axis])
    updates = g.operand(indices.shape, x.dtype)
    return g.op("ScatterElements", x, indices, updates, axis=axis, reduction=g.pick("add", "max"))


@move(2, [FLOAT, INT64])
def add_positions(g, x):
    """Sizes used as data."""
    axis = g.axis(x) % x.rank
    size = g.node("Gather", g.node("Shape", x)[0], axis)[0]
    numbers = g.node("Range", 0, size, 1)[0] if g.chance(0.7) else g.node("Unsqueeze", size, [0])[0]
    if trailing := list(range(1, x.rank - axis)):
        (numbers,) = g.node("Unsqueeze", numbers, trailing)
    return g.op("Add", x, g.node("CastLike", numbers, x)[0], scale=x.scale + x.shape[axis].max())


@move(1, [FLOAT, INT64])
def triangle(g, x):
    need(x.rank > 1)
    return g.view("Trilu", x, g.between(-2, 2), shape=x.shape, upper=g.pick(0, 1))


@move(1, [FLOAT])
def upsample(g, x):
    need(x.rank == 4 and (x.shape > 0))
    scales = np.array([1, 1, g.pick(1, 2), g.pick(2, 4)])
    shape = x.shape * scales[:, None]
    return g.op("Resize", x, None, g.constant(scales, FLOAT), shape=shape, mode=g.pick("nearest", "linear"))
