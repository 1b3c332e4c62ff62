"""A model's inputs and outputs, as plain data."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

Dimension: TypeAlias = int | str | None  # fixed, named or unnamed


class ValueInfo(NamedTuple):
    """What is known of a value before it is there."""

    name: str
    type: str = ""  # such as `tensor(float)`; empty if unknown
    shape: tuple[Dimension, ...] | None = None
    denotations: tuple[str, ...] = ()  # of the dimensions
    elements: tuple[int | str, ...] | None = None  # of a small tensor of sizes, named like the dimensions
    is_sparse: bool = False  # for the caller; operators see it dense
    denotation: str = ""  # of the whole type, such as IMAGE
    inner_shape: tuple[Dimension, ...] | None = None  # of the tensors in a sequence or an optional


class Signature(NamedTuple):
    inputs: tuple[ValueInfo, ...]
    overridable: tuple[ValueInfo, ...]  # inputs that have an initializer as their default
    outputs: tuple[ValueInfo, ...]
    metadata: dict[str, Any]
