import numpy as np
import pytest
from support import assert_same, i64, rand

import jitort
from jitort import compiler, ops


def test_new_shapes_compile_nothing(monkeypatch):
    ops.MatMul(rand(5, 6), rand(6, 7))
    monkeypatch.setattr(compiler, "lower_stage", None)
    for m, k, n in (9, 40, 33), (3, 3, 3), (70, 2, 5):
        a, b = rand(m, k), rand(k, n)
        assert_same(ops.MatMul(a, b), a @ b)


def test_attributes_and_inputs_that_are_left_out():
    a, b = rand(3, 4), rand(5, 4)
    assert_same(ops.Gemm(a, b, transB=True, alpha=2), 2 * a @ b.T)
    assert_same(ops.Clip(a, None, 0.5), np.minimum(a, 0.5))
    assert_same(ops.Cast(a, to=np.float64), a.astype(np.float64))
    assert_same(ops.ConstantOfShape([2], value=i64([7])), i64([7, 7]))
    assert_same(ops.ReduceSum(a, axes=[0], keepdims=0, opset=11), a.sum(0))


def test_python_numbers_take_the_type_that_they_must_match():
    assert_same(ops.Add(np.arange(3, dtype=np.int32), 1), np.arange(1, 4, dtype=np.int32))
    assert_same(ops.Reshape(np.arange(6.0), [2, -1]), np.arange(6.0).reshape(2, 3))
    with pytest.raises(jitort.InvalidArgument, match="must match"):
        ops.Add(i64([1]), 0.5)


def test_several_outputs():
    x = rand(6)
    assert_same(list(ops.TopK(x, [2])), [np.sort(x)[:3:-1], np.argsort(-x)[:2]])
    assert_same(list(ops.Split(x, [2, 4])), [x[:2], x[2:]])
    assert_same(ops.LayerNormalization(x, np.ones_like(x), outputs=2)[1], x.mean(keepdims=True))


def test_other_domains_and_sequences():
    x = rand(2, 3)
    assert_same(ops.Binarizer(x), (x > 0).astype(np.float32))
    assert_same(ops.FusedMatMul(x, x, transB=1), x @ x.T)
    assert_same(ops.ConcatFromSequence([x, x], axis=0), np.concatenate([x, x]))


def test_mistakes():
    with pytest.raises(AttributeError, match="Nothing"):
        ops.Nothing(rand(2))
    with pytest.raises(jitort.InvalidGraph, match="unknown attribute 'axes'"):
        ops.Softmax(rand(2), axes=0)
    with pytest.raises(jitort.InvalidArgument, match="'axis'"):
        ops.Softmax(rand(2), axis="last")
    with pytest.raises(jitort.Error, match="MatMul"):
        ops.MatMul(rand(2, 3), rand(4, 5))
