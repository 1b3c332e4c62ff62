"""The error bounds that ir/maths.py states for float32."""

import math

import numpy as np
import pytest
from support import RANDOM, run

FUNCTIONS = {"Exp": (np.exp, 3), "Log": (np.log, 4), "Tanh": (np.tanh, 8), "Erf": (np.vectorize(math.erf), 8)}
FUNCTIONS |= {"Sin": (np.sin, 1), "Cos": (np.cos, 1)}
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
