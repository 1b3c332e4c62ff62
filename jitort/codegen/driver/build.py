"""Compiles the driver, with its binding to Python, into one image."""

from __future__ import annotations

from jitort.codegen.driver import binding, interpreter, pool, primitives
from jitort.codegen.linker import link
from jitort.codegen.llvm import backend
from jitort.codegen.llvm.translator import translate
from jitort.ir.compiled.image import Image
from jitort.ir.target import TARGETS

_DRIVER = interpreter.begin, interpreter.drive, interpreter.abandon, interpreter.free_frames, pool.serve
_BINDING = binding.start, binding.resume, binding.resume_with, binding.clear
_OBJECTS = binding.get_object, binding.put_object, binding.drop_values


def build_driver(architecture: str, system: str = "") -> Image:
    """It runs on any processor of the architecture. `system` is as in a triple, or empty for this machine's."""
    target = next(target for target in TARGETS.values() if target.architecture == architecture)
    text = backend.module_text(*translate([*_DRIVER, *_BINDING, *_OBJECTS, primitives.publish], architecture), target)
    return link([backend.object_code(text, target, system, optimise=True)], [], architecture)
