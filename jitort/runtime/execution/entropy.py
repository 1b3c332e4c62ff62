"""What generated code makes its random numbers from."""

from __future__ import annotations

import operator
import os

from jitort.ir.compiled.structs import Words

_chosen_seed: int | None = None


def set_seed(seed: int) -> None:
    """Fix the values of random operators that have no seed of their own, in sessions that are created from now on."""
    global _chosen_seed
    _chosen_seed = operator.index(seed) % 2**64


def new_entropy() -> Words:
    """A session's seed, and the count of the random streams that its runs have drawn."""
    return Words.new([int.from_bytes(os.urandom(8)) if _chosen_seed is None else _chosen_seed, 0])
