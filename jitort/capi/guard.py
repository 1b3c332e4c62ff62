"""Calls a client's function, and catches the C++ exception by which a custom operator commonly fails.

The native caller's frame is made known to libgcc's unwinder, with a personality routine that takes every C++
exception. That lets the call return after all: with the exception as its result, and a mark in the second register.
"""

from __future__ import annotations

import ctypes
import struct
from ctypes import c_int, c_int64, c_void_p
from functools import cache
from typing import Any

from jitort.capi.core import NATIVE, for_ever, function_at
from jitort.capi.layout import THROWN
from jitort.capi.memory import address_in, text_at
from jitort.ir.compiled.structs import Words
from jitort.ir.errors import Fail

_CALLER_BYTES = 32  # Its call lies within these.
_SEARCH, _FORCED = 1, 8  # what the unwinder is doing
_FOUND, _INSTALL, _CONTINUE = 6, 7, 8  # what it is told
_GNU_CPP = int.from_bytes(b"GNUCC++")  # An exception's class starts so, and ends in 0 unless it is thrown again.
_HEADER_BYTES = 32  # before the thrown object
_DO_CATCH, _WHAT = 4, 2  # in the virtual tables of std::type_info and std::exception

_call, _call_for_each = function_at(NATIVE["call_catching"], 6), function_at(NATIVE["call_for_each"], 5)


def call_client(place: str, function: int, *arguments: int) -> int:
    """It has at most four arguments. `place` is for the error's message."""
    return _guarded(place, _call, *arguments, *[0] * (4 - len(arguments)), function)


def call_client_for_each(place: str, function: int, argument: int, count: int) -> None:
    _guarded(place, _call_for_each, NATIVE["call_catching"], argument, count, function)


def _guarded(place: str, caller: Any, *arguments: int) -> int:
    runtime, mark = _cpp_runtime(), Words.new([0])
    result = caller(*arguments, mark.address)
    if runtime and mark[0] == THROWN:
        raise Fail(f"{place}: {_caught(runtime, result)}")
    return result


@cache
def _cpp_runtime() -> Any:
    """libstdc++, once the frame is registered. Without that library there is nothing to catch."""
    try:
        runtime, unwinder = ctypes.cdll.LoadLibrary("libstdc++.so.6"), ctypes.cdll.LoadLibrary("libgcc_s.so.1")
    except OSError:
        return None

    @ctypes.CFUNCTYPE(c_int, c_int, c_int, c_int64, c_int64, c_void_p)
    def personality(version: int, actions: int, kind: int, exception: int, context: int) -> int:
        if actions & _FORCED or kind >> 8 != _GNU_CPP:
            return _CONTINUE
        if actions & _SEARCH:
            return _FOUND
        for register, word in enumerate((exception, THROWN)):
            unwinder["_Unwind_SetGR"](c_void_p(context), register, c_int64(word))
        return _INSTALL

    # A CIE that has only the personality, an FDE without instructions, and the end. Nothing unwinds past the frame.
    routine = ctypes.cast(for_ever(personality), c_void_p).value
    common = struct.pack("<IIB3sBBBBBQ7x", 28, 0, 1, b"zP", 1, 0x78, 16, 9, 0, routine)
    frame = struct.pack("<IIQQ8x", 28, len(common) + 4, NATIVE["call_catching"], _CALLER_BYTES)
    unwinder["__register_frame"](c_void_p(address_in(for_ever(common + frame + bytes(4)))))
    return runtime


def _caught(runtime: Any, exception: int) -> str:
    """Its message. The exception is then destroyed."""

    def call(name: str, *arguments: int) -> int:
        return function_at(ctypes.cast(runtime[name], c_void_p).value or 0, len(arguments))(*arguments)

    def call_virtual(object: int, position: int, *arguments: int) -> int:
        return function_at(Words(Words(object)[0])[position], 1 + len(arguments))(object, *arguments)

    call("__cxa_begin_catch", exception)
    try:
        standard = ctypes.addressof(c_int64.in_dll(runtime, "_ZTISt9exception"))
        thrown, type = Words.new([exception + _HEADER_BYTES]), call("__cxa_current_exception_type")
        if Words(exception)[0] & 0xFF or not call_virtual(standard, _DO_CATCH, type, thrown.address, 1) & 0xFF:
            return "it threw a C++ exception"
        return text_at(call_virtual(thrown[0], _WHAT))
    finally:
        call("__cxa_end_catch")
