"""Reductions, normalisations and losses."""

import numpy as np
import pytest
from support import RANDOM, agrees, assert_same, each, i64, rand, run

from jitort.ir.errors import InvalidArgument

REDUCTIONS = ["Sum", "Prod", "Mean", "Max", "Min", "SumSquare", "L1", "L2", "LogSum", "LogSumExp"]


@pytest.mark.parametrize(("axes", "keepdims"), [([-1], 1), ([0, 2], 0), ([1], 0), ([], 1)])
def test_reductions(axes, keepdims):
    nodes, outputs = each([f"Reduce{name}<keepdims={keepdims}>(x, axes)" for name in REDUCTIONS])
    agrees(nodes, dict(x=1 + rand(3, 4, 19) / 8), outputs, axes=i64(axes))


def test_integer_reductions_with_axes_as_an_attribute():
    nodes, outputs = each([f"Reduce{name}<axes=[1]>(x)" for name in REDUCTIONS[:8]])
    agrees(nodes, dict(x=RANDOM.integers(-9, 9, (4, 5), np.int32)), outputs, opset=11)


def test_reductions_of_nothing():
    nodes, outputs = each([f"Reduce{name}(x, axes)" for name in REDUCTIONS])
    agrees(nodes, dict(x=rand(3, 0)), outputs, axes=i64([1]))


def test_log_sum_exp_of_infinities():
    x = np.float32([[-np.inf, -np.inf], [np.inf, 1], [1000, 1000], [np.nan, 0]])
    assert_same(run("y = ReduceLogSumExp<keepdims=0>(x, last)", dict(x=x), last=i64([1])), [np.logaddexp(*x.T)])


@pytest.mark.parametrize("shape", [(5, 37), (1, 4)])
def test_positions_of_ties(shape):
    calls = [f"Arg{m}<axis={a}, select_last_index={s}>(x)" for m in ("Max", "Min") for a in (0, -1) for s in (0, 1)]
    nodes, outputs = each(calls)
    agrees(nodes, dict(x=np.rint(rand(*shape))), outputs)


def test_position_within_nothing_is_an_error():
    with pytest.raises(InvalidArgument, match="is empty"):
        run("y = ArgMax(x)", dict(x=rand(0, 3)))


def test_running_sums():
    nodes, outputs = each([f"CumSum<exclusive={e}, reverse={r}>(x, axis)" for e in (0, 1) for r in (0, 1)])
    agrees(nodes, dict(x=rand(2, 5, 3), axis=i64(-2)), outputs)


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_family(opset):
    nodes, outputs = each(
        [f"{name}{axis}(x)" for name in ("Softmax", "LogSoftmax", "Hardmax") for axis in ("", "<axis=0>")]
    )
    agrees(nodes, dict(x=rand(2, 3, 21)), outputs, opset)


def test_log_softmax_of_a_near_certainty():
    (y,) = run("y = LogSoftmax(x)", dict(x=np.float32([[0, -30], [5, 5]])))
    assert_same(y, np.float32([[-np.exp(-30), -30], [-np.log(2), -np.log(2)]]), rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    "call",
    [
        "BatchNormalization(x, scale, bias, mean, variance)",
        "InstanceNormalization(x, scale, bias)",
        "GroupNormalization<num_groups=2>(x, scale, bias)",
        "LayerNormalization(x, row, row)",
        "RMSNormalization(x, row)",
        "MeanVarianceNormalization(x)",
        "LpNormalization<axis=1, p=1>(x)",
        "LRN<size=3, alpha=0.5>(x)",
    ],
)
def test_normalisations(call):
    weights = dict(scale=rand(6), bias=rand(6), mean=rand(6), variance=1 + abs(rand(6)), row=rand(19))
    agrees(f"y = {call}", dict(x=rand(2, 6, 3, 19)), opset=23, **weights)


def test_parameters_must_fit_the_channels():
    with pytest.raises(InvalidArgument, match=r"channels must have the shape \[3\], not \[2\]"):
        run("y = InstanceNormalization(x, p, p)", dict(x=rand(1, 3, 4), p=rand(2)))


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_cross_entropy(reduction):
    feeds = dict(x=rand(2, 4, 3), labels=i64([[0, -100, 3], [2, 1, -100]]), weights=abs(rand(4)))
    agrees(f'y = SoftmaxCrossEntropyLoss<ignore_index=-100, reduction="{reduction}">(x, labels, weights)', feeds)


def test_unknown_label_is_an_error():
    with pytest.raises(InvalidArgument, match="not one of the classes"):
        run("y = NegativeLogLikelihoodLoss(x, labels)", dict(x=rand(2, 4), labels=i64([0, 4])))
