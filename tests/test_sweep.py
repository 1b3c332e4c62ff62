"""A slice of the sweep, and the differences that it has found."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import agrees, assert_same, each, i64, model_for, rand, run, session
from sweep.compare import sweep

import jitort
from jitort.lower import registry, stage


@pytest.mark.parametrize("operator", ["ArgMin", "Concat", "Mod", "Pad", "Range", "Resize", "Slice", "StringSplit"])
def test_sweep(operator):
    assert sweep(operator, 0, 6) == (6, [])


def test_a_planted_fault_is_found(monkeypatch):
    assert stage.supported("Sub", 21)
    monkeypatch.setitem(registry.LOWERINGS, "Sub", [registry.Lowering(lambda a, b: a + b, 1)])
    assert sweep("Sub", 0, 3)[1]


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1])
def test_backward_slice_to_the_largest_integer(end):
    agrees("y = Slice(x, back, end, zero, back)", dict(x=rand(5), end=i64([end])), back=i64([-1]), zero=i64([0]))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Concat<axis=0>(a, b)",
        "s = SequenceConstruct(a, b)  y = ConcatFromSequence<axis=0>(s)",
    ],
)
def test_an_empty_part_may_have_another_shape(nodes):
    feeds = dict(a=rand(2, 4), b=rand(3, 4))
    opened = session(model_for(nodes, feeds, open_shapes=True))
    assert opened.run(None, feeds)[0].shape == (5, 4)
    assert_same(opened.run(None, feeds | dict(a=rand(0, 7))), [feeds["b"]])
    for misfit in rand(2, 0), rand(2, 3):
        with pytest.raises(jitort.Fail, match="cannot be joined"):
            opened.run(None, feeds | dict(a=misfit))


def test_a_nan_is_the_extreme_only_if_it_comes_first():
    x = np.float32([[np.nan, 1, 3, 2], [1, np.nan, 3, 0], [1, 3, 3, np.nan], [-np.inf, np.nan, -np.inf, np.nan]])
    nodes, outputs = each([f"Arg{end}<axis=1, select_last_index={n}>(x)" for end in ("Max", "Min") for n in (0, 1)])
    agrees(nodes, dict(x=x), outputs)


def test_sizes_from_floats():
    agrees("y = Range(a, b, c)", {name: np.array(value, np.float32) for name, value in zip("abc", (-1.8, 0.4, 0.2))})
    nodes = 'y = Resize<keep_aspect_ratio_policy="not_larger">(x, , , sizes)'
    agrees(nodes, dict(x=rand(22, 11)), sizes=i64([13, 99]))


def test_antialiased_bytes():
    x = np.random.default_rng(0).integers(0, 256, (1, 2, 11, 8), np.uint8)
    nodes, outputs = each([f'Resize<mode="{mode}", antialias=1>(x, , , sizes)' for mode in ("linear", "cubic")])
    agrees(nodes, dict(x=x), outputs, sizes=i64([1, 2, 4, 13]))


def test_same_padding_never_lengthens_a_transposed_convolution():
    agrees('y = ConvTranspose<strides=[3], auto_pad="SAME_UPPER">(x, w)', dict(x=rand(1, 2, 4)), w=rand(2, 3, 2))


@pytest.mark.parametrize("opset", [11, 21])
def test_a_pool_may_overhang_a_small_input(opset):
    window = "kernel_shape=[3], strides=[2]"
    nodes, outputs = each([f"MaxPool<{window}>(x)", f"AveragePool<{window}, count_include_pad=1>(x)"])
    agrees(nodes, dict(x=rand(1, 2, 2)), outputs, opset)


def test_only_spaces_divide_strings():
    nodes = "y, m = StringSplit(x)  z, n = StringSplit<maxsplit=1>(x)"
    agrees(nodes, dict(x=np.array([" a  b c  ", "  ", "a\tb\nc\u00a0d"], object)), "y m z n")


def test_dilated_columns_follow_the_standard():
    feeds = dict(x=rand(2, 4, 3))
    proto = model_for("y = Col2Im<strides=[3], dilations=[2], pads=[2, 1]>(x, a, b)", feeds, a=i64([6]), b=i64([2]))
    assert_same(session(proto).run(None, feeds), ReferenceEvaluator(proto).run(None, feeds))


@pytest.mark.parametrize("bins", [2, 9])
def test_a_one_sided_inverse_cuts_or_pads_its_bins(bins):
    x = rand(1, bins, 2)
    (y,) = run("y = DFT<inverse=1, onesided=1>(x, n)", dict(x=x), n=i64(6))
    assert_same(y[..., 0], np.fft.irfft(x[..., 0] + 1j * x[..., 1], 6).astype(np.float32))
