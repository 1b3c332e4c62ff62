"""What each operator means, a file to a family."""

import pkgutil
from functools import cache
from importlib import import_module


@cache
def register_all() -> None:
    for family in pkgutil.walk_packages(__path__, f"{__name__}."):
        import_module(family.name)
