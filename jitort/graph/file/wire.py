"""Cuts a model up before it is parsed: so that large tensors are never copied, and where it nests too deeply."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from jitort.graph.limits import check_subgraph_depth

LARGE = 1 << 12  # bytes
_SHALLOW = 128  # Fewer bytes cannot hold the 100 levels of messages at which protobuf stops.
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type

# The paths from a model to its initializers and Constant nodes: for each message, what its numbered fields are.
_FIELDS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor"},
    "tensor": {9: "raw_data"},
}
# The paths to subgraphs: for each message, its fields' numbers and names.
_NESTING = {
    "ModelProto": {7: "graph", 25: "functions"},
    "FunctionProto": {7: "node", 11: "attribute_proto"},
    "GraphProto": {1: "node"},
    "NodeProto": {5: "attribute"},
    "AttributeProto": {6: "g"},
}


def set_aside_tensors(model: memoryview) -> tuple[bytes, dict[bytes, memoryview]]:
    """The model with a token in place of each large `raw_data`, and what the tokens stand for."""
    set_aside: dict[bytes, memoryview] = {}

    def slimmed(content: memoryview, kind: str) -> bytes:
        if kind == "raw_data":
            return stand_in(content, set_aside)
        parts: list[bytes | memoryview] = []
        done = 0
        for number, head, start, end in _large_fields(content, max(_FIELDS[kind]), LARGE):
            if inner := _FIELDS[kind].get(number):
                field = slimmed(content[start:end], inner)
                parts += [content[done:head], _varint(len(field)), field]
                done = end
        return b"".join([*parts, content[done:]])

    try:
        return slimmed(model, "model"), set_aside
    except LookupError:  # The real parser will say what is wrong.
        return bytes(model), {}


def stand_in(data: memoryview, set_aside: dict[bytes, memoryview]) -> bytes:
    token = os.urandom(16)
    set_aside[token] = data
    return token


def merge_in_pieces(message: Any, content: memoryview, depth: int = 0) -> None:
    """Parses each level of subgraphs on its own, as protobuf takes only about 32 at once. May raise LookupError."""
    check_subgraph_depth(depth)
    fields, done = _NESTING[message.DESCRIPTOR.name], 0
    for number, head, start, end in _large_fields(content, max(fields), _SHALLOW):
        if name := fields.get(number):
            message.MergeFromString(bytes(content[done:head]) + _varint(0))  # This adds the field, still empty.
            inner = getattr(message, name)
            merge_in_pieces(inner if name in ("graph", "g") else inner[-1], content[start:end], depth + (name == "g"))
            done = end
    message.MergeFromString(bytes(content[done:]))


def _large_fields(message: memoryview, last: int, least: int) -> Iterator[tuple[int, int, int, int]]:
    """Each large field's number, where its length is written, and where its content starts and ends.

    Writers put fields in order, so the search ends past number `last`. A forest's lists hold millions of small ones.
    """
    position = 0
    while position < len(message):
        tag, head = _read_varint(message, position)
        if not 0 < tag >> 3 <= last:
            return
        if tag & 7 not in (_VARINT, _DELIMITED):
            position = head + _FIXED_BYTES[tag & 7]
            continue
        value, start = _read_varint(message, head)
        position = start + value if tag & 7 == _DELIMITED else start
        if position > len(message):
            raise IndexError
        if position - start >= least:
            yield tag >> 3, head, start, position


def _read_varint(message: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = message[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise IndexError


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
