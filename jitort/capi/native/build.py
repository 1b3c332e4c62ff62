"""Compiles the native part of the C API into one image."""

from __future__ import annotations

from jitort.capi.native import gate, handles, running, tensors
from jitort.capi.native.stubs import objects_with_stubs
from jitort.capi.table import FUNCTIONS
from jitort.codegen.linker import link
from jitort.ir.compiled.image import Image

_FOR_PYTHON = (
    gate.enter,
    gate.call_catching,
    gate.call_for_each,
    handles.hold,
    handles.drop,
    running.twin_of,
    running.free_runners,
)
_DEFAULT_ALLOCATOR = handles.allocate_aligned, handles.free_aligned, handles.default_info


def build_core(architecture: str, system: str = "") -> Image:
    defined = vars(handles) | vars(tensors) | vars(running)
    served = [defined[function.name] for function in FUNCTIONS.values() if function.name in defined]
    objects = objects_with_stubs([*served, *_FOR_PYTHON, *_DEFAULT_ALLOCATOR], architecture, system)
    return link(objects, [], architecture)
