"""What a session tells its callers about the model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from jitort.ir.compiled.signature import Dimension, Signature, ValueInfo
from jitort.ir.errors import InvalidArgument


class NodeArg:
    """An input or output of a model."""

    def __init__(self, info: ValueInfo) -> None:
        self._info = info

    @property
    def name(self) -> str:
        return self._info.name

    @property
    def type(self) -> str:
        """Such as `tensor(float)` or `seq(tensor(int64))`."""
        return f"sparse_{self._info.type}" if self._info.is_sparse else self._info.type

    @property
    def shape(self) -> list[Dimension]:
        """A size, a name or None for each dimension. It is empty for a scalar, and if the rank is unknown."""
        return list(self._info.shape or ())

    @property
    def denotations(self) -> list[str]:
        """What each dimension means, such as `DATA_BATCH`, or an empty string."""
        return list(self._info.denotations) or [""] * len(self.shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def override_dimensions(
    signature: Signature, by_name: Mapping[str, int], by_denotation: Mapping[str, int]
) -> Signature:
    """Fix the sizes of free dimensions. The keys of `by_denotation` are in lower case."""
    inputs = tuple(_fixed(info, by_name, by_denotation) for info in signature.inputs)
    overridable = tuple(_fixed(info, by_name, by_denotation) for info in signature.overridable)
    implied = {  # An output's dimension follows the input's of the same name, however that was fixed.
        name: size
        for before, after in zip(signature.inputs, inputs)
        for name, size in zip(before.shape or (), after.shape or ())
        if isinstance(name, str) and isinstance(size, int)
    }
    outputs = tuple(_fixed(info, {**implied, **by_name}, by_denotation) for info in signature.outputs)
    return signature._replace(inputs=inputs, overridable=overridable, outputs=outputs)


def _fixed(info: ValueInfo, by_name: Mapping[str, int], by_denotation: Mapping[str, int]) -> ValueInfo:
    if not info.shape:
        return info
    shape: list[Dimension] = []
    for declared, denotation in zip(info.shape, NodeArg(info).denotations):
        named = by_name.get(declared) if isinstance(declared, str) else None
        sizes = {size for size in (declared, named, by_denotation.get(denotation.lower())) if isinstance(size, int)}
        if len(sizes) > 1:
            raise InvalidArgument(f"Conflicting sizes for dimension {len(shape)} of {info.name!r}: {sorted(sizes)}")
        shape.append(sizes.pop() if sizes else declared)
    return info._replace(shape=tuple(shape))
