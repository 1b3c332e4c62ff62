"""What the process has used."""

from __future__ import annotations

import ctypes
import re
import sys
from contextlib import suppress

from jitort.runtime.system.libraries import declare

_THIS_PROCESS = -1  # as a handle on Windows


def peak_memory() -> int | None:
    """The most bytes that have been resident at once, if the system tells."""
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS
        ask = declare("K32GetProcessMemoryInfo", ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32)
        return counters[1] if ask(_THIS_PROCESS, counters, ctypes.sizeof(counters)) else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with suppress(OSError), open("/proc/self/status", "rb") as status:  # `getrusage` would count the parent's too.
        if found := re.search(rb"VmHWM:\s*(\d+) kB", status.read()):
            return int(found[1]) << 10
    return None
