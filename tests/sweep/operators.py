"""For each operator, a function from a `Draw` to one node. A node that onnxruntime refuses is dropped later."""

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from .draw import ANY, FLOATS, INTEGERS, NUMBERS

MAKERS = {}
LARGEST = 2**63 - 1


def makes(operators):
    def register(function):
        MAKERS.update(dict.fromkeys(operators.split(), function))
        return function

    return register


def i64(values):
    return np.array(values, np.int64)


@makes("Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor HardSwish IsNaN Log Mish Reciprocal Round")
@makes("Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh")
def real_function(d):
    return d.node(d.tensor())


@makes("Abs BitwiseNot Neg NonZero Relu Sign")
def function(d):
    return d.node(d.tensor(NUMBERS, d.shape(1)))


@makes("Celu Elu HardSigmoid LeakyRelu Selu ThresholdedRelu")
def activation(d):
    return d.node(d.tensor(), alpha=d.of(None, 0.5, 2.0, -1.5))


@makes("Gelu")
def gelu(d):
    return d.node(d.tensor(), approximate=d.of("none", "tanh"))


@makes("IsInf")
def is_inf(d):
    return d.node(d.tensor(), detect_negative=d.flag(), detect_positive=d.flag())


@makes("Shrink")
def shrink(d):
    return d.node(d.tensor(NUMBERS, edges=False), bias=d.of(0.0, 1.0), lambd=d.of(0.5, 2.0))


@makes("Add Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul PRelu Sub Sum")
def binary(d):
    x = d.tensor(NUMBERS)
    return d.node(x, d.tensor(x.dtype, d.narrowed(x.shape)))


@makes("BitwiseAnd BitwiseOr BitwiseXor BitShift")
def bits(d):
    x, direction = d.tensor(INTEGERS), d.of("LEFT", "RIGHT") if d.operator == "BitShift" else None
    return d.node(x, d.tensor(x.dtype, d.narrowed(x.shape)), direction=direction)


@makes("Div Mod")
def division(d):
    x = d.tensor(NUMBERS)
    y = d.tensor(x.dtype, d.narrowed(x.shape))
    if x.dtype.kind != "f":  # These divisors can kill onnxruntime's process.
        y[(y == 0) | (y == -1)] = 3
    return d.node(x, y, fmod=None if d.operator == "Div" else int(x.dtype.kind == "f" or d.flag()))


@makes("Pow")
def power(d):
    x = d.tensor() if d.random() < 0.7 else d.tensor(("int32", "int64"), edges=False)
    return d.node(x, d.tensor((*FLOATS, "int32", "int64"), d.narrowed(x.shape), edges=x.dtype.kind == "f"))


@makes("Clip")
def clip(d):
    x = d.tensor(NUMBERS)
    return d.node(x, *[d.of(None, d.tensor(x.dtype, [])) for _ in range(2)])


@makes("Where")
def where(d):
    x = d.tensor(ANY)
    return d.node(d.tensor("bool", d.narrowed(x.shape)), x, d.tensor(x.dtype, d.narrowed(x.shape)))


@makes("Cast")
def cast(d):
    return d.node(d.tensor(ANY), to=np_dtype_to_tensor_dtype(np.dtype(d.choice(ANY))))


@makes("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")
@makes("ReduceSumSquare")
def reduction(d):
    x = d.tensor((*FLOATS, "int32", "int64"))
    return d.node(x, i64(d.axes(x.ndim)), keepdims=d.flag(), noop_with_empty_axes=d.flag())


@makes("ArgMax ArgMin")
def position(d):
    x = d.tensor(NUMBERS, d.shape(1))
    return d.node(x, axis=d.axis(x.ndim), keepdims=d.flag(), select_last_index=d.flag())


@makes("Hardmax LogSoftmax LpNormalization Softmax")
def along_an_axis(d):
    x = d.tensor(FLOATS, d.shape(1))
    return d.node(x, axis=d.axis(x.ndim), p=d.of(1, 2) if d.operator == "LpNormalization" else None)


@makes("CumSum")
def cum_sum(d):
    x = d.tensor(NUMBERS, d.shape(1))
    return d.node(x, i64(d.axis(x.ndim)), exclusive=d.flag(), reverse=d.flag())


@makes("TopK")
def top_k(d):
    x = d.tensor(NUMBERS, d.of(d.shape(1), [2, d.randint(30, 200)]))
    axis = d.axis(x.ndim)
    k = d.randint(0, d.of(x.shape[axis], min(x.shape[axis], 3)))
    return d.node(x, i64([k]), axis=axis, largest=d.flag(), outputs=2)


@makes("Unique")
def unique(d):
    x = d.tensor(NUMBERS, d.shape(1), edges=False)
    return d.node(x, axis=d.of(None, d.axis(x.ndim)), sorted=d.flag(), outputs=4)


@makes("Range")
def range_(d):
    dtype = d.of("float32", "float32", "float64", "int16", "int32", "int64")
    unit = d.of(0.1, 0.3, 0.01, 1 / 3) if "float" in dtype else 1
    start, delta = d.randint(-20, 20), d.of(-3, -1, 1, 2, 7)
    return d.node(*[np.array(n * unit, dtype) for n in (start, start + delta * d.randint(-1, 30), delta)])


@makes("Slice")
def slice_(d):
    x = d.tensor(ANY, d.shape(1))
    axes = d.axes(x.ndim, 1)
    bounds = *range(-6, 7), LARGEST, -LARGEST - 1, 2**31 - 1, -(2**31), 2**40
    starts, ends = (i64(d.choices(bounds, k=len(axes))) for _ in range(2))
    return d.node(x, starts, ends, i64(axes), i64(d.choices((1, 2, -1, -1, -3, 2**40), k=len(axes))))


@makes("Concat")
def concat(d):
    shape, dtype = d.shape(1), d.choice(ANY)
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.randint(1, 3)):
        own = list(shape) if d.random() < 0.8 else d.ints(len(shape), 0, 1)
        own[axis] = d.randint(0, 3)
        parts.append(d.tensor(dtype, own))
    return d.node(*parts, axis=axis)


@makes("Split")
def split(d):
    x, count = d.tensor(ANY, d.shape(1)), d.randint(1, 3)
    return d.node(x, axis=d.axis(x.ndim), num_outputs=count, outputs=count)


@makes("Pad")
def pad(d):
    x = d.tensor(ANY, d.shape(1))
    axes = d.axes(x.ndim, 1)
    pads, mode = i64(d.ints(2 * len(axes), d.of(0, -1), d.of(2, 6))), d.of("constant", "reflect", "edge", "wrap")
    return d.node(x, pads, d.of(None, d.tensor(x.dtype, [])), i64(axes), mode=mode)


@makes("Expand Tile")
def repeat(d):
    x = d.tensor(ANY)
    return d.node(x, i64(d.ints(x.ndim, 0, 3)))


@makes("Trilu")
def trilu(d):
    return d.node(d.tensor(ANY, d.shape(2)), i64(d.of(0, 1, -2, 40, -(2**40))), upper=d.flag())


@makes("Gather")
def gather(d):
    x = d.tensor(ANY, d.shape(1))
    axis = d.axis(x.ndim)
    return d.node(x, d.indices(d.shape(0, 2), x.shape[axis], d.of(np.int32, np.int64)), axis=axis)


@makes("GatherElements ScatterElements")
def by_element(d):
    x = d.tensor(NUMBERS, d.shape(1))
    axis = d.axis(x.ndim)
    places = d.indices([d.randint(min(n, 1), n) for n in x.shape], x.shape[axis])
    if d.operator == "GatherElements":
        return d.node(x, places, axis=axis)
    return d.node(x, places, d.tensor(x.dtype, places.shape), axis=axis, reduction=d.of("add", "mul", "max", "min"))


@makes("GatherND ScatterND")
def by_tuple(d):
    x, batch = d.tensor(NUMBERS, d.shape(1)), d.shape(0, 1)
    places = np.stack([d.indices(batch, n) for n in x.shape[: d.randint(1, x.ndim)]], -1)
    if d.operator == "GatherND":
        return d.node(x, places)
    updates = d.tensor(x.dtype, [*batch, *x.shape[places.shape[-1] :]])
    return d.node(x, places, updates, reduction=d.of("add", "mul", "max", "min"))


@makes("OneHot")
def one_hot(d):
    x = d.tensor(("int64", "float32"), d.shape(1), edges=False)
    return d.node(x, np.array(d.randint(1, 5), x.dtype), d.tensor(x.dtype, [2]), axis=d.axis(x.ndim + 1))


@makes("Compress")
def compress(d):
    x = d.tensor(ANY, d.shape(1))
    return d.node(x, d.tensor("bool", [d.randint(0, 5)]), axis=d.of(None, d.axis(x.ndim)))


@makes("MatMul")
def matmul(d):
    a = d.tensor((*FLOATS, "int32", "int64"), d.shape(1))
    return d.node(a, d.tensor(a.dtype, [a.shape[-1], *d.shape(0, 1)]))


@makes("Gemm")
def gemm(d):
    (m, n, k), ta, tb = d.shape(3, 3), d.flag(), d.flag()
    a = d.tensor(FLOATS, [k, m] if ta else [m, k])
    b, c = d.tensor(a.dtype, [n, k] if tb else [k, n]), d.tensor(a.dtype, d.narrowed([m, n]))
    return d.node(a, b, d.of(None, c), transA=ta, transB=tb, alpha=d.of(1.0, -0.5), beta=d.of(1.0, 0.0, 2.0))


@makes("QuantizeLinear DequantizeLinear")
def quantize(d):
    codes, shape = d.of("int8", "uint8", "int16", "uint16"), d.shape(1)
    axis = d.axis(len(shape))
    each = d.of([], [shape[axis]])
    x, scale = d.tensor("float32" if d.operator[0] == "Q" else codes, shape), d.tensor("float32", each, edges=False)
    return d.node(x, abs(scale) + np.float32(0.125), d.tensor(codes, each), axis=axis)


@makes("DynamicQuantizeLinear")
def dynamic_quantize(d):
    return d.node(d.tensor("float32", edges=False), outputs=3)


@makes("LayerNormalization")
def layer_normalization(d):
    x = d.tensor(FLOATS, d.shape(1))
    axis = d.axis(x.ndim)
    return d.node(x, *[d.tensor(x.dtype, x.shape[axis:], edges=False) for _ in range(2)], axis=axis)


def window(d, rank):
    auto_pad, kernel = d.of(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER"), d.ints(rank, 1, 4)
    pads = None if auto_pad else [d.randint(0, taps - 1) for taps in kernel * 2]
    dilations = d.of(None, d.ints(rank, 1, 2))
    return dict(kernel_shape=kernel, strides=d.ints(rank, 1, 3), dilations=dilations, auto_pad=auto_pad, pads=pads)


@makes("AveragePool LpPool MaxPool")
def pool(d):
    rank, is_max = d.of(1, 2, 2, 3), d.operator == "MaxPool"
    x = d.tensor((*FLOATS, "uint8", "int8"), [d.of(1, 2), d.of(1, 3), *d.ints(rank, 1, 8)], edges=False)
    own = {"AveragePool": {"count_include_pad": d.flag()}, "LpPool": {"p": d.randint(1, 3)}}
    own = own.get(d.operator, {"storage_order": d.flag()})
    return d.node(x, ceil_mode=d.flag(), outputs=1 + is_max * d.flag(), **window(d, rank), **own)


@makes("Conv ConvTranspose")
def convolution(d):
    rank, group, channels, filters = d.of(1, 2, 2), d.of(1, 2, 3, 9), d.of(1, 1, 2, 5), d.of(1, 1, 2, 5)
    how, x = window(d, rank), d.tensor(FLOATS, [d.of(1, 2), group * channels, *d.ints(rank, 1, 7)], edges=False)
    pair = [group * filters, channels] if d.operator == "Conv" else [group * channels, filters]
    if d.operator == "ConvTranspose":
        how["output_padding"] = d.of(None, [d.randrange(stride) for stride in how["strides"]])
        if d.random() < 0.2:
            how["output_shape"] = [n * stride + d.randint(-1, 1) for n, stride in zip(x.shape[2:], how["strides"])]
    w, b = (d.tensor(x.dtype, shape, edges=False) for shape in (pair + how["kernel_shape"], [group * filters]))
    return d.node(x, w, d.of(None, b), group=group, **how)


@makes("Resize")
def resize(d):
    x, mode = d.tensor(("float32", "uint8"), [1, 2, *d.ints(2, 1, 12)], edges=False), d.of("nearest", "linear", "cubic")
    if x.dtype == np.uint8:
        x *= 36
    transform = d.of("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners")
    how = dict(mode=mode, coordinate_transformation_mode=transform, axes=[2, 3])
    if mode == "nearest":
        how["nearest_mode"] = d.of("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    else:
        how.update(antialias=d.flag(), exclude_outside=d.flag() if mode == "cubic" else 0)
    if d.flag():
        return d.node(x, None, np.float32(d.choices((0.3, 0.5, 0.7, 1 / 3, 1, 1.1, 5 / 3, 2, 2.3), k=2)), **how)
    policy = d.of("stretch", "not_larger", "not_smaller")
    return d.node(x, None, None, i64(d.ints(2, 1, 14)), keep_aspect_ratio_policy=policy, **how)


@makes("GridSample")
def grid_sample(d):
    x, grid = (d.tensor("float32", shape, edges=False) for shape in ([1, 2, *d.ints(2, 1, 5)], [1, 3, 4, 2]))
    mode, padding = d.of("linear", "nearest", "cubic"), d.of("zeros", "border", "reflection")
    return d.node(x, grid / 2, mode=mode, padding_mode=padding, align_corners=d.flag())


@makes("RoiAlign MaxRoiPool")
def regions(d):
    x, count = d.tensor("float32", [2, d.of(1, 3, 17), *d.ints(2, 1, 8)], edges=False), d.of(0, 1, 3, 3)
    boxes, items = d.tensor("float32", [count, 4], edges=False) * 2 + 4, i64(d.ints(count, 0, 1))
    scale, (height, width) = d.of(1.0, 0.5), d.ints(2, 1, 3)
    if d.operator == "MaxRoiPool":
        return d.node(x, np.float32(np.c_[items, boxes]), pooled_shape=[height, width], spatial_scale=scale)
    how = dict(mode=d.of("avg", "max"), coordinate_transformation_mode=d.of("half_pixel", "output_half_pixel"))
    how.update(output_height=height, output_width=width, sampling_ratio=d.randint(0, 2), spatial_scale=scale)
    return d.node(x, boxes, items, **how)


@makes("NonMaxSuppression")
def suppression(d):
    batch, classes, count = d.of(1, 2), d.of(1, 3), d.of(0, 1, 7, 40)
    boxes, scores = (d.tensor("float32", s, edges=False) for s in ([batch, count, 4], [batch, classes, count]))
    limits = i64([d.of(0, 2, 50, LARGEST)]), np.float32([d.of(0, 0.3, 1)]), d.of(None, np.float32([0.5]))
    return d.node(boxes, scores, *limits, center_point_box=d.flag())


@makes("Col2Im")
def col2im(d):
    rank = d.randint(1, 3)
    image, block, strides, dilations = (i64(d.ints(rank, *span)) for span in ((5, 7), (1, 3), (1, 3), (1, 2)))
    pads = d.ints(2 * rank, 0, 2)
    blocks = (image + pads[:rank] + pads[rank:] - dilations * (block - 1) - 1) // strides + 1
    x = d.tensor("float32", [d.of(1, 2), d.of(1, 2) * block.prod(), blocks.prod()])
    return d.node(x, image, block, strides=strides.tolist(), dilations=dilations.tolist(), pads=pads)


@makes("DFT")
def dft(d):
    x = d.tensor(("float32", "float64"), [d.of(1, 2), d.randint(1, 20), d.of(1, 6, 16), d.of(1, 2)], edges=False)
    length = d.of(None, i64(d.randint(1, 24)))
    return d.node(x, length, i64(d.of(1, 2, -2, -3)), inverse=d.flag(), onesided=d.flag())


@makes("STFT")
def stft(d):
    x, length = d.tensor("float32", [d.of(1, 2), d.randint(16, 40), d.of(1, 1, 2)], edges=False), d.randint(1, 16)
    weights = d.of(None, d.tensor("float32", [length], edges=False))
    return d.node(x, i64(d.randint(1, 9)), weights, i64(length), onesided=d.flag())


@makes("StringSplit")
def string_split(d):
    texts = ["".join(d.choices("ab,,   \t\n\u00a0", k=d.randint(0, 7))) for _ in range(d.randint(0, 6))]
    how = dict(delimiter=d.of(None, "", ",", " ", ",,"), maxsplit=d.of(None, None, 0, 1, 2, -1))
    return d.node(np.array(texts, object), outputs=2, **how)


@makes("BatchNormalization InstanceNormalization")
def channel_normalization(d):
    x = d.tensor(FLOATS, d.shape(3, 4), edges=False)
    count = 4 if d.operator == "BatchNormalization" else 2
    return d.node(x, *[abs(d.tensor(x.dtype, x.shape[1:2], edges=False)) for _ in range(count)], epsilon=0.1)


@makes("LRN")
def lrn(d):
    return d.node(d.tensor(FLOATS, d.shape(4, 4), edges=False), size=d.of(1, 3, 5), alpha=0.5, beta=d.of(0.75, 0.5))


@makes("Det GlobalAveragePool GlobalLpPool GlobalMaxPool")
def whole_image(d):
    return d.node(d.tensor(FLOATS, [*d.shape(2, 2), *[d.randint(1, 4)] * 2], edges=False))


@makes("DepthToSpace SpaceToDepth")
def blocks(d):
    size, mode = d.randint(1, 3), d.of("DCR", "CRD") if d.operator == "DepthToSpace" else None
    return d.node(d.tensor(NUMBERS, [d.randint(0, 2), size * size, size, 2 * size]), blocksize=size, mode=mode)


@makes("Reshape")
def reshape(d):
    x = d.tensor(ANY)
    return d.node(x, i64(d.choices((-1, 0, 1, x.size, *x.shape), k=d.randint(0, 3))), allowzero=d.flag())


@makes("Squeeze Unsqueeze")
def squeeze(d):
    x = d.tensor(ANY, d.ints(d.randint(0, 3), 0, 2))
    return d.node(x, i64(d.axes(x.ndim + (d.operator == "Unsqueeze"))))


@makes("Shape")
def shape_of(d):
    return d.node(d.tensor(ANY), start=d.randint(-5, 5), end=d.of(None, d.randint(-5, 5)))


@makes("EyeLike")
def eye_like(d):
    return d.node(d.tensor(NUMBERS, d.shape(2, 2)), k=d.randint(-6, 6))


@makes("ReverseSequence")
def reverse_sequence(d):
    x, batch = d.tensor(ANY, d.shape(2)), d.flag()
    return d.node(x, i64(d.ints(x.shape[batch], 0, x.shape[1 - batch])), batch_axis=batch, time_axis=1 - batch)


@makes("Einsum")
def einsum(d):
    equation = d.of("ij,jk->ik", "ij,kj", "ii->i", "ii", "ijk->kj", "bij,bjk->bki", "i,j", "ij,j,j->i")
    extents, dtype = dict(zip("bijk", d.shape(4, 4))), d.of("float32", "float64", "int32", "int64")
    terms = equation.partition("->")[0].split(",")
    return d.node(*[d.tensor(dtype, [extents[n] for n in term], edges=False) for term in terms], equation=equation)


@makes("MatMulInteger")
def integer_product(d):
    m, n, k = d.shape(3, 3)
    a, b = (d.tensor(("uint8", "int8"), shape) for shape in ([m, k], [k, n]))
    return d.node(a, b, d.of(None, d.tensor(a.dtype, [])), d.of(None, d.tensor(b.dtype, d.of([], [n]))))


@makes("ConvInteger")
def integer_convolution(d):
    how, group = window(d, 2), d.of(1, 3)
    x, w = d.tensor("uint8", [1, 3, *d.ints(2, 3, 7)]), d.tensor("uint8", [3, 3 // group, *how["kernel_shape"]])
    return d.node(x, w, d.tensor("uint8", []), d.tensor("uint8", []), group=group, **how)


@makes("GRU LSTM RNN")
def recurrent(d):
    (steps, batch, width, hidden), direction = d.ints(4, 1, 4), d.of("forward", "reverse", "bidirectional")
    ways, rows = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[d.operator] * hidden
    shapes = [steps, batch, width], [ways, rows, width], [ways, rows, hidden], [ways, 2 * rows], [ways, batch, hidden]
    x, w, r, b, h = (d.tensor("float32", shape, edges=False) / 4 for shape in shapes)
    optional = [d.of(None, each) for each in (b, np.int32(d.ints(batch, 0, steps)), h)]
    own = {"GRU": {"linear_before_reset": d.flag()}, "LSTM": {"input_forget": d.flag()}}.get(d.operator, {})
    return d.node(x, w, r, *optional, hidden_size=hidden, direction=direction, clip=d.of(None, 0.5), outputs=2, **own)


@makes("BlackmanWindow HammingWindow HannWindow")
def taper(d):
    return d.node(i64(d.randint(0, 12)), periodic=d.flag())


@makes("MelWeightMatrix")
def mel(d):
    rate, edges = d.of(8000, 16000, 22050), (np.float32(d.of(0, 20, 125)), np.float32(d.of(3000, 3800, 4000)))
    return d.node(i64(d.randint(1, 20)), i64(d.of(16, 63, 400)), i64(rate), *edges)
