"""What may stand for a model in the tools: a file in any of ONNX's syntaxes, a ModelProto, or nested calls."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, TypeAlias

from jitort.ir.model_files import path_or_content

if TYPE_CHECKING:
    from onnx import ModelProto

ModelLike: TypeAlias = "str | bytes | os.PathLike[str] | ModelProto"


def model_source(model: ModelLike) -> str | bytes:
    """What a session can open, as often as need be."""
    from jitort.tools.models import calls, texts

    if isinstance(model, str) and not os.path.exists(model) and calls.is_call(model):
        return calls.model_of(model)
    if isinstance(model, str | os.PathLike):
        source = path_or_content(os.fsdecode(model))
    elif isinstance(model, bytes) or hasattr(model, "graph"):
        source = model if isinstance(model, bytes) else model.SerializeToString()
    else:
        raise TypeError(f"A model must be a path, bytes, a ModelProto or a call, and this is a {type(model).__name__}")
    return texts.model_in(source) or source


def label_of(model: ModelLike) -> str:
    """How reports refer to it."""
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    return "a model in bytes" if isinstance(model, bytes) else model.graph.name
