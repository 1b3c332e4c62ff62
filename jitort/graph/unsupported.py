"""Collects the operators that the compiler lacks, so that one error can list them all."""

from __future__ import annotations

from jitort.graph.schemas import NEWEST_OPSETS
from jitort.ir import errors

_BLOCKED_DOMAIN = "com.microsoft.nchwc"
_BLOCKED_ADVICE = (
    f". onnxruntime writes {_BLOCKED_DOMAIN} for one kind of processor, and the file does not say which. "
    "Use the original model, or save it with ORT_ENABLE_EXTENDED"
)


class Unsupported:
    def __init__(self) -> None:
        self._kinds: dict[str, type[errors.Error]] = {}  # by description
        self._advice = ""

    def add(self, domain: str, operator: str, version: int, is_standard: bool, needed_for: str) -> None:
        if domain == _BLOCKED_DOMAIN:
            self._advice = _BLOCKED_ADVICE
        if is_standard:
            reason = f", needed for {needed_for}" if needed_for else ""
            self._kinds[f"{operator} (opset {version}{reason})"] = errors.NotImplemented
        elif domain in NEWEST_OPSETS:
            self._kinds[f"{operator} (no such operator in opset {version})"] = errors.InvalidGraph
        else:
            self._kinds[f"{operator} (version {version})"] = errors.Fail

    def refuse(self) -> None:
        """Raises if there are any, with the exception class that onnxruntime would raise."""
        for kind in errors.InvalidGraph, errors.Fail, errors.NotImplemented:
            if kind in self._kinds.values():
                names = ", ".join(sorted(self._kinds))
                raise kind(f"The model uses operators that are not supported: {names}{self._advice}")
