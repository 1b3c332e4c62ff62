"""Each part of the package imports only what the architecture allows it."""

import ast
from pathlib import Path

import pytest

import jitort

ROOT = Path(jitort.__file__).parent
ALLOWED = {
    "ir": set(),
    "graph": {"ir"},
    "lower": {"graph", "ir"},
    "codegen": {"ir"},
    "runtime": {"ir"},
    "compiler.py": {"graph", "lower", "codegen", "ir"},
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", ALLOWED)
def test_imports_point_one_way(part):
    files = [ROOT / part] if part.endswith(".py") else list((ROOT / part).rglob("*.py"))
    used = {name.split(".")[1] for path in files for name in imported(path) if name.startswith("jitort.")}
    assert files and used <= ALLOWED[part] | {part}


def test_no_other_engine_does_the_work():
    """Only `tools/engines.py` loads other engines, by the name that a user gives for a comparison."""
    foreign = "onnxruntime", "openvino", "torch", "scipy", "onnx.reference"
    assert not [(path, name) for path in ROOT.rglob("*.py") for name in imported(path) if name.startswith(foreign)]
