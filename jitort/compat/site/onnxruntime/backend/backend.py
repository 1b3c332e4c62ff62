from jitort.backend import *  # noqa: F403
from jitort.backend import _Backend

OnnxRuntimeBackend = _Backend
