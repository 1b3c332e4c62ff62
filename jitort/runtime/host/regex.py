"""Regular expressions."""

import numpy as np

from jitort.runtime.host.patterns import compile_pattern
from jitort.runtime.host.registry import host_operator


@host_operator("RegexFullMatch")
def regex_full_match(x: np.ndarray, *, pattern: str = "") -> np.ndarray:
    matches = compile_pattern(pattern).fullmatch
    return np.fromiter(map(bool, map(matches, x.ravel().tolist())), bool, x.size).reshape(x.shape)
