"""Keeps a host's exit handlers from compiling once the C++ objects of LLVM and onnx have been destroyed."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from jitort.capi.core import NATIVE, for_ever, function_at
from jitort.capi.layout import Handle
from jitort.ir.errors import Fail
from jitort.runtime.system.functions import function_address

_EXITS: Handle = for_ever(Handle.new())  # It gains references when the process exits.
_at_exit = function_at(function_address("__cxa_atexit"), 3)


@contextmanager
def unless_exiting() -> Iterator[None]:
    """Around work that may use the compiler. Handlers run from the last, so ours comes before those that it adds."""
    if _EXITS.references:
        raise Fail("The process is exiting, and jitort can no longer compile or open a model")
    try:
        yield
    finally:
        if "jitort.compiler" in sys.modules:
            _at_exit(NATIVE["hold"], _EXITS.address, 0)
