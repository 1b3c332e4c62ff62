"""Writes docs/operators.md from the registry of lowerings. Run it after adding an operator."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import filterfalse, groupby
from pathlib import Path
from typing import Any

from onnx import defs

from jitort.graph.model import is_internal
from jitort.graph.schemas import NEWEST_OPSETS
from jitort.graph.search.request import SEARCHES
from jitort.ir import dtypes
from jitort.lower import ops, registry

PAGE = Path(__file__).parent.parent / "docs" / "operators.md"
_OLDEST_OPSET = 7
_BUILT_IN = {"Constant", "If", *SEARCHES}  # The reader and the stage handle these themselves.
_BEFORE_THE_STANDARD = {"MeanVarianceNormalization", "ThresholdedRelu"}  # They began as experiments.
_REPLACED = {  # by graph/sequences.py, where it can
    *("SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SplitToSequence"),
    *("SequenceAt", "SequenceLength", "ConcatFromSequence"),
}
_TYPE_GROUPS = {
    "floats": {"float", "double", "float16"},
    "integers": {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float8": {"float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz"},
}
_INTRODUCTION = """\
# Operators

`python tools/list_operators.py` writes this page from the registry of lowerings.

**Opsets** are the versions of the domain in which the operator runs. **Types** are those that its newest definition
allows for its first input, or for its output if it has no input: `floats` is float, double and float16, `integers`
is all eight of 8 to 64 bits, and `float8` is the four e4m3 and e5m2 types. Floats narrower than 32 bits are computed
in float32.

| Runs as | Meaning |
|---|---|
| generated code | Compiled, and fused with its neighbours |
| function body | Replaced by the operators that the standard defines it with |
| Python | Run between compiled stages |
| generated code or Python | Python only for strings, sequences, maps, or shapes that change within a loop |

A sequence needs no Python if it comes from SplitToSequence, or from SequenceEmpty or SequenceConstruct with inserts and
erasures at constant positions, and only SequenceAt, SequenceLength and ConcatFromSequence read it, in any subgraph.
In the second case, a SequenceAt whose position is not constant needs at most 256 tensors, all of one shape.

These forms raise `jitort.NotImplemented`:

| Operator | Form |
|---|---|
| com.microsoft's Attention, QAttention | `do_rotary`, `past_present_share_buffer`, a mask of rank 4 |
| MultiHeadAttention | `past_sequence_length`, `cache_indirection` |
| GroupQueryAttention | `sliding_window_cache` without keys, or with a bias or `qk_output` |
| GroupQueryAttention | A quantised cache that is neither int8 of 8 bits nor uint8 of 4 |
| MoE, QMoE | `fc3`, `swiglu_limit_after_activation`, SwiGLU that is not interleaved |
| QMoE | A `quant_type` other than `int`, `weights_prepacked` of 1 |
| GatedAdd | `gate_weight` |
| com.microsoft's LinearAttention and causal convolutions | Settings for GPUs only, such as `state_window` |
| MatMulNBits | `weight_prepacked` |
| MatMulBnb4 | `transB` of 0 |
| MatMulFpQ4 | A `blk_quant_type` other than 0 and 1 |
| SVMRegressor | A `post_transform` other than `NONE` |
"""
_MISSING_HEADING = """
## Missing operators

onnxruntime runs these on the CPU, and jitort refuses a model that has one.

| Operators | Reason |
|---|---|
"""
# Why operators of onnxruntime are missing: for each reason, a domain and its operators.
REASONS = {
    "onnxruntime's optimiser lays their weights out in blocks of 8 or 16 channels, to suit its processor, and the file "
    "does not say which. Use the original model, or save it with `ORT_ENABLE_EXTENDED`": (
        "com.microsoft.nchwc",
        "AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput Upsample",
    ),
    "It has no lowering. Export the table for DequantizePacked and Gather, or for GatherBlockQuantized": (
        "com.microsoft",
        "GatherPacked",
    ),
}


def page() -> str:
    ops.register_all()
    schemas = _newest_schemas()
    rows = defaultdict(list)
    for operator in sorted({*schemas, *SEARCHES, *filterfalse(is_internal, registry.LOWERINGS)}, key=str.lower):
        domain, _, name = operator.rpartition(".")
        ways = list(_ways(domain, name, operator))
        opsets, runs_as = ("<br>".join(column) for column in zip(*ways)) if ways else ("", "not supported")
        rows[domain].append(f"| {name} | {opsets} | {_types(schemas.get(operator))} | {runs_as} |")
    heading = "\n## {}\n\n| Operator | Opsets | Types | Runs as |\n|---|---|---|---|\n"
    tables = [heading.format(domain or "ai.onnx") + "\n".join(rows[domain]) + "\n" for domain in sorted(rows)]
    return _INTRODUCTION + "".join(tables) + _MISSING_HEADING + "".join(_missing_rows())


def missing() -> set[str]:
    """The operators that onnxruntime has a CPU kernel for, and that run here in no opset."""
    ops.register_all()
    kernels = [kernel for kernel in _onnxruntime().get_all_opkernel_def() if kernel.provider == "CPUExecutionProvider"]
    names = {_joined(kernel.domain, kernel.op_name): (kernel.domain, kernel.op_name) for kernel in kernels}
    return {operator for operator, parts in names.items() if not any(_ways(*parts, operator))}


def explained() -> set[str]:
    return {_joined(domain, name) for domain, names in REASONS.values() for name in names.split()}


def _missing_rows() -> Iterator[str]:
    absent = missing()
    for reason, (domain, names) in REASONS.items():
        if listed := [name for name in names.split() if _joined(domain, name) in absent]:
            yield f"| {domain or 'ai.onnx'}: {', '.join(listed)} | {reason} |\n"


def _joined(domain: str, name: str) -> str:
    return f"{domain}.{name}" if domain else name


def _onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.capi import onnxruntime_pybind11_state

    return onnxruntime_pybind11_state


def _newest_schemas() -> dict[str, Any]:
    """All of the standard's, and onnxruntime's for the other operators that run here."""

    def by_operator(schemas: Sequence[Any]) -> dict[str, Any]:
        oldest_first = sorted(schemas, key=lambda schema: schema.since_version)
        return {_joined(schema.domain, schema.name): schema for schema in oldest_first}

    others = by_operator(_onnxruntime().get_all_operator_schema())
    ours = {name: others[name] for name in (*registry.LOWERINGS, *SEARCHES) if name in others}
    return ours | by_operator(defs.get_all_schemas())


def _ways(domain: str, name: str, operator: str) -> Iterator[tuple[str, str]]:
    """Each range of opsets in which the operator runs in one way."""
    is_standard = defs.has(name, domain)

    def way(version: int) -> str:
        if is_standard and not defs.has(name, version, domain) and operator not in _BEFORE_THE_STANDARD:
            return ""
        if operator in _BUILT_IN:
            return "generated code"
        if operator in _REPLACED:
            return "generated code or Python"
        if found := registry.find(operator, version):
            return "Python" if found.host else "generated code or Python" if _may_leave(found) else "generated code"
        if not is_standard:
            return ""
        schema: Any = defs.get_schema(name, version, domain)
        return "function body" if schema.has_function or schema.has_context_dependent_function else ""

    for how, versions in groupby(range(1 if domain else _OLDEST_OPSET, NEWEST_OPSETS.get(domain, 1) + 1), way):
        first, *later = versions
        if how:
            yield f"{first} to {later[-1]}" if later else str(first), how


def _may_leave(lowering: registry.Lowering) -> bool:
    """Whether it hands some of its nodes to Python."""
    function = lowering.function.func if isinstance(lowering.function, partial) else lowering.function
    return lowering.opaque or not {"OnHost", "on_host_with"}.isdisjoint(function.__code__.co_names)


def _types(schema: Any) -> str:
    if schema is None:
        return ""
    first = (schema.inputs or schema.outputs)[0]
    variable = first.type_str if isinstance(schema, defs.OpSchema) else first.typeStr
    constraints = {rule.type_param_str: rule.allowed_type_strs for rule in schema.type_constraints}
    kinds = [text.rstrip(")").split("(", 1) for text in constraints.get(variable, [variable])]
    names = {inner if kind.endswith("tensor") else {"seq": "sequence"}.get(kind, kind) for kind, inner in kinds}
    groups = [group for group, members in _TYPE_GROUPS.items() if members <= names]
    names = names.difference(*[_TYPE_GROUPS[group] for group in groups])
    return ", ".join(groups + [name for name in (*dtypes.BY_NAME, "sequence", "map", "optional") if name in names])


if __name__ == "__main__":
    PAGE.write_text(page())
