"""From a seed to a case."""

from . import control, elementwise, products, views  # noqa: F401 (They register their moves.)
from .builder import Builder


def generate(seed):
    return Builder(seed).case()
