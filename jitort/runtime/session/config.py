"""Config entries: the precision, those of onnxruntime that jitort refuses, and those that make it refuse a model."""

from __future__ import annotations

import os
from collections.abc import Mapping

from jitort.ir.errors import Fail, InvalidArgument
from jitort.ir.program import PRECISIONS

PRECISION = "jitort.precision"
NO_FALLBACK = "session.disable_cpu_ep_fallback"

# The value that changes nothing, and why no other can be had.
_REFUSED = {
    "session.gqa_value_layout": ("BNSH", "jitort's value caches are always BNSH"),
    "session.compile_only": ("0", "every session can run. jitort.warmup only compiles"),
    "session.enable_quant_qdq_cleanup": ("0", "jitort never drops the rounding that a model asks for"),
    "session.collect_node_memory_stats_to_file": ("", "fused nodes have no memory of their own. See workspace_size"),
    "session.enable_moe_expert_counting": ("0", "jitort does not count the use of experts"),
    "session.enable_moe_expert_statistics": ("0", "jitort does not count the use of experts"),
    "session.moe.offload.min_expert_weight": ("0", "jitort runs every expert that is chosen"),
    "session.moe.offload.tail_substitution_threshold": ("0", "jitort runs every expert that is chosen"),
}
_SWITCHES = "session.strict_shape_type_inference", "session.allow_released_opsets_only"
_LIMITS = "session.function_expansion_node_limit", "session.function_expansion_byte_limit"
_FORMAT = "session.load_model_format"


def choose_precision(asked: str | None = None) -> str:
    """The one that is asked for, or the one that JITORT_PRECISION names, or else float32."""
    name = asked or os.environ.get("JITORT_PRECISION") or "float32"
    if name not in PRECISIONS:
        source = PRECISION if asked else "JITORT_PRECISION"
        raise InvalidArgument(f"{source} is {name!r}, and must be one of: {', '.join(PRECISIONS)}")
    return name


def refuse_unsupported(config: Mapping[str, str]) -> None:
    if config.get(NO_FALLBACK) == "1":
        raise Fail(f"{NO_FALLBACK} forbids running nodes on the CPU, and jitort has no other provider")
    for key, (harmless, reason) in _REFUSED.items():
        if config.get(key, "") not in ("", harmless):
            raise InvalidArgument(f"{key} is {config[key]!r}, and {reason}")


def requirements(config: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """They are part of the model's key in the cache, so a warm start finds only a model that has met them."""
    keys = [key for key in _SWITCHES if config.get(key) == "1"] + [key for key in (_FORMAT,) if config.get(key)]
    return *((key, config[key]) for key in keys), *((key, str(n)) for key in _LIMITS if (n := number(config, key, 1)))


def number(config: Mapping[str, str], key: str, least: int = 0) -> int | None:
    if not (value := config.get(key)):
        return None
    if not (value.isdecimal() and len(value) <= 20 and int(value) >= least):
        raise InvalidArgument(f"{key} must be an integer of at least {least}, and is {value!r}")
    return int(value)
