"""Everything in jitort, and the exceptions that callers import although jitort never raises them."""

from enum import IntEnum
from importlib import import_module

import jitort
from jitort import Error

_QUANTIZERS = [
    f"quantize_{name}" for name in ("matmul_2bits", "matmul_4bits", "matmul_8bits", "matmul_bnb4", "qdq_matmul_4bits")
]


def __getattr__(name: str) -> object:
    if name in _QUANTIZERS:
        return getattr(import_module("jitort.compat.quantizers"), name)
    if name not in jitort.__all__:
        raise AttributeError(f"onnxruntime.capi has no attribute {name!r} in jitort")
    return getattr(jitort, name)


def get_version_string() -> str:
    return import_module("onnxruntime").__version__


def get_default_session_options() -> jitort.SessionOptions:
    return jitort.SessionOptions()


class ArenaExtendStrategy(IntEnum):
    kNextPowerOfTwo = 0
    kSameAsRequested = 1


kNextPowerOfTwo, kSameAsRequested = ArenaExtendStrategy


class NoModel(Error):
    code, status = 4, "NO_MODEL"


class EngineError(Error):
    code, status = 5, "ENGINE_ERROR"


class RuntimeException(Error):
    code, status = 6, "RUNTIME_EXCEPTION"


class ModelLoaded(Error):
    code, status = 8, "MODEL_LOADED"


class EPFail(Error):
    code, status = 11, "EP_FAIL"


class ModelRequiresCompilation(Error):
    code, status = 13, "MODEL_REQUIRES_COMPILATION"


class NotFound(Error):
    code, status = 14, "NOT_FOUND"


class DeviceReset(Error):
    code, status = 15, "DEVICE_RESET"


__all__ = [*jitort.__all__, *_QUANTIZERS, "ArenaExtendStrategy", "get_default_session_options"]
__all__ += [name for name, value in list(globals().items()) if isinstance(value, type) and issubclass(value, Error)]
