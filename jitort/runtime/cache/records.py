"""Turns a stage's plain data into bytes and back: a line of JSON, and after it the contents of arrays and bytes.

Every JSON object has one key, which names a type.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled import image, signature, stage

_CLASSES = {
    name: value
    for module in (image, signature, stage)
    for name, value in vars(module).items()
    if hasattr(value, "_fields")
}
_PLAIN = frozenset({type(None), bool, int, float, str})


def encode(record: Any) -> bytes:
    """It raises TypeError for what is not plain data."""
    tail = bytearray()

    def appended(content: bytes) -> list[int]:
        tail.extend(content)
        return [len(tail) - len(content), len(tail)]

    def each(values: Any) -> list[Any]:
        return [value if type(value) in _PLAIN else tagged(value) for value in values]

    def tagged(value: Any) -> Any:
        match value:
            case list():
                return each(value)
            case tuple():
                name = type(value).__name__
                return {name if _CLASSES.get(name) is type(value) else "tuple": each(value)}
            case dict():
                return {"dict": [each(value), each(value.values())]}
            case bytes():
                return {"bytes": appended(value)}
            case np.generic():
                return {"scalar": tagged(np.asarray(value))}
            case np.ndarray() if dtype := dtypes.from_numpy(value.dtype):
                content = each(value.ravel()) if dtype is dtypes.STRING else tagged(value.tobytes())
                return {"array": [dtype.name, value.shape, content]}
        raise TypeError(f"A {type(value).__name__} cannot be stored")

    return json.dumps(each([record]), separators=(",", ":")).encode() + b"\n" + tail


def decode(encoded: bytes) -> Any:
    head, _, tail = encoded.partition(b"\n")

    def untagged(tagged: dict[str, Any]) -> Any:
        tag, parts = tagged.popitem()
        match tag:
            case "tuple":
                return tuple(parts)
            case "dict":
                return dict(zip(*parts))
            case "bytes":
                return tail[slice(*parts)]
            case "scalar":
                return parts[()]
            case "array":
                name, shape, content = parts
                make: Any = np.frombuffer if isinstance(content, bytes) else np.array
                return make(content, dtypes.BY_NAME[name].numpy).reshape(shape)
        return _CLASSES[tag](*parts)

    return json.loads(head, object_hook=untagged)[0]
