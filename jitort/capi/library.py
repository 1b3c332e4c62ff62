"""Makes the libonnxruntime that leads a program to this environment's jitort."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from jitort.aot.shared_library import shared_library
from jitort.capi.native import boot
from jitort.capi.native.stubs import objects_with_stubs
from jitort.capi.table import FUNCTIONS, NEWEST_VERSION, SLOT_COUNT, stub_name
from jitort.codegen.linker import Block
from jitort.compat import SITE
from jitort.runtime.cache.keys import PACKAGE
from jitort.runtime.system.embedding import python_library
from jitort.runtime.system.libraries import ARCHITECTURE, require_elf

SONAME, LINKER_NAME = "libonnxruntime.so.1", "libonnxruntime.so"
_PYTHON_VERSION = f"{sys.version_info[0]}.{sys.version_info[1]}."
_MUTEX_BYTES = 64

# For a Python that the library has started. Importing `signal` takes SIGINT, so that is done here and undone. Without
# an executable LLVM runs in this process, and the host gets no SIGCHLD or SIGPIPE from a worker.
_FIRST_SCRIPT = """
import _signal, sys
if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
sys.path[:] = dict.fromkeys([*{path}, *sys.path])
sys.executable = ""
"""
# A Python host uses its own jitort. If it has none, it may borrow the environment's.
_SCRIPT = """
import sys
try:
    from importlib.util import find_spec
    if not find_spec("jitort") and sys.version.startswith({version}):
        sys.path += [folder for folder in {path} if folder not in sys.path]
    from jitort.capi.bridge import GATE as gate
except BaseException as error:
    failure = ("jitort's libonnxruntime, made in %s, cannot load jitort in Python %s: %r. Install jitort, and run "
               "`jitort library` again") % ({prefix}, sys.version.split()[0], error)
    failure = failure.encode(errors="replace")
"""


def default_folder() -> str:
    return os.path.join(sys.prefix, "lib", "jitort")


def write_library(folder: str) -> str:
    """Its path. A program that has the earlier one open keeps running."""
    content, path = library_content(), os.path.join(os.path.abspath(folder), SONAME)
    os.makedirs(folder, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:
        Path(scratch, SONAME).write_bytes(content)
        os.chmod(os.path.join(scratch, SONAME), 0o755)
        os.symlink(SONAME, os.path.join(scratch, LINKER_NAME))
        for name in SONAME, LINKER_NAME:
            os.replace(os.path.join(scratch, name), os.path.join(folder, name))
    return path


def link_into_stand_in(path: str) -> None:
    """onnxruntime-genai and others look for the library within the package `onnxruntime`, as `jitort exec` gives it."""
    link = Path(SITE, "onnxruntime", "capi", SONAME)
    link.unlink(missing_ok=True)
    link.symlink_to(path)


def library_content() -> bytes:
    require_elf("This command")
    exports = {function.name: stub_name(slot) for slot, function in FUNCTIONS.items() if slot < 0}
    return shared_library(
        _objects(),
        ARCHITECTURE,
        soname=SONAME,
        exports={"OrtGetApiBase": "get_api_base", **exports},
        needed=["libc.so.6", "libdl.so.2", "libpthread.so.0"],
        versions=[f"VERS_1.{minor}.{patch}" for minor in range(NEWEST_VERSION + 1) for patch in range(10)],
        data=_data(),
        stays_loaded=True,
    )


@cache
def _objects() -> list[bytes]:
    return objects_with_stubs([boot.enter, boot.get_api_base], ARCHITECTURE)


def _data() -> Mapping[str, Block]:
    facts = {"path": ascii(_import_path()), "version": ascii(_PYTHON_VERSION), "prefix": ascii(sys.prefix)}
    texts = {
        "executable": sys.executable,
        "libpython": python_library()[0],
        "python_version": _PYTHON_VERSION,
        "first_script": _FIRST_SCRIPT.format(**facts),
        "script": _SCRIPT.format(**facts),
    }
    zeros = {"state": boot.State.SIZE, "status": boot.PyStatus.SIZE, "config": boot.CONFIG_BYTES}
    zeros |= {"failure": boot.FAILURE_BYTES, "mutex": _MUTEX_BYTES, "held_for_fork": 8}
    return {
        "api_base": ["get_api", "get_version_string"],
        "api": [*map(stub_name, range(SLOT_COUNT))],
        "argv": ["executable"],
        **{name: os.fsencode(text) + b"\0" for name, text in texts.items()},
        **{name: bytes(size) for name, size in zeros.items()},
    }


def _import_path() -> list[str]:
    """With what PYTHONPATH and the user's own packages add, but not the folder in which the command happened to run."""
    folders = sys.path if sys.flags.safe_path else sys.path[1:]
    return list(dict.fromkeys([*map(os.path.abspath, filter(None, folders)), os.path.dirname(PACKAGE)]))
