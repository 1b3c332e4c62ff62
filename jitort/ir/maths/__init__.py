"""The elementary functions as plain arithmetic, which vectorises.

Errors are in units in the last place (ulp) of the exact result, and hold with and without fused multiply-add. NaN,
infinities and zeros give what IEEE says. Left to the C library are `pow`, `erf` and `fmod` of float64.
"""

from __future__ import annotations

from collections.abc import Callable

from jitort.ir.dtypes import FLOAT32, DType
from jitort.ir.expr import Expr
from jitort.ir.maths import angles, growth, single

EXPANSIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": single.exp,
    "log": growth.log,
    "tanh": single.tanh,
    "erf": single.erf,
}
_OF_BOTH: dict[str, Callable[..., Expr]] = {
    **{name: getattr(growth, name) for name in ("exp", "log", "tanh", "sinh", "cosh", "asinh", "acosh", "atanh")},
    **{name: getattr(angles, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
}
_OF_SINGLE: dict[str, Callable[..., Expr]] = _OF_BOTH | EXPANSIONS | {"pow": growth.power, "rem": growth.remainder}


def expansion(call: Expr) -> Expr | None:
    """The arithmetic for an elementary function of floats, unless the C library is to compute it."""
    function = (_OF_SINGLE if call.dtype is FLOAT32 else _OF_BOTH).get(call.subject if call.op == "libm" else call.op)
    return function(*call.args) if function and call.dtype.is_float else None


def calls_library(op: str, dtype: DType) -> bool:
    """Whether its last bits may be the C library's own, or those of a fused float64. Then it cannot be folded."""
    return op == "libm" or (op in EXPANSIONS and dtype is not FLOAT32)
