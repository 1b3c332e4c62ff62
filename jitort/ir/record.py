"""Data classes that are quick to define. With equality, `repr` and freezing, they took a third of all import time."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def mutable_record(cls: type[T]) -> type[T]:
    """Its instances are equal only to themselves."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # `dataclass` would make one from the signature, slowly.
    return dataclass(eq=False, repr=False)(cls)


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    """The same, and the type checker lets no field change."""
    return mutable_record(cls)
