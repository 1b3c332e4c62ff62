"""Describes a target's instruction sets, so that a library can ask the processor for them."""

from __future__ import annotations

from typing import Any

from jitort.aot.export.native.processor import has_arm_feature, has_x86_feature
from jitort.aot.export.native.structs import Feature, Question
from jitort.aot.export.tables import Tables
from jitort.codegen.linker import Word
from jitort.ir.target import Target
from jitort.runtime.system.features import ARM_FEATURES, CPUID_CODE, OSXSAVE, X86_FEATURES, XGETBV_CODE

ASKERS = {"x86_64": has_x86_feature, "aarch64": has_arm_feature}
MACHINE_CODE = {"x86_64": {"cpuid": CPUID_CODE, "xgetbv": XGETBV_CODE}, "aarch64": {}}

_EXTENDED = 0x80000000
_OSXSAVE = 64 + OSXSAVE.bit_length() - 1  # in ECX


def described(tables: Tables, target: Target) -> Word:
    describe = _x86_feature if target.architecture == "x86_64" else _arm_feature
    names = sorted(target.features - {"neon"})  # Every aarch64 has that.
    return tables.chain(Feature, [{"name": name.encode(), **describe(tables, name)} for name in names])


def _arm_feature(tables: Tables, name: str) -> dict[str, Any]:
    key, bit, *_ = ARM_FEATURES[name]
    return {"question": tables.struct(Question, leaf=key), "bit": bit}


def _x86_feature(tables: Tables, name: str) -> dict[str, Any]:
    leaf, subleaf, register, bit, state = X86_FEATURES[name]
    saving = tables.struct(Feature, question=_question(tables, 1, 0), bit=_OSXSAVE)
    return {"question": _question(tables, leaf, subleaf), "bit": 32 * register + bit, "state": state, "saving": saving}


def _question(tables: Tables, leaf: int, subleaf: int) -> Word:
    first = leaf & _EXTENDED
    bound = _question(tables, leaf, 0) if subleaf else _question(tables, first, 0) if leaf != first else 0
    return tables.struct(Question, leaf=leaf, subleaf=subleaf, bound=bound)
