"""Elementwise operators and activations."""

import numpy as np
import pytest
from support import agrees, assert_same, each, rand, run

from jitort.ir.errors import Fail

SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, -2.5, 1e-20, -1e-20, 30, -30, 1e30, -1e30, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize(
    "operators",
    [
        "Neg Abs Sqrt Exp Log Tanh Erf Floor Ceil Round Sign Reciprocal IsNaN IsInf",
        "Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh",
        "Relu LeakyRelu ThresholdedRelu Elu Selu Celu<alpha=2.0> Sigmoid HardSigmoid HardSwish Softplus Softsign",
        'Mish Gelu Gelu<approximate="tanh"> Shrink<bias=0.25>',
    ],
)
def test_unary(operators):
    nodes, outputs = each([f"{operator}(x)" for operator in operators.split()])
    agrees(nodes, dict(x=2 * rand(3, 23)), outputs)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_binary(dtype):
    operators = "Add Sub Mul Div Mod<fmod=1> Max Min Equal Less LessOrEqual Greater GreaterOrEqual"
    nodes, outputs = each([f"{operator}(a, b)" for operator in operators.split()])
    agrees(nodes, dict(a=(9 * rand(2, 1, 19)).astype(dtype), b=np.array([[-3], [2], [7]], dtype)), outputs)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64])
def test_mod_takes_the_sign_of_the_divisor(dtype):
    a, b = np.arange(-9, 10).astype(dtype), np.array([[-3], [4]], dtype)
    (got,) = run("y = Mod(a, b)", dict(a=a, b=b), opset=29)
    assert got.tobytes() == np.mod(a, b).tobytes()


@pytest.mark.parametrize("operator", ["Div", "Mod"])
def test_integer_division_by_zero_is_an_error(operator):
    with pytest.raises(Fail, match="division by zero"):
        run(f"y = {operator}(a, b)", dict(a=np.int32([1, 2]), b=np.int32([1, 0])))


def test_constant_powers_keep_special_values():
    exponents = {f"e{n}": np.float32(e) for n, e in enumerate([0, 1, 2, 3, 4, 7, 0.5, -0.5, -1, -2, 1.5, 40])}
    nodes, outputs = each([f"Pow(x, {name})" for name in exponents])
    with np.errstate(all="ignore"):
        want = [np.float32(np.float_power(SPECIAL, np.full(SPECIAL.shape, e))) for e in exponents.values()]
    assert_same(run(nodes, dict(x=SPECIAL), outputs, **exponents), want, rtol=1e-6, atol=1e-37)


def test_integer_powers_are_exact():
    cases = [(3, 39, 3**39), (-2, 63, -(2**63)), (0, 0, 1), (5, -1, 0), (-1, -3, -1), (-1, 1000, 1), (0, 64, 0)]
    base, exponent, want = np.array(cases, np.int64).T
    assert_same(run("y = Pow(a, b)", dict(a=base, b=exponent)), [want])


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-6), (np.float64, 2e-15)])
def test_log1p_and_expm1_are_precise_near_zero(dtype, rtol):
    x = np.concatenate([SPECIAL, np.logspace(-44, 1, 200), -np.logspace(-44, 1, 200)]).astype(dtype)
    with np.errstate(all="ignore"):
        want = [np.log1p(x), np.expm1(x)]
    assert_same(run("a = Log1p(x)  b = Expm1(x)", dict(x=x), "a b", 29), want, rtol, atol=0)


def test_shifts_beyond_the_width():
    x, count = np.int8([[-100], [100]]), np.int8([-1, 0, 3, 7, 8, 127])
    nodes = 'a = BitShift<direction="LEFT">(x, n)  b = BitShift<direction="RIGHT">(x, n)'
    assert_same(run(nodes, dict(x=x, n=count), "a b", 29), [x << count, x >> count])


def test_clip_with_either_bound():
    nodes, outputs = each(["Clip(x)", "Clip(x, low)", 'Clip(x, "", high)', "Clip(x, low, high)", "Clip(x, high, low)"])
    agrees(nodes, dict(x=rand(40), low=np.array(-0.5, np.float32)), outputs, high=np.float32(0.25))
