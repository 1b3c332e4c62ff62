"""Casts, and the codec of the narrow types."""

import ml_dtypes
import numpy as np
import pytest
from support import RANDOM, agrees, assert_same, run

from jitort.ir import dtypes
from jitort.ir.errors import InvalidArgument

NARROW = [dtype for dtype in dtypes.BY_CODE.values() if dtype is not dtype.wide and dtype is not dtypes.STRING]
SIGNED_FLOATS = [dtype for dtype in NARROW if dtype.is_float and dtype is not dtypes.FLOAT8E8M0]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def all_values(dtype):
    return np.arange(1 << dtype.bits).astype(f"u{dtype.itemsize}").view(dtype.numpy)


def assert_identical(got, want):
    assert_same(got, want, rtol=0, atol=0)
    numbers = ~np.isnan(want.astype(np.float64))
    assert got[numbers].tobytes() == want[numbers].tobytes()


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_code_is_read_and_written(dtype):
    x = all_values(dtype)
    wide, same = run(f"wide = Cast<to=1>(x)  same = Cast<to={dtype.code}>(x)", dict(x=x), "wide same", 29)
    assert_identical(wide, x.astype(np.float32))
    assert_identical(same, x)


@pytest.mark.parametrize("dtype", SIGNED_FLOATS, ids=str)
def test_rounding_around_every_tie(dtype):
    values = np.unique(all_values(dtype).astype(np.float64))
    values = values[np.isfinite(values)]
    ties = np.float32([*(values[1:] + values[:-1]) / 2, values[-1] * 1.5 - values[-2] / 2])
    anything = RANDOM.integers(0, 1 << 32, 1000, np.uint32).view(np.float32)
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), anything])
    x = np.append(x, np.float32([np.inf, -np.inf, np.nan, -0.0]))
    nodes = f"y = Cast<to={dtype.code}, saturate=0>(x)  back = Cast<to=1>(y)  limited = Cast<to={dtype.code}>(x)"
    y, back, limited = run(nodes, dict(x=x), "y back limited", 29)
    assert_identical(y, x.astype(dtype.numpy))
    assert_identical(back, x.astype(dtype.numpy).astype(np.float32))
    largest = float(ml_dtypes.finfo(dtype.numpy).max) if dtype.bits == 8 else np.inf
    assert_identical(limited, x.clip(-largest, largest).astype(dtype.numpy))


def test_small_integers_wrap_and_floats_truncate():
    feeds = dict(n=np.int32([-9, -8, 7, 8]), x=np.float32([-8.5, -0.5, 7.9, 8, np.nan]))
    wrapped, truncated = run("a = Cast<to=22>(n)  b = Cast<to=22>(x)", feeds, "a b")
    assert (wrapped.tolist(), truncated.tolist()) == ([7, -8, 7, -8], [-8, 0, 7, 0, 0])


def test_doubles_are_rounded_once():
    x = np.array([1 + 2**-11 + 2**-40, 1 + 3 * 2**-11 - 2**-40, 2**-25 + 2**-70, 1e300, -1e-300, np.nan])
    assert_identical(run("y = Cast<to=10>(x)", dict(x=x))[0], x.astype(np.float16))


@pytest.mark.parametrize(("mode", "want"), [("up", [2, 2, 4]), ("down", [1, 1, 4]), ("nearest", [1, 2, 4])])
def test_powers_of_two(mode, want):
    x = np.float32([1.25, 1.5, 4, 0, np.inf, np.nan])
    (y,) = run(f'y = Cast<to=24, round_mode="{mode}">(x)', dict(x=x), opset=24)
    assert_identical(y.astype(np.float32), np.float32([*want, 2.0**-127, 2.0**127, np.nan]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.bool_])
def test_strings_from_numbers(dtype):
    agrees("y = Cast<to=8>(x)", dict(x=np.array([0, -1.5, 1 / 3, 1e15, 123456789]).astype(dtype)))


def test_numbers_from_strings():
    agrees("y = Cast<to=1>(x)", dict(x=np.array(["1e-5", "+INF", "-inf", "NaN", "3.25"], object)))
    agrees("y = Cast<to=7>(x)", dict(x=np.array(["9007199254740993", "-4", "100.5"], object)))
    with pytest.raises(InvalidArgument, match="'four' is not a number"):
        run("y = Cast<to=1>(x)", dict(x=np.array(["four"], object)))
