"""The two parts of the onnx package that reading a model takes: its messages, and its operators' schemas.

`import onnx` also imports ml_dtypes, which can take longer than compiling a model. So these two modules, which import
nothing of onnx, are loaded alone. A later `import onnx` is given the same two, as an extension cannot be loaded twice.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from threading import RLock
from types import ModuleType
from typing import TYPE_CHECKING, Any

_MESSAGES, _EXTENSION = "onnx.onnx_ml_pb2", "onnx.onnx_cpp2py_export"


class _EarlyImports:
    """A finder and a loader, for `sys.meta_path`."""

    def __init__(self) -> None:
        self._loaded: dict[str, ModuleType] = {}
        self._lock = RLock()

    def load(self, name: str, path: Any) -> ModuleType:
        with self._lock:
            if name not in self._loaded:
                spec = PathFinder.find_spec(name, path)
                assert spec and spec.loader
                module = module_from_spec(spec)
                spec.loader.exec_module(module)
                self._loaded[name] = module
            return self._loaded[name]

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in (_MESSAGES, _EXTENSION):
            return None
        loader: Any = self
        return ModuleSpec(name, loader, origin=self.load(name, path).__file__)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._loaded[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        """Does nothing, since the module has been executed already."""


def _load() -> list[ModuleType]:
    if "onnx" in sys.modules or not (package := find_spec("onnx")):
        return [import_module(name) for name in (_MESSAGES, _EXTENSION)]
    early = _EarlyImports()
    sys.meta_path.insert(0, early)
    return [early.load(name, package.submodule_search_locations) for name in (_MESSAGES, _EXTENSION)]


if TYPE_CHECKING:
    from onnx import IR_VERSION as IR_VERSION
    from onnx import AttributeProto as AttributeProto
    from onnx import FunctionProto as FunctionProto
    from onnx import GraphProto as GraphProto
    from onnx import ModelProto as ModelProto
    from onnx import NodeProto as NodeProto
    from onnx import OperatorSetIdProto as OperatorSetIdProto
    from onnx import SparseTensorProto as SparseTensorProto
    from onnx import TensorProto as TensorProto
    from onnx import TensorShapeProto as TensorShapeProto
    from onnx import TypeProto as TypeProto
    from onnx import ValueInfoProto as ValueInfoProto
    from onnx.onnx_cpp2py_export import defs as defs
else:
    _messages, _extension = _load()
    defs = _extension.defs

    def __getattr__(name: str) -> Any:
        return getattr(_messages, name)
