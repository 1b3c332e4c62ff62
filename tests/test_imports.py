"""Each part of the package imports only what the architecture allows it."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import jitort

ROOT = Path(jitort.__file__).parent
ALLOWED = {
    "ir": "",
    "graph": "ir",
    "lower": "graph ir",
    "codegen": "ir",
    "runtime": "codegen.linker ir",
    "compiler": "graph lower codegen ir",
    "lower.tensor": "graph ir",
    "lower.contraction": "lower.tensor ir",
    "lower.ops": "lower.registry lower.speculation lower.contraction lower.tensor graph ir",
    "lower.passes": "lower.stage lower.contraction lower.tensor graph ir",
    "codegen.schedules": "ir",
    "codegen.llvm": "ir",
    "codegen.linker": "ir",
    "codegen.driver": "codegen.kernels codegen.linker codegen.llvm ir",
    "runtime.memory": "ir",
    "runtime.host": "ir",
    "runtime.system": "runtime.memory ir",
    "runtime.values": "runtime.memory ir",
    "runtime.execution": "runtime.custom runtime.logs runtime.options runtime.host runtime.values runtime.system "
    "runtime.memory ir",
    "runtime.cache": "runtime.execution runtime.system runtime.memory runtime.version ir",
    "loader": "compiler codegen.llvm.backend runtime ir",
    "api": "loader runtime graph.file graph.model ir",
    "capi": "api loader compat aot.shared_library tools.single_operator codegen runtime ir",
    "capi.native": "capi.layout capi.table codegen ir",
    "aot": "loader tools.feeds tools.models codegen graph.model runtime ir",
}


def imported(path):
    """Within functions too, and where only a type checker looks."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module_of(name):
    while name and name not in MODULES:
        name = name.rpartition(".")[0]
    return name


def is_within(module, part):
    return f"{module}.".startswith(f"{part}.")


MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if not path.is_relative_to(ROOT / "compat/site")
}
IMPORTS = {
    module: {module_of(name.removeprefix("jitort.")) for name in imported(path) if is_within(name, "jitort")} - {""}
    for module, path in MODULES.items()
}


@pytest.mark.parametrize("part", ALLOWED)
def test_imports_point_one_way(part):
    used = {name for module, names in IMPORTS.items() if is_within(module, part) for name in names}
    assert any(is_within(module, part) for module in MODULES)
    assert not {name for name in used if not any(is_within(name, each) for each in [part, *ALLOWED[part].split()])}


def test_there_is_no_circle():
    assert {*TopologicalSorter(IMPORTS).static_order()} == {*MODULES}


def test_packages_are_small_and_say_what_they_hold():
    for path in MODULES.values():
        if path.name == "__init__.py":
            assert ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))), path
            assert len([*path.parent.glob("*.py")]) - 1 <= 15, path


def test_no_other_engine_does_the_work():
    """Only `tools/engines.py` loads other engines, by the name that a user gives for a comparison."""
    foreign = "onnxruntime", "openvino", "torch", "scipy", "onnx.reference"
    assert not [(path, name) for path in ROOT.rglob("*.py") for name in imported(path) if name.startswith(foreign)]


def test_only_the_system_layer_knows_the_platform():
    """The code generator takes its calling convention from LLVM's own name for the host."""
    marks = re.compile(
        r"\b(sys\.(platform|abiflags)|(import|from) (platform|resource|fcntl|msvcrt)|(C|Py|Win)DLL|hasattr\((os|sys),"
        r"|os\.(name|uname|p(read|write)v?|gete?uid|fork|register_at_fork|sched_\w+|O_NONBLOCK|O_BINARY)"
        r"|SYSTEM (==|!=|in))(?!\w)|[\"']/(proc|sys|dev)/"
    )
    parts = "runtime.system", "aot.export.native"  # The second runs in exported libraries, which are all for Linux.
    outside = [path for module, path in MODULES.items() if not any(is_within(module, part) for part in parts)]
    assert not [(path, found[0]) for path in outside for found in marks.finditer(path.read_text(encoding="utf-8"))]
