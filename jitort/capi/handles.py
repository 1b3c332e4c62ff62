"""Handles, from Python's side."""

from __future__ import annotations

import ctypes
from typing import Any, Generic, TypeVar

from jitort.capi.core import NATIVE, function_at
from jitort.capi.layout import Handle, Kind, Status
from jitort.capi.memory import encode, text_at, words_at
from jitort.ir.errors import BY_CODE, Fail, InvalidArgument
from jitort.runtime.system.functions import allocate_zeros

H = TypeVar("H", bound=Handle)

hold, drop = function_at(NATIVE["hold"], 1), function_at(NATIVE["drop"], 1)
_create_status = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)(NATIVE["CreateStatus"])


def new_handle(struct: type[H], kind: Kind, object: Any = None, spare_bytes: int = 0, **fields: Any) -> H:
    """It has one reference, which is the caller's. The spare bytes follow the struct."""
    handle = struct(allocate_zeros(struct.SIZE + spare_bytes))
    handle.kind, handle.references = kind, 1
    for name, value in fields.items():
        setattr(handle, name, value)
    if object is not None:
        attach(handle, object)
    return handle


def attach(handle: Handle, object: Any) -> None:
    """The handle has no object yet."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(object))
    handle.object = id(object)


def object_of(handle: Handle) -> Any:
    return ctypes.py_object.from_address(handle.address_of("object")).value if handle.object else None


def handles_at(address: int, count: int, kind: Kind, what: str, may_be_null: bool = False) -> list[int]:
    addresses = words_at(address, count, what)
    for position, each in enumerate(addresses):
        if Handle(each).kind != kind if each else not may_be_null:
            raise InvalidArgument(f"Item {position} of the {what} is {f'no Ort{kind.name}' if each else 'null'}")
    return addresses


class Owned(Generic[H]):
    """Takes over a reference to a handle, and drops it when this goes."""

    _drop = drop  # The module's globals may have gone by then.

    def __init__(self, handle: H) -> None:
        self.handle, self.address = handle, handle.address

    def __del__(self) -> None:
        self._drop(self.address)


def new_status(code: int, message: str) -> int:
    return _create_status(code, encode(message))


def raise_status(address: int, place: str) -> None:
    """For what a client's function has returned."""
    if address:
        status = Owned(Status(address))
        raise BY_CODE.get(max(status.handle.code, 0), Fail)(f"{place}: {text_at(status.handle.message)}")
