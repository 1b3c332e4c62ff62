"""What a session tells its callers about the model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from jitort.ir.errors import InvalidArgument
from jitort.ir.program import Dimension, Signature, ValueInfo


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
        return self._info.type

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


@dataclass(frozen=True)
class ModelMetadata:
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

    def size(info: ValueInfo, axis: int, declared: Dimension) -> Dimension:
        denotation = info.denotations[axis].lower() if info.denotations else ""
        named = by_name.get(declared) if isinstance(declared, str) else None
        sizes = {n for n in (declared, named, by_denotation.get(denotation)) if isinstance(n, int)}
        if len(sizes) > 1:
            raise InvalidArgument(f"Conflicting sizes for dimension {axis} of {info.name!r}: {sorted(sizes)}")
        return sizes.pop() if sizes else declared

    def fixed(infos: tuple[ValueInfo, ...]) -> tuple[ValueInfo, ...]:
        return tuple(
            replace(info, shape=tuple(size(info, *pair) for pair in enumerate(info.shape))) if info.shape else info
            for info in infos
        )

    return Signature(
        fixed(signature.inputs), fixed(signature.overridable), fixed(signature.outputs), signature.metadata
    )
