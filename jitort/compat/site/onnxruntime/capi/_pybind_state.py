from . import onnxruntime_pybind11_state as _state

__all__ = _state.__all__


def __getattr__(name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(_state, name)
