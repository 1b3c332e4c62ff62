"""The microbenchmarks: models of one operator or a few, in ONNX's text syntax, from `x` to `y`."""

import math
from dataclasses import dataclass, field

import numpy as np
import onnx
from cases import Feeds, noise

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    group: str
    nodes: list[str]
    inputs: dict[str, Shape]
    weights: dict[str, Shape] = field(default_factory=dict)
    depth: float = 0  # multiply-adds for each element of the output, by the direct method

    def feeds(self) -> Feeds:
        return {name: noise(*shape, seed=seed) for seed, (name, shape) in enumerate(self.inputs.items())}

    def model(self) -> onnx.ModelProto:
        model = self._without_weights()
        del model.graph.input[len(self.inputs) :]
        for seed, (name, shape) in enumerate(self.weights.items(), len(self.inputs)):
            model.graph.initializer.append(onnx.numpy_helper.from_array(noise(*shape, scale=0.1, seed=seed), name))
        return model

    def flops(self) -> float:
        return 2 * self.depth * math.prod(self._output_shape())

    def bytes(self) -> int:
        """Of the inputs, the weights and the output, each of which must be touched once."""
        shapes = [*self.inputs.values(), *self.weights.values(), self._output_shape()]
        return np.float32().itemsize * sum(map(math.prod, shapes))

    def _output_shape(self) -> Shape:
        return tuple(axis.dim_value for axis in self._without_weights().graph.output[0].type.tensor_type.shape.dim)

    def _without_weights(self) -> onnx.ModelProto:
        """The weights are inputs here, so that the output's shape is inferred without making them."""
        inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in (self.inputs | self.weights).items())
        body = "\n".join(self.nodes)
        text = f'<ir_version: 10, opset_import: ["": 20]> workload ({inputs}) => (float[] y) {{ {body} }}'
        return onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text), strict_mode=True)


def matmul(rows: int, depth: int, columns: int) -> Workload:
    return Workload("matmul", ["y = MatMul(x, w)"], {"x": (rows, depth)}, {"w": (depth, columns)}, depth)


def conv(x: Shape, channels: int, window: int, stride: int = 1, dilation: int = 1, groups: int = 1) -> Workload:
    """Padded to keep the size, with a bias and a ReLU."""
    rank = len(x) - 2
    kernel = (channels, x[1] // groups, *[window] * rank)
    pads = [dilation * (window // 2)] * 2 * rank
    attributes = f"strides={[stride] * rank}, dilations={[dilation] * rank}, pads={pads}, group={groups}"
    nodes = [f"c = Conv<{attributes}>(x, w, b)", "y = Relu(c)"]
    return Workload("conv", nodes, {"x": x}, {"w": kernel, "b": (channels,)}, math.prod(kernel[1:]))


def conv_transposed(x: Shape, channels: int, window: int, stride: int) -> Workload:
    rank = len(x) - 2
    node = f"y = ConvTranspose<strides={[stride] * rank}, pads={[(window - stride) // 2] * 2 * rank}>(x, w)"
    kernel = (x[1], channels, *[window] * rank)
    return Workload("conv", [node], {"x": x}, {"w": kernel}, x[1] * (window / stride) ** rank)


def attention(batch: int, heads: int, queries: int, keys: int, width: int, masked: bool = False) -> Workload:
    """Spelled out in plain operators, as exporters write it."""
    nodes = [
        f"scale = Constant<value = float {{{width**-0.5}}}>()",
        "turned = Transpose<perm=[0, 1, 3, 2]>(k)",
        "products = MatMul(x, turned)",
        "scores = Mul(products, scale)",
        *(["masked = Add(scores, mask)", "shares = Softmax(masked)"] if masked else ["shares = Softmax(scores)"]),
        "y = MatMul(shares, v)",
    ]
    inputs: dict[str, Shape] = {"x": (batch, heads, queries, width)}
    inputs["k"] = inputs["v"] = (batch, heads, keys, width)
    if masked:
        inputs["mask"] = (batch, 1, 1, keys)
    return Workload("attention", nodes, inputs, depth=2 * keys)


def norm(nodes: list[str], x: Shape, channels: int) -> Workload:
    return Workload("norm", nodes, {"x": x}, {"gain": (channels,), "bias": (channels,)})


def elementwise(*nodes: str, inputs: str = "x") -> Workload:
    return Workload("elementwise", list(nodes), dict.fromkeys(inputs.split(), (2048, 1024)))


_SPELLED_OUT_NORM = [
    "axes = Constant<value = int64[1] {-1}>()",
    "two = Constant<value = float {2}>()",
    "epsilon = Constant<value = float {0.00001}>()",
    "mean = ReduceMean(x, axes)",
    "centred = Sub(x, mean)",
    "squares = Pow(centred, two)",
    "variance = ReduceMean(squares, axes)",
    "padded = Add(variance, epsilon)",
    "deviation = Sqrt(padded)",
    "unit = Div(centred, deviation)",
    "scaled = Mul(unit, gain)",
    "y = Add(scaled, bias)",
]

WORKLOADS = {
    "matmul_large": matmul(1024, 1024, 1024),
    "matmul_deep": matmul(512, 3072, 768),
    "matmul_ragged": matmul(197, 771, 1001),
    "matmul_narrow": matmul(8192, 256, 24),
    "matmul_few_rows": matmul(16, 384, 1536),
    "matrix_vector": matmul(1, 2048, 8192),
    "conv_3x3": conv((1, 128, 56, 56), 128, 3),
    "conv_1x1": conv((1, 256, 56, 56), 128, 1),
    "conv_strided": conv((1, 128, 56, 56), 128, 3, stride=2),
    "conv_few_channels": conv((1, 3, 224, 224), 64, 7, stride=2),
    "conv_grouped": conv((1, 256, 28, 28), 256, 3, groups=32),
    "conv_depthwise": conv((1, 192, 56, 56), 192, 5, groups=192),
    "conv_tiny_images": conv((512, 64, 4, 4), 64, 3),
    "conv_1d_dilated": conv((1, 64, 8192), 64, 7, dilation=3),
    "conv_3d": conv((1, 32, 16, 28, 28), 32, 3),
    "conv_transposed_1d": conv_transposed((1, 128, 1024), 64, 16, stride=8),
    "conv_transposed_2d": conv_transposed((1, 64, 56, 56), 64, 4, stride=2),
    "attention_long": attention(1, 6, 1500, 1500, 64),
    "attention_masked": attention(4, 12, 128, 128, 32, masked=True),
    "attention_one_query": attention(1, 12, 1, 2048, 64),
    "softmax_long_rows": Workload("softmax", ["y = Softmax(x)"], {"x": (64, 32000)}),
    "softmax_short_rows": Workload("softmax", ["y = Softmax(x)"], {"x": (10000, 197)}),
    "layer_norm": norm(["y = LayerNormalization(x, gain, bias)"], (2048, 768), 768),
    "layer_norm_spelled_out": norm(_SPELLED_OUT_NORM, (2048, 768), 768),
    "instance_norm": norm(["y = InstanceNormalization(x, gain, bias)"], (1, 64, 160, 160), 64),
    "gelu": elementwise("y = Gelu(x)"),
    "gated_silu": elementwise("gate = Sigmoid(x)", "silu = Mul(x, gate)", "y = Mul(silu, z)", inputs="x z"),
    "arithmetic_chain": elementwise("a = Mul(x, z)", "b = Add(a, x)", "c = Relu(b)", "y = Sub(c, z)", inputs="x z"),
    "tiny_model": Workload("call", ["y = Relu(x)"], {"x": (1, 4)}),
}
