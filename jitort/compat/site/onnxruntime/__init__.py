"""jitort, under onnxruntime's name."""

import jitort as _jitort

from . import capi as capi

# The exception called NotImplemented would hide the built-in from anyone who imports `*`.
globals().update({name: getattr(_jitort, name) for name in _jitort.__all__ if name != "NotImplemented"})

__version__ = "1.32.0"  # the release whose API this is; callers compare it with their minimum


def get_version_string() -> str:
    return __version__
