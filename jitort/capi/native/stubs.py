"""The function in each slot. It gathers its arguments in an array, and calls `enter(number, arguments)`.

Every parameter of the C API is a word or less. Those that a function lacks are rubbish, which nothing looks at.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from jitort.capi.table import ALL_SLOTS, MOST_PARAMETERS, NEWEST_VERSION, VERSION, stub_name
from jitort.codegen.driver.primitives import from_int32
from jitort.codegen.llvm import backend
from jitort.codegen.llvm.translator import address_named, translate
from jitort.ir.target import TARGETS, Target

_VERSION = VERSION.encode()
_PARAMETERS = ", ".join(f"i64 %a{n}" for n in range(MOST_PARAMETERS))
_STORES = "".join(
    f"%p{n} = getelementptr i64, ptr %array, i64 {n}\nstore i64 %a{n}, ptr %p{n}\n" for n in range(MOST_PARAMETERS)
)
# The number comes last, so that no argument has to change its register.
_GATHER = f"""define internal i64 @gather({_PARAMETERS}, i64 %number) noinline #0 {{
%array = alloca [{MOST_PARAMETERS} x i64]
{_STORES}%address = ptrtoint ptr %array to i64
%result = call i64 @enter(i64 %number, i64 %address)
ret i64 %result }}"""
_STUB = f"""define i64 @{{name}}({_PARAMETERS}) #0 {{{{
%result = call i64 @gather({_PARAMETERS}, i64 {{number}})
ret i64 %result }}}}"""


def get_api(version: int) -> int:
    return address_named("api") if from_int32(version) >= 1 and from_int32(version) <= NEWEST_VERSION else 0


def get_version_string() -> bytes:
    return _VERSION


def objects_with_stubs(functions: Iterable[Callable[..., Any]], architecture: str, system: str = "") -> list[bytes]:
    """One of the functions must be `enter`, and `api` must name the OrtApi. It runs on any processor."""
    target: Target = next(target for target in TARGETS.values() if target.architecture == architecture)
    stubs = [_GATHER, *(_STUB.format(name=stub_name(slot), number=slot) for slot in ALL_SLOTS)]
    translated = translate([*functions, get_api, get_version_string], architecture)
    return [
        backend.object_code(backend.module_text(*translated, target), target, system, optimise=True),
        backend.object_code(backend.module_text(stubs, ["declare i64 @enter(i64, i64)"], target), target, system),
    ]
