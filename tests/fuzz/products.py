"""Moves that multiply matrices or slide windows."""

import numpy as np

from .builder import FLOAT, INT32, NUMBERS, UINT8, broadcast, move, need, shape_of
from .case import is_fixed
from .views import divisor, reshaped, transposed


def _product(g, a, b):
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    shape = shape_of(*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ()))
    need(shape.prod(0) * a.shape[-1] < 2e7)
    return g.op("MatMul", a, b, shape=shape, scale=a.scale * b.scale * max(a.shape[-1].max(), 1) ** 0.5)


def _swapped(g, x):
    return transposed(g, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _projected(g, x, columns):
    return g.tamed(_product(g, x, g.operand(shape_of(x.shape[-1], columns), x.dtype, 0.2)))


@move(12, NUMBERS)
def matmul(g, x):
    need(x.rank > 0)
    batch = [g.pick(size, size, 1) for size in x.shape[:-2]] if g.chance(0.35) else []
    match g.pick("right", "right", "right", "left", "transposed", "vector"):
        case "left" if x.rank > 1:
            return _product(g, g.operand(shape_of(*batch, g.size(), x.shape[-2]), x.dtype, 0.2), x)
        case "transposed":
            rows = g.pick(g.size(), x.shape[-2:][0])
            return _product(g, x, _swapped(g, g.operand(shape_of(*batch, rows, x.shape[-1]), x.dtype, 0.2)))
        case "vector":
            return _product(g, x, g.operand(x.shape[-1:], x.dtype, 0.2))
    return _product(g, x, g.operand(shape_of(*batch, x.shape[-1], g.pick(g.size(), x.shape[-1])), x.dtype, 0.2))


@move(3, [FLOAT])
def wide_layer(g, x):
    """Wide and deep enough to be cut into several blocks."""
    need(x.rank > 0)
    return _projected(g, g.op("Relu", _projected(g, x, g.pick(300, 777, 1536, 2050))), g.pick(g.size(), 70, 200))


@move(2, [FLOAT])
def einsum(g, x):
    need(x.rank > 1 and (x.shape > 0))
    sizes = dict(zip("abcde", x.shape)) | {"z": g.size()}
    left = list(sizes)[:-1]
    right = [*g.random.permutation(left)[: g.between(1, x.rank)], *["z"] * g.pick(0, 1, 1)]
    kept = [letter for letter in g.random.permutation(sorted({*left, *right})) if g.chance(0.7)]
    y = g.operand(shape_of(*map(sizes.get, right)), FLOAT, 0.2)
    need(y.shape > 0)  # onnxruntime divides by zero.
    terms = shape_of(*[size for letter, size in sizes.items() if letter not in kept]).prod(0).max()
    equation = f"{''.join(left)},{''.join(right)}->{''.join(kept)}"
    shape = shape_of(*map(sizes.get, kept))
    return g.op("Einsum", x, y, shape=shape, scale=x.scale * y.scale * max(terms, 1), equation=equation)


def _quantized(g, x):
    need(x.exact)
    step, zero = g.constant(1 / 16, FLOAT), g.constant(g.pick(0, 128, 100), UINT8)
    return g.op("QuantizeLinear", x, step, zero, dtype=UINT8), zero


@move(4, [FLOAT])
def integer_matmul(g, x):
    need(x.rank > 1 and (x.shape > 0))
    (a, zero), b = _quantized(g, x), g.operand(shape_of(x.shape[-1], g.size()), UINT8)
    shape = shape_of(*x.shape[:-1], b.shape[1])
    if g.chance(0.5):
        return _product(g, *[g.op("DequantizeLinear", q, g.constant(1 / 16, FLOAT), zero, dtype=FLOAT) for q in (a, b)])
    sums = g.op("MatMulInteger", a, b, zero, g.constant(g.pick(0, 3), UINT8), shape=shape, dtype=INT32)
    return g.op("Cast", sums, dtype=FLOAT, scale=100 * x.shape[-1].max(), to=1)


@move(4, [FLOAT])
def gemm(g, x):
    need(x.rank == 2 and (x.shape > 0))
    trans_a, trans_b, columns = g.pick(0, 1), g.pick(0, 1), g.size()
    rows, depth = x.shape[::-1] if trans_a else x.shape
    b = g.operand(shape_of(columns, depth) if trans_b else shape_of(depth, columns), FLOAT, 0.2)
    c = g.operand(g.pick(shape_of(columns), shape_of(rows, 1), shape_of(rows, columns), shape_of()), FLOAT)
    attributes = {"transA": trans_a, "transB": trans_b, "alpha": g.pick(1.0, 0.5), "beta": g.pick(1.0, -1.0)}
    scale = x.scale * b.scale * depth.max() ** 0.5 + c.scale
    return g.op("Gemm", x, b, c, shape=shape_of(rows, columns), scale=scale, **attributes)


@move(6, [FLOAT])
def attention(g, x):
    need(x.rank == 3)
    (batch, length, _), heads, width = x.shape, g.pick(1, 2, 3), g.pick(2, 8, 16, 20)

    def by_heads():
        split = reshaped(g, _projected(g, x, heads * width), batch, length, heads, width)
        return transposed(g, split, [0, 2, 1, 3])

    query, key, value = by_heads(), by_heads(), by_heads()
    if g.chance(0.4):
        past = shape_of(batch, heads, g.size(), width)
        shape = [batch, heads, past[2] + length, width]
        key, value = (g.view("Concat", g.input(past, FLOAT), new, shape=shape, axis=2) for new in (key, value))
    scores = _product(g, query, _swapped(g, key))
    scores = g.op("Mul", scores, g.constant(1 / scores.scale, FLOAT), scale=1)
    if g.chance(0.5):
        scores = g.op("Add", scores, g.operand(shape_of(g.pick(batch, 1), 1, g.pick(length, 1), key.shape[2]), FLOAT))
    mixed = _product(g, g.op("Softmax", scores, scale=0.2), value)
    return reshaped(g, transposed(g, mixed, [0, 2, 1, 3]), batch, length, heads * width)


def _window(g, x, dilated=True):
    """Random attributes, and for each axis the window's span less the padding, and its stride."""
    need(x.rank > 2 and (x.shape[1:] > 0))
    axes = x.rank - 2
    kernel = np.array([g.pick(1, 2, 3, 3, 5) for _ in range(axes)] if g.chance(0.5) else [g.pick(1, 3)] * axes)
    strides = np.array([g.pick(1, 1, 1, 2, 3) for _ in range(axes)] if g.chance(0.5) else [1] * axes)
    dilations = np.array([g.pick(1, 1, 1, 2) if dilated else 1 for _ in range(axes)])
    pads = np.array([[g.between(0, k - 1) for k in kernel] for _ in range(2)] if g.chance(0.5) else [kernel // 2] * 2)
    attributes = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads.ravel()}
    reach = (kernel - 1) * dilations + 1 - pads.sum(0)
    return {name: value.tolist() for name, value in attributes.items()}, reach[:, None], strides[:, None]


@move(22, [FLOAT])
def convolution(g, x):
    attributes, reach, strides = _window(g, x)
    need(is_fixed(x.shape[1]))
    channels, kernel = int(x.shape[1, 0]), attributes["kernel_shape"]
    groups = g.pick(1, 1, 1, channels, divisor(g, x.shape[1]))
    each = g.pick(1, 1, 2, 3) if groups > 4 else g.pick(1, 3, 8, 16, 17, 32, 40, channels // groups)
    depth = channels // groups * np.prod(kernel)
    if g.chance(0.25):
        extra = [g.between(0, stride - 1) for stride in attributes["strides"]]
        sizes = (x.shape[2:] - 1) * strides + reach + np.array(extra)[:, None]
        operator, weights, attributes["output_padding"] = "ConvTranspose", shape_of(channels, each, *kernel), extra
    else:
        sizes = (x.shape[2:] - reach) // strides + 1
        operator, weights = "Conv", shape_of(groups * each, channels // groups, *kernel)
    shape = shape_of(x.shape[0], groups * each, *sizes)
    need((sizes > 0) & (shape.prod(0) * depth < 2e7))
    w, bias = g.operand(weights, FLOAT, depth**-0.5), [g.operand(shape[1:2], FLOAT)] * g.pick(0, 1, 1)
    return g.op(operator, x, w, *bias, shape=shape, scale=x.scale * w.scale * depth**0.5, group=groups, **attributes)


@move(2, [FLOAT])
def wide_convolution(g, x):
    """Of stride 1, with enough constant filters for Winograd's method."""
    need(x.rank in (3, 4) and is_fixed(x.shape[1]) and (x.shape[1:] > 0))
    kernel = np.array([g.pick(3, 3, 3, 2, 5, 7 if x.rank == 3 else 1) for _ in x.shape[2:]])
    dilations = np.array([g.pick(1, 1, 1, 2, 3) for _ in kernel])
    spans, depth = (kernel - 1) * dilations, x.shape[1, 0] * kernel.prod()
    before, after = g.pick((spans // 2, spans - spans // 2), (spans, 0 * spans), (0 * spans, 0 * spans))
    shape = shape_of(x.shape[0], g.pick(16, 35, 64, 100), *(x.shape[2:] + (before + after - spans)[:, None]))
    need((shape[2:] > 0) & (shape.prod(0) * depth < 1e8))
    w = g.constant(g.random.standard_normal((shape[1, 0], x.shape[1, 0], *kernel)) * depth**-0.5, FLOAT)
    return g.op("Conv", x, w, shape=shape, dilations=dilations.tolist(), pads=[*before.tolist(), *after.tolist()])


@move(4, [FLOAT])
def residual_block(g, x):
    """Many channels and small windows, as in image networks."""
    need(x.rank == 4 and is_fixed(x.shape[1]) and (x.shape[1:] > 0))
    y, width = x, g.pick(16, 32, 64, 96)
    for channels, side in (width, g.pick(1, 3)), (width, 3), (x.shape[1], g.pick(1, 3)):
        shape, scale = shape_of(x.shape[0], channels, *x.shape[2:]), float(y.shape[1, 0] * side**2) ** -0.5
        w = g.operand(shape_of(channels, y.shape[1], side, side), FLOAT, scale)
        y = g.op("Conv", y, w, shape=shape, scale=y.scale * w.scale / scale, pads=[side // 2] * 4)
        y = g.tamed(g.op("Relu", y))
    return g.op("Add", x, y)


@move(3, [FLOAT])
def same_padding(g, x):
    attributes, _, strides = _window(g, x, dilated=False)
    del attributes["pads"]
    need(is_fixed(x.shape[1]) and (np.array(attributes["kernel_shape"]) >= strides[:, 0]))
    attributes["auto_pad"], sizes = g.pick("SAME_UPPER", "SAME_LOWER"), -(-x.shape[2:] // strides)
    if g.chance(0.4):
        return g.op(g.pick("MaxPool", "AveragePool"), x, shape=shape_of(*x.shape[:2], *sizes), **attributes)
    w = g.operand(shape_of(g.pick(2, 16, 20), x.shape[1], *attributes["kernel_shape"]), FLOAT, 0.2)
    scale = x.scale * w.scale * w.shape[1:, 0].prod() ** 0.5
    return g.op("Conv", x, w, shape=shape_of(x.shape[0], w.shape[0], *sizes), scale=scale, **attributes)


@move(3, [FLOAT])
def integer_convolution(g, x):
    attributes, reach, strides = _window(g, x)
    sizes = (x.shape[2:] - reach) // strides + 1
    need(is_fixed(x.shape[1]) and (sizes > 0))
    (a, zero), groups = _quantized(g, x), g.pick(1, 1, divisor(g, x.shape[1]))
    w = g.operand(shape_of(groups * g.pick(1, 5, 16), x.shape[1] // groups, *attributes["kernel_shape"]), UINT8)
    shape = shape_of(x.shape[0], w.shape[0], *sizes)
    sums = g.op("ConvInteger", a, w, zero, shape=shape, dtype=INT32, group=groups, **attributes)
    return g.op("Cast", sums, dtype=FLOAT, scale=100 * w.shape[1:, 0].prod(), to=1)


@move(7, [FLOAT])
def pool(g, x):
    attributes, reach, strides = _window(g, x, dilated=False)
    if g.chance(0.25):
        shape = shape_of(*x.shape[:2], *[1] * (x.rank - 2))
        return g.op(g.pick("GlobalAveragePool", "GlobalMaxPool"), x, shape=shape)
    sizes = (x.shape[2:] - reach) // strides + 1
    need(sizes > 0)
    shape = shape_of(*x.shape[:2], *sizes)
    if g.chance(0.5):
        return g.view("MaxPool", x, shape=shape, **attributes)
    return g.op("AveragePool", x, shape=shape, count_include_pad=g.pick(0, 1), **attributes)
