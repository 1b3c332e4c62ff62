"""Structs and arrays of 64-bit words, declared once for Python and for the driver's native code.

An object of these classes is a pointer. Python reads and writes through it as native code does, only slowly.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

WORD = 8
T = TypeVar("T")

_word_at = ctypes.c_int64.from_address


class Pointer:
    __slots__ = ("address",)

    def __init__(self, address: int) -> None:
        self.address = address

    def __bool__(self) -> bool:
        return self.address != 0

    def __index__(self) -> int:
        return self.address


class Field:
    def __init__(self, offset: int, type_name: str, module: str) -> None:
        self.offset, self._type_name, self._module = offset, type_name, module

    @cached_property
    def type(self) -> Any:
        return getattr(sys.modules[self._module], self._type_name, int)

    def __get__(self, struct: Struct | None, _: object = None) -> Any:
        return self if struct is None else self.type(_word_at(struct.address + self.offset).value)

    def __set__(self, struct: Struct, value: Any) -> None:
        _word_at(struct.address + self.offset).value = value


class Struct(Pointer):
    """Each annotation of a subclass is a field: an int, or a pointer of a class from the same module."""

    SIZE: ClassVar[int]  # in bytes

    def __init_subclass__(cls) -> None:
        for position, (name, type_name) in enumerate(cls.__annotations__.items()):
            setattr(cls, name, Field(position * WORD, type_name, cls.__module__))
        cls.SIZE = len(cls.__annotations__) * WORD

    @classmethod
    def new(cls, **fields: Any) -> Self:
        """One in memory that lives as long as the returned object. The other fields are zero."""
        memory = (ctypes.c_int64 * (cls.SIZE // WORD))()
        struct = cls(ctypes.addressof(memory))
        struct.__dict__["kept"] = memory, fields
        for name, value in fields.items():
            setattr(struct, name, value)
        return struct

    def address_of(self, field: str) -> int:
        return self.address + getattr(type(self), field).offset


class Array(Pointer, Generic[T]):
    """Words of the type `ITEM`, with no length. `array[n:]` points `n` words further."""

    ITEM: ClassVar[Any]

    @classmethod
    def new(cls, items: list[Any]) -> Self:
        """One in memory that lives as long as the returned object."""
        memory = (ctypes.c_int64 * len(items))(*items)
        array = cls(ctypes.addressof(memory))
        array.__dict__["kept"] = memory
        return array

    @overload
    def __getitem__(self, position: int) -> T: ...

    @overload
    def __getitem__(self, position: slice) -> Self: ...

    def __getitem__(self, position: int | slice) -> Any:
        if isinstance(position, slice):
            return type(self)(self.address + position.start * WORD)
        return self.ITEM(_word_at(self.address + position * WORD).value)

    def __setitem__(self, position: int, item: T) -> None:
        _word_at(self.address + position * WORD).value = item  # type: ignore[assignment]

    def first(self, count: int) -> list[T]:
        return [*map(self.ITEM, (ctypes.c_int64 * count).from_address(self.address))]


class Words(Array[int]):
    ITEM = int
