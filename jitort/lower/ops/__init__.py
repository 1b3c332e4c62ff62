"""What each operator means, with one file for each family of operators."""

import pkgutil
from functools import cache
from importlib import import_module


@cache
def register_all() -> None:
    for family in pkgutil.walk_packages(__path__, f"{__name__}."):
        import_module(family.name)
