"""Lets jitort stand in for onnxruntime.

The folder `site` holds an ordinary package of that name, with its metadata. Once the folder leads `sys.path`, imports,
`find_spec`, `importlib.metadata` and spawned workers all find it by their usual means.
"""

import importlib
import os
import sys
import warnings
from importlib.machinery import PathFinder

SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


def real_package() -> str | None:
    """The folder of onnxruntime itself, if it is installed. Its tools in pure Python run on jitort's sessions."""
    others = [folder for folder in sys.path if os.path.realpath(folder) != os.path.realpath(SITE)]
    spec = PathFinder.find_spec("onnxruntime", others)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def install_as_onnxruntime() -> None:
    """Make `import onnxruntime` give jitort in this process, whether or not the real package is installed."""
    sys.path[:] = [SITE, *(folder for folder in sys.path if folder != SITE)]
    present = sys.modules.get("onnxruntime")
    if not (getattr(present, "__file__", None) or "").startswith(SITE):
        if present is not None:
            warnings.warn("onnxruntime is already imported, and the modules that imported it keep it", stacklevel=2)
        for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
            del sys.modules[name]
    importlib.import_module("onnxruntime")
