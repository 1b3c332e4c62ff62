"""From a seed to a case."""

from . import control, elementwise, products, views  # noqa: F401 (They register their moves.)
from .builder import Builder
from .outliers import outlier_case


def generate(seed):
    return outlier_case(seed) if seed % 8 == 7 else Builder(seed).case()
