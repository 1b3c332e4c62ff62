"""Everything in jitort, and the exceptions that callers import although jitort never raises them."""

from jitort import *  # noqa: F403
from jitort import Error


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


class ModelLoadCanceled(Error):
    code, status = 12, "MODEL_LOAD_CANCELED"


class ModelRequiresCompilation(Error):
    code, status = 13, "MODEL_REQUIRES_COMPILATION"


class NotFound(Error):
    code, status = 14, "NOT_FOUND"


class DeviceReset(Error):
    code, status = 15, "DEVICE_RESET"
