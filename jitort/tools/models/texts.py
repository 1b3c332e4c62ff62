"""Models that are saved as text."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from jitort.ir.errors import InvalidProtobuf
from jitort.tools.models.calls import IR_VERSION, USUAL_OPSET

_COMMENTS = rb"(?:\xef\xbb\xbf)?(?:\s|#.*\n)*+"
_MODEL = re.compile(_COMMENTS + rb"<" + _COMMENTS + rb"\w+\s*:")
_GRAPH = re.compile(_COMMENTS + rb'(?:\w+|".*")\s*\([^\0]*=>')
_PROTOBUF_TEXTS = ".textproto", ".txtpb", ".pbtxt", ".prototxt", ".json", ".onnxjson"
_HEAD_BYTES = 1 << 16


def model_in(source: str | bytes) -> bytes | None:
    """The model in protobuf's encoding, if the file or the bytes hold text. ONNX's own syntax may have any suffix."""
    head, name = (source[:_HEAD_BYTES], "the model") if isinstance(source, bytes) else (b"", source)
    if isinstance(source, str):
        with suppress(OSError, ValueError), open(source, "rb") as file:  # A session says what is wrong with it.
            head = file.read(_HEAD_BYTES)
    is_protobuf_text = os.path.splitext(name)[1].lower() in _PROTOBUF_TEXTS and head[:1] not in (b"", b"\x08")
    if not (is_protobuf_text or _MODEL.match(head) or _GRAPH.match(head)):
        return None

    import onnx
    from google.protobuf import json_format, text_format

    try:
        text = (source if isinstance(source, bytes) else Path(source).read_bytes()).decode("utf-8-sig")
        if _MODEL.match(head):
            model = onnx.parser.parse_model(text)
        elif not is_protobuf_text:
            opsets = [onnx.helper.make_opsetid("", USUAL_OPSET)]
            model = onnx.helper.make_model(onnx.parser.parse_graph(text), opset_imports=opsets, ir_version=IR_VERSION)
        else:
            model = (json_format if name.lower().endswith("json") else text_format).Parse(text, onnx.ModelProto())
    except (
        onnx.parser.ParseError,
        json_format.Error,
        text_format.Error,
        ValueError,
        IndexError,
        RuntimeError,
    ) as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise InvalidProtobuf(f"Cannot parse the text of {name}: {cause}") from None
    return model.SerializeToString()
