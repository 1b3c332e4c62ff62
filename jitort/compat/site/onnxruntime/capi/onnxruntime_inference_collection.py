from jitort import OrtDevice
from jitort.runtime.session.base import Session as Session

from ._pybind_state import __getattr__ as __getattr__


def get_ort_device_type(device_type: str) -> int:
    return OrtDevice.make(device_type).device_type()
