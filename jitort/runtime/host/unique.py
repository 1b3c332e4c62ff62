"""Unique, for strings."""

from __future__ import annotations

import numpy as np

from jitort.runtime.host.registry import host_operator


@host_operator("Unique")
def unique(x: np.ndarray, *, axis: int | None, sorted: int) -> tuple[np.ndarray, ...]:
    codes = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # numpy cannot compare slices of objects.
    _, firsts, inverse, counts = np.unique(codes, True, True, True, axis)
    order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
    return np.take(x, firsts[order], axis), firsts[order], np.argsort(order)[inverse.reshape(-1)], counts[order]
