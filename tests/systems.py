"""What a system may lack, as marks that skip a test and give the reason."""

import os
import subprocess
import sys
import tempfile
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

from jitort.runtime.system.removal import remove

IS_WINDOWS = sys.platform == "win32"

# A process that is started with `OWN_CONSOLE` and runs `CTRL_C` interrupts itself and its children, as the key would.
OWN_CONSOLE = {"creationflags": subprocess.CREATE_NO_WINDOW} if IS_WINDOWS else {"start_new_session": True}
CTRL_C = "import os, signal; os.killpg(os.getpid(), signal.SIGINT)"
if IS_WINDOWS:
    CTRL_C = (
        "import ctypes; (k := ctypes.windll.kernel32).SetConsoleCtrlHandler(0, 0); k.GenerateConsoleCtrlEvent(0, 0)"
    )


def delete(path):
    """Even a file that is still mapped."""
    remove(str(path), os.path.join(os.path.dirname(os.environ["JITORT_CACHE_DIR"]), "deleted"))


def _makes_links():
    """Windows needs a privilege for it, and Wine only pretends to."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            (link := Path(folder, "link")).symlink_to("file")
        except OSError:
            return False
        return link.is_symlink()


def on_linux(reason):
    return pytest.mark.skipif(sys.platform != "linux", reason=reason)


def not_on_windows(reason):
    return pytest.mark.skipif(IS_WINDOWS, reason=reason)


needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="This system has no fork")
needs_links = pytest.mark.skipif(not _makes_links(), reason="This system makes no symbolic links")
needs_modes = not_on_windows("Windows has no modes of files")
needs_proc = on_linux("Only Linux has /proc")
needs_onnxruntime = pytest.mark.skipif(not PathFinder.find_spec("onnxruntime"), reason="onnxruntime is not installed")
