"""jitort, under onnxruntime's name."""

import jitort as _jitort
from jitort.compat import real_package as _real_package

from . import capi as capi

if _real := _real_package():
    __path__.append(_real)  # for quantization, tools and datasets

__version__ = version = "1.32.0"  # the release whose API this is; callers compare it with their minimum
package_name, cuda_version = "onnxruntime", ""

# The exception called NotImplemented would hide the built-in from anyone who imports `*`.
__all__ = [name for name in _jitort.__all__ if name != "NotImplemented"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'onnxruntime' has no attribute {name!r}")
    return getattr(_jitort, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def get_version_string() -> str:
    return __version__


def print_debug_info() -> None:
    print(f"onnxruntime {__version__} is served by {_jitort.get_build_info()}")
