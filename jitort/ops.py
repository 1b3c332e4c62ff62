"""Every operator as a function on arrays, such as `jitort.ops.Softmax(x, axis=0)`.

A call runs a model of one node whose sizes are all open, so another shape seldom needs another compilation.
"""

from __future__ import annotations

import typing as _typing


def __getattr__(name: str) -> _typing.Callable[..., _typing.Any]:
    if not name[:1].isupper() or name not in __dir__():  # Tools probe for other names, and should not load onnx.
        raise AttributeError(f"There is no operator named {name!r}")
    from jitort.tools.single_operator import Operator

    return globals().setdefault(name, Operator(name))


def __dir__() -> list[str]:
    from jitort.tools.single_operator import domains

    return sorted(domains())
