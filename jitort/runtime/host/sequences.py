"""Sequences and optionals. A tensor in a sequence is never written to, so sequences may share it."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitort.ir.errors import Fail, InvalidArgument
from jitort.runtime.host.registry import host_operator


@host_operator("Identity", "Optional")
def identity(value: Any = None, **_: Any) -> Any:
    return value


@host_operator("OptionalHasElement")
def optional_has_element(value: Any = None) -> np.ndarray:
    return np.array(value is not None)


@host_operator("OptionalGetElement")
def optional_get_element(value: Any) -> Any:
    if value is None:
        raise InvalidArgument("the optional is empty")
    return value


@host_operator("SequenceEmpty", "SequenceConstruct")
def sequence_construct(*tensors: np.ndarray, **_: Any) -> list[np.ndarray]:
    return list(tensors)


@host_operator("SequenceLength")
def sequence_length(sequence: list[np.ndarray]) -> np.ndarray:
    return np.array(len(sequence), np.int64)


@host_operator("SequenceAt")
def sequence_at(sequence: list[np.ndarray], position: np.ndarray) -> np.ndarray:
    return sequence[_place(position.item(), len(sequence))]


@host_operator(".ListAt")  # what graph/sequences.py makes of a SequenceAt
def list_at(position: np.ndarray, *items: np.ndarray) -> np.ndarray:
    return sequence_at(list(items), position)


@host_operator("SequenceInsert")
def sequence_insert(
    sequence: list[np.ndarray], tensor: np.ndarray, position: np.ndarray | None = None
) -> list[np.ndarray]:
    if sequence and sequence[0].dtype != tensor.dtype:
        raise InvalidArgument(f"a tensor of {tensor.dtype} cannot join a sequence of {sequence[0].dtype}")
    if position is None or position.item() == len(sequence):
        return [*sequence, tensor]
    place = _place(position.item(), len(sequence))
    return [*sequence[:place], tensor, *sequence[place:]]


@host_operator("SequenceErase")
def sequence_erase(sequence: list[np.ndarray], position: np.ndarray | None = None) -> list[np.ndarray]:
    place = _place(-1 if position is None else position.item(), len(sequence))
    return sequence[:place] + sequence[place + 1 :]


@host_operator("SplitToSequence")
def split_to_sequence(
    x: np.ndarray, split: np.ndarray | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[np.ndarray]:
    """As in onnxruntime, no lengths are like no split, and `keepdims` also counts for a scalar split of 1."""
    extent, drops_axis = x.shape[axis], False
    if split is None or split.size == 0 or split.ndim == 0:
        each = 1 if split is None or split.size == 0 else split.item()
        drops_axis = not keepdims and each == 1
        if each <= 0:
            raise InvalidArgument(f"the length of the parts must be positive, and is {each}")
        lengths = [min(each, extent - start) for start in range(0, extent, each)]
    else:
        lengths = split.reshape(-1).tolist()
        if sum(lengths) != extent or min(lengths, default=0) < 0:
            raise InvalidArgument(f"a dimension of {extent} cannot be split into {lengths}")
    parts = np.split(x, np.cumsum(lengths, dtype=np.int64), axis)[:-1]
    return [(part.squeeze(axis) if drops_axis else part).copy() for part in parts]


@host_operator("ConcatFromSequence")
def concat_from_sequence(sequence: list[np.ndarray], *, axis: int, new_axis: int = 0) -> np.ndarray:
    if not sequence:
        raise Fail("an empty sequence cannot be joined")
    if new_axis:
        return np.stack(sequence, axis)
    # A part that adds nothing along the axis may have any other sizes.
    model = next((part for part in sequence if part.size), sequence[0])
    is_comparable = -model.ndim <= axis < model.ndim and all(part.ndim == model.ndim for part in sequence)
    return np.concatenate([part for part in sequence if not is_comparable or part is model or part.shape[axis]], axis)


def _place(position: int, length: int) -> int:
    if not -length <= position < length:
        raise InvalidArgument(f"the position {position} is out of range for a sequence of {length}")
    return position % length
