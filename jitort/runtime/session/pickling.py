"""A pickled session is its model and its options, as plain data. The receiver compiles for its own processor."""

from __future__ import annotations

import os
from dataclasses import fields
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from jitort.ir import dtypes
from jitort.ir.errors import Fail
from jitort.ir.model_files import DATA_FOLDER, MODEL, ModelFiles
from jitort.runtime.custom import ArrayOperator, CustomOperator, NativeOperator
from jitort.runtime.options import SessionOptions

_FORMAT = 1


class Unpacked(NamedTuple):
    source: str | bytes
    options: SessionOptions
    digests: dict[str | None, str]  # of the files that the session read, by location


def pack(files: ModelFiles, options: SessionOptions) -> dict[str, Any]:
    """External data is not included: only its folder and its digests are."""
    path = files.source if isinstance(files.source, str) else None
    model = files.source if path is None else _content(path)
    if not isinstance(model, bytes) or xxhash.xxh3_128_hexdigest(model) != files.digest(MODEL):
        raise Fail(f"The session cannot be pickled: {path} has changed or gone since it was loaded")
    return {
        "format": _FORMAT,
        "path": path,
        "model": model,
        "data_folder": files.data_folder,
        "data_digests": {location: files.digest(location) for location in files.contents if location is not MODEL},
        "options": _pack_options(options),
    }


def unpack(state: dict[str, Any]) -> Unpacked:
    """The source is the same file if the receiver has it, and else the bytes."""
    path, model = state.get("path"), state.get("model", b"")
    if "format" not in state:  # jitort 0.1.0 pickled the options' own classes, and knew no digests.
        options, digests = SessionOptions(), {}
        for field in fields(options):
            setattr(options, field.name, getattr(state["options"], field.name, getattr(options, field.name)))
        data_folder = None if path is None else os.path.dirname(path)
    elif state["format"] == _FORMAT:
        options, digests, data_folder = _unpack_options(state["options"]), state["data_digests"], state["data_folder"]
    else:
        raise Fail(f"The pickled session has the format {state['format']}, and needs a newer jitort than this one")
    if data_folder is not None:
        options.add_session_config_entry(DATA_FOLDER, data_folder)
    source = path if path is not None and _content(path) == model else model
    return Unpacked(source, options, {MODEL: xxhash.xxh3_128_hexdigest(model), **digests})


def _pack_options(options: SessionOptions) -> dict[str, Any]:
    values = {field.name: getattr(options, field.name) for field in fields(options) if field.init}
    del values["optimized_model_filepath"]  # It has been written already.
    return {
        "values": {name: int(value) if isinstance(value, IntEnum) else value for name, value in values.items()},
        "config": {key: value for key, value in options._config.items() if key != "ep.context_enable"},  # Likewise.
        "files": dict(options._files),
        "sizes_by_name": dict(options._sizes_by_name),
        "sizes_by_denotation": dict(options._sizes_by_denotation),
        "initializers": dict(options._initializers),
        "operators": [_pack_operator(each) for each in options._operators.values()],
    }


def _unpack_options(packed: dict[str, Any]) -> SessionOptions:
    options = SessionOptions()
    for name, value in packed["values"].items():
        setattr(options, name, type(getattr(options, name))(value))
    options._config |= packed["config"]
    options._sizes_by_name |= packed["sizes_by_name"]
    options._sizes_by_denotation |= packed["sizes_by_denotation"]
    options._files |= packed.get("files", {})
    options._initializers |= packed["initializers"]
    for each in packed["operators"]:
        if each["kind"] == "native":
            if each["operator"] not in options._operators:
                options.register_custom_ops_library(each["library"])
            continue
        domain, _, name = each["operator"].rpartition(".")
        outputs = [dtypes.BY_NAME[dtype].numpy for dtype in each["output_types"]]
        if each["kind"] == "array":
            options.register_array_operator(domain, name, each["function"], each["output_shapes"], outputs)
        else:
            inputs = [dtypes.BY_NAME[dtype].numpy for dtype in each["input_types"]]
            options.register_scalar_operator(domain, name, each["function"], inputs, outputs[0])
    return options


def _pack_operator(custom: CustomOperator) -> dict[str, Any]:
    if isinstance(custom, NativeOperator):
        return {"operator": custom.declaration.operator, "kind": "native", "library": custom.library}
    common = {"operator": custom.declaration.operator, "function": custom.function}
    if isinstance(custom, ArrayOperator):
        return dict(common, kind="array", output_shapes=custom.output_shapes, output_types=list(custom.output_types))
    signature = custom.declaration.scalar
    assert signature is not None
    return dict(common, kind="scalar", input_types=list(signature.inputs), output_types=[signature.output])


def _content(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes() if os.path.isfile(path) else None
    except OSError:
        return None
