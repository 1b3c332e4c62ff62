"""What each operator means, with one file for each family of operators. A file is imported when it is needed."""

import pkgutil
from collections.abc import Iterator
from functools import cache
from importlib import import_module

from jitort.lower import registry

# Where to look first, by domain. Anything else is found too, only later.
_USUAL = {
    "": "math.elementwise tensor.shapes tensor.casts math.products math.activations math.reductions tensor.gathers "
    "tensor.generators tensor.rearranging nn.softmax nn.convolution nn.normalization nn.pooling "
    "quantized.quantization quantized.products nn.resizing tensor.scatters nn.recurrent control.control_flow "
    "math.algebra math.random tensor.sorting nn.sampling nn.attention ml.text",
    "ai.onnx.ml": "ml.trees ml.linear ml.preprocessing ml.maps ml.encoders control.containers",
    "com.microsoft": "microsoft.fused microsoft.normalization microsoft.block_quantized microsoft.attention "
    "microsoft.group_query_attention ml.text",
}


def find(operator: str, version: int) -> registry.Lowering | None:
    """A file that has a version of an operator has all later ones too, or imports them."""
    if registry.find(operator, version) is None:
        for name in _files(_USUAL.get(operator.rpartition(".")[0], "").split()):
            import_module(name)
            if registry.find(operator, version):
                break
    return registry.find(operator, version)


def register_all() -> None:
    for name in _files([]):
        import_module(name)


def _files(first: list[str]) -> Iterator[str]:
    yield from (f"{__name__}.{name}" for name in first)
    yield from _all_files()


@cache
def _all_files() -> list[str]:
    return [module.name for module in pkgutil.walk_packages(__path__, f"{__name__}.")]
