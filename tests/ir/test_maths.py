"""The error bounds that ir/maths states."""

import math

import numpy as np
import pytest
from support import RANDOM, run

from jitort.runtime.system.libraries import ARCHITECTURE

FUNCTIONS = {"Exp": (np.exp, 3), "Log": (np.log, 4), "Tanh": (np.tanh, 8), "Erf": (np.vectorize(math.erf), 8)}
FUNCTIONS |= {"Sin": (np.sin, 1), "Cos": (np.cos, 1)}
FUNCTIONS |= {"Tan": (np.tan, 1), "Atan": (np.arctan, 4), "Asin": (np.arcsin, 4), "Acos": (np.arccos, 4)}
FUNCTIONS |= {"Sinh": (np.sinh, 8), "Cosh": (np.cosh, 8), "Asinh": (np.arcsinh, 8), "Acosh": (np.arccosh, 8)}
FUNCTIONS |= {"Atanh": (np.arctanh, 8)}
OF_DOUBLES = {name: bound for name, (_, bound) in FUNCTIONS.items() if name != "Erf"}
OF_DOUBLES |= {"Exp": 2, "Tanh": 4, "Sin": 4, "Cos": 4, "Tan": 8}
FLUSHED = 2.0**-125

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(scope="module")
def x():
    """Floats of every magnitude, and many more where the functions bend."""
    everywhere = np.arange(0, 1 << 32, 9973).astype(np.uint32).view(np.float32)
    return np.concatenate([everywhere, *[np.float32(RANDOM.uniform(-end, end, 200_000)) for end in (2, 10, 90)]])


@pytest.mark.parametrize("operator", FUNCTIONS)
def test_error_bound(operator, x):
    function, bound = FUNCTIONS[operator]
    (got,), exact = run(f"y = {operator}(x)", dict(x=x)), function(np.float64(x))
    nearest = np.float32(exact)
    finite = np.isfinite(nearest)
    np.testing.assert_array_equal(got[~finite], nearest[~finite])
    flushed = (got == 0) & (exact < FLUSHED) & (operator == "Exp")
    errors = abs(got - exact) / np.spacing(abs(nearest))
    assert errors[finite & ~flushed].max() <= bound


@pytest.mark.parametrize("operator", FUNCTIONS)
def test_special_values(operator):
    x = np.float32([0, -0.0, np.inf, -np.inf, np.nan])
    (got,), want = run(f"y = {operator}(x)", dict(x=x)), np.float32(FUNCTIONS[operator][0](x))
    assert list(map(repr, got)) == list(map(repr, want))


@pytest.mark.parametrize("operator", ["Sin", "Cos"])
def test_waves_near_their_zeros(operator):
    x = np.float32(np.arange(1, 700_000) * np.pi / 2)
    (got,), exact = run(f"y = {operator}(x)", dict(x=x)), FUNCTIONS[operator][0](np.float64(x))
    assert (abs(got - exact) <= np.spacing(abs(np.float32(exact)))).all()


@pytest.mark.parametrize("operator", ["Tanh", "Erf"])
def test_saturation(operator, x):
    (got,) = run(f"y = {operator}(x)", dict(x=x))
    assert np.nanmax(abs(got)) == 1
    assert (abs(got[abs(x) > 10]) == 1).all()


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="the exact values need a wider float")
@pytest.mark.parametrize("cpu", ["", "x86-64"] if ARCHITECTURE == "x86_64" else [""])
@pytest.mark.parametrize("operator", OF_DOUBLES)
def test_error_bound_of_doubles(operator, cpu, monkeypatch):
    monkeypatch.setenv("JITORT_CPU", cpu)
    everywhere = RANDOM.integers(0, 1 << 64, 50_000, np.uint64).view(np.float64)
    bends = [RANDOM.uniform(-end, end, 30_000) for end in (1, 3, 30, 750)]
    near = [1 + RANDOM.standard_normal(5000) * 1e-9, np.arange(1, 20_000) * np.pi / 2]
    x = np.concatenate([everywhere, *bends, *near, [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 5e-324]])
    (got,), exact = run(f"y = {operator}(x)", dict(x=x), opset=22), FUNCTIONS[operator][0](np.longdouble(x))
    nearest = np.float64(exact)
    is_plain = np.isfinite(nearest) & (nearest != 0)
    assert list(map(repr, got[~is_plain])) == list(map(repr, nearest[~is_plain]))
    assert (abs(got - exact) / np.spacing(abs(nearest)))[is_plain].max() <= OF_DOUBLES[operator]


@pytest.mark.parametrize(("call", "function", "bound"), [("Pow", np.power, 1), ("Mod<fmod=1>", np.fmod, 0)])
def test_functions_of_two(call, function, bound, x):
    edges = np.float32([0, 0.5, 1, 2, 3, 2.5, 1e-45, 3e38, 2**24 + 2, np.inf, np.nan])
    a, b = (each.ravel() for each in np.meshgrid(*[np.concatenate([edges, -edges])] * 2))
    a, b = np.concatenate([a, x, x]), np.concatenate([b, RANDOM.permutation(x), np.rint(x[::-1] % 9) - 4])
    (got,), exact = run(f"y = {call}(a, b)", dict(a=a, b=b)), function(np.float64(a), np.float64(b))
    nearest = np.float32(exact)
    is_plain = np.isfinite(nearest) & (nearest != 0)
    np.testing.assert_array_equal(got[~is_plain], nearest[~is_plain])
    np.testing.assert_array_equal(np.signbit(got[nearest == 0]), np.signbit(nearest[nearest == 0]))
    assert (abs(got - exact) / np.spacing(abs(nearest)))[is_plain].max() <= bound
