"""Checks nodes against the standard's definitions of their operators."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from jitort.graph.standard import AttributeProto, OperatorSetIdProto, defs
from jitort.graph.value_types import text
from jitort.ir import errors

# Those of onnx 1.24, which the lowerings are written for. A later onnx may give an operator another meaning.
_IMPLEMENTED = {"": 29, "ai.onnx.ml": 5, "ai.onnx.preview": 1, "ai.onnx.preview.training": 1, "ai.onnx.training": 1}
_INSTALLED: dict[str, int] = {domain: newest for domain, (_, newest) in defs.schema_version_map().items()}
NEWEST_OPSETS = {domain: min(newest, _IMPLEMENTED.get(domain, newest)) for domain, newest in _INSTALLED.items()}


def domain_name(domain: str | bytes) -> str:
    return "" if domain == "ai.onnx" else text(domain)


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {domain_name(entry.domain): entry.version for entry in imports}
    for domain, version in opsets.items():
        if domain in _INSTALLED and not 0 < version <= _INSTALLED[domain]:
            raise errors.Fail(
                f"The opset {version} of {domain or 'ai.onnx'} is unknown: the newest is {NEWEST_OPSETS[domain]}"
            )
    return opsets


def require_implemented(schema: Schema, place: str) -> None:
    """A newer opset does no harm as long as the installed onnx says that the operator has not changed in it."""
    domain, since = schema.definition.domain, schema.definition.since_version
    newest = _IMPLEMENTED.get(domain, 0)
    if since > newest and (not domain or domain.startswith("ai.onnx.")):
        known = f"none after opset {newest}" if newest else "no opset of that domain"
        raise errors.NotImplemented(f"{place} has its definition of opset {since}, and jitort knows {known}")


@lru_cache(maxsize=4096)
def find_schema(domain: str, op_type: str, version: int) -> Schema | None:
    if domain in NEWEST_OPSETS and op_type.isascii() and defs.has_schema(op_type, version, domain):
        return Schema(defs.get_schema(op_type, version, domain))
    return None


class Schema:
    """An operator's definition. onnx builds each property anew on every access, so they are copied out once."""

    def __init__(self, definition: defs.OpSchema) -> None:
        self.definition = definition
        self._inputs = _Parameters("input", definition.inputs, definition.min_input, definition.max_input)
        self._outputs = _Parameters("output", definition.outputs, definition.min_output, definition.max_output)
        self._allowed = {rule.type_param_str: rule.allowed_type_strs for rule in definition.type_constraints}
        attributes: Mapping[str, Any] = definition.attributes
        self._attribute_types = {name: int(attribute.type) for name, attribute in attributes.items()}
        self._required = [name for name, attribute in attributes.items() if attribute.required]

    def defaults(self) -> dict[str, AttributeProto]:
        import onnx.defs  # noqa: F401 (it gives attributes their `default_value`)

        values = {name: attribute.default_value for name, attribute in self.definition.attributes.items()}
        return {name: value for name, value in values.items() if value.type}

    def check(
        self, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, AttributeProto], place: str
    ) -> None:
        self._inputs.check(inputs, place)
        self._outputs.check(outputs, place)
        for name in self._required:
            if name not in attributes:
                raise errors.InvalidGraph(f"{place} lacks the required attribute {name!r}")
        for name, attribute in attributes.items():
            expected = self._attribute_types.get(name)
            if expected is None and not name.startswith("__"):  # The standard leaves such names to tools.
                raise errors.InvalidGraph(f"{place} has the unknown attribute {name!r}")
            if expected is not None and attribute.type != expected:
                wanted, found = (AttributeProto.AttributeType.Name(kind) for kind in (expected, attribute.type))
                raise errors.InvalidGraph(f"{place}: the attribute {name!r} must be {wanted}, and is {found}")

    @lru_cache(maxsize=4096)  # noqa: B019 (find_schema keeps the instances anyway)
    def apply_types(self, input_types: tuple[str, ...], output_count: int) -> tuple[tuple[str, ...], str]:
        """The outputs' types as far as the constraints settle them, and what is wrong with the inputs' if anything."""
        bound: dict[str, str] = {}
        problem = ""
        for position, found in enumerate(input_types):
            if not found or "map(" in found:  # The schemas spell maps in several ways.
                continue
            name, variable, is_uniform = self._inputs.at(position)
            if found not in self._allowed.get(variable, [variable]):
                problem = f"the type {found} is invalid for the input {name!r}"
            elif is_uniform and bound.setdefault(variable, found) != found:
                problem = f"the input {name!r} is {found}, and must match another that is {bound[variable]}"
        return tuple(self._output_type(position, bound) for position in range(output_count)), problem

    def _output_type(self, position: int, bound: Mapping[str, str]) -> str:
        _, variable, is_uniform = self._outputs.at(position)
        allowed = self._allowed.get(variable, [variable])
        if len(allowed) == 1 and "map(" not in allowed[0]:
            return allowed[0]
        return bound.get(variable, "") if is_uniform else ""


class _Parameters:
    """An operator's formal inputs, or its outputs."""

    def __init__(self, role: str, formals: Sequence[defs.OpSchema.FormalParameter], least: int, most: int) -> None:
        self._role, self._least, self._most = role, least, most
        self._formals = [(formal.name, formal.type_str, formal.is_homogeneous) for formal in formals]
        self._is_required = [formal.option == defs.OpSchema.FormalParameterOption.Single for formal in formals]

    def at(self, position: int) -> tuple[str, str, bool]:
        """The name, the type variable, and whether all values of that parameter share one type."""
        return self._formals[min(position, len(self._formals) - 1)]

    def check(self, names: Sequence[str], place: str) -> None:
        if not self._least <= len(names) <= self._most:
            bound = f"at least {self._least}" if len(names) < self._least else f"at most {self._most}"
            raise errors.InvalidGraph(f"{place} has {len(names)} {self._role}s, and must have {bound}")
        if "" in names:
            for name, (formal, _, _), is_required in zip(names, self._formals, self._is_required):
                if is_required and not name:
                    raise errors.InvalidGraph(f"{place} leaves out the required {self._role} {formal!r}")
