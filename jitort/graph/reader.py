"""Reads an ONNX model, or says what is wrong with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jitort.graph.builder import Builder
from jitort.graph.file.parsing import parse_model
from jitort.graph.file.tensors import TensorReader
from jitort.graph.model import Model
from jitort.graph.sequences import replace_sequence_readers
from jitort.graph.standard import ModelProto
from jitort.graph.value_types import text
from jitort.ir.compiled.signature import Signature
from jitort.ir.model_files import ModelFiles

_UNSET_VERSION = 2**63 - 1  # as onnxruntime reports it


def read_model(
    source: str | bytes | ModelFiles,
    supported: Callable[[str, int], bool],
    *,
    data_folder: str | None = None,
    replacements: Mapping[str, np.ndarray] = {},
) -> Model:
    """Reads the model at a path or in bytes. Its external data lies in `data_folder`, or else beside it.

    `supported(operator, opset)` says whether the compiler has an operator. The others give way to their function
    bodies, or are listed in one error. `replacements` stand in for the main graph's initializers of the same names.
    """
    proto, data = parse_model(source if isinstance(source, ModelFiles) else ModelFiles(source, data_folder))
    builder = Builder(proto, supported, TensorReader(data))
    graph = builder.add_main_graph(replacements)
    signature = Signature(
        inputs=tuple(info for info in graph.inputs if info.name not in builder.weights),
        overridable=tuple(info for info in graph.inputs if info.name in builder.weights),
        outputs=graph.outputs,
        metadata=_metadata(proto),
    )
    overridable = {info.name for info in signature.overridable}
    constants = {name: weight for name, weight in builder.weights.items() if name not in overridable}
    graphs = replace_sequence_readers(dict(sorted(builder.graphs.items())), constants, builder.type_of)
    return Model(graphs, builder.weights, signature)


def _metadata(proto: ModelProto) -> dict[str, Any]:
    return {
        "producer_name": text(proto.producer_name),
        "graph_name": text(proto.graph.name),
        "graph_description": text(proto.graph.doc_string),
        "domain": text(proto.domain),
        "description": text(proto.doc_string),
        "version": proto.model_version if proto.HasField("model_version") else _UNSET_VERSION,
        "custom_metadata_map": {text(entry.key): text(entry.value) for entry in proto.metadata_props},
    }
