"""What shares a kernel, and what is compiled only once."""

import numpy as np
import pytest
from support import agrees, i64, model_for, rand, session

from jitort.codegen.verifier import MalformedKernel, verify
from jitort.ir.dtypes import FLOAT32, INT32
from jitort.ir.expr import as_expr
from jitort.ir.loops import Buffer, Builder, Kernel, Register, Store
from jitort.ir.printer import Printer
from jitort.ir.sizes import Var

WEIGHTS = dict(w=rand(24, 24), b=rand(24), last=i64([-1]), eps=np.float32(1e-5), heads=i64([0, 0, 3, 8]))
LAYER_NORM = """mean = ReduceMean(x, last)  d = Sub(x, mean)  s = Mul(d, d)  var = ReduceMean(s, last)
                v = Add(var, eps)  sd = Sqrt(v)  n = Div(d, sd)  y = Mul(n, b)"""


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Transpose(x)  e = Exp(t)  s = Sigmoid(e)  y = Mul(e, s)",
        LAYER_NORM,
        "a = Add(x, b)  y = Softmax(a)",
        "y = Softmax<axis=1>(x)",
        "m = MatMul(x, w)  a = Add(m, b)  g = Gelu(a)  y = Add(g, x)",
        "m = MatMul(x, w)  r = Reshape(m, heads)  t = Transpose<perm=[0,2,1,3]>(r)  y = Tanh(t)",
    ],
)
def test_one_kernel(nodes):
    feeds = dict(x=rand(2, 9, 24))
    agrees(nodes, feeds, **WEIGHTS)
    opened = session(model_for(nodes, feeds, **WEIGHTS))
    opened.run(None, feeds)
    assert opened.cache_info().kernels == 1


def test_equal_layers_share_a_kernel():
    nodes = " ".join(f"m{n} = MatMul({f'r{n - 1}' if n else 'x'}, w{n})  r{n} = Relu(m{n})" for n in range(6))
    feeds = dict(x=rand(5, 24))
    opened = session(model_for(nodes, feeds, "r5", **{f"w{n}": rand(24, 24) for n in range(6)}))
    opened.run(None, feeds)
    assert opened.cache_info().kernels == 1


def scaled_copy(factor):
    b, task, source, result = Builder(), Var(4, "task"), Buffer(FLOAT32, 32), Buffer(FLOAT32, 32)
    for i in b.loop(8):
        b.store(result[task * 8 + i], source[task * 8 + i] * factor)
    return Kernel(task, b.block, 32)


def test_layers_that_differ_only_in_a_number_share_a_kernel():
    nodes = " ".join(f"m{n} = MatMul({f'r{n - 1}' if n else 'x'}, w)  r{n} = Mul(m{n}, s{n})" for n in range(4))
    feeds, weights = dict(x=rand(5, 24)), {f"s{n}": np.float32(0.1 + n / 10) for n in range(4)} | {"w": rand(24, 24)}
    agrees(nodes, feeds, "r3", atol=1e-4, **weights)
    opened = session(model_for(nodes, feeds, "r3", **weights))
    opened.run(None, feeds)
    assert opened.cache_info().kernels == 1


def test_printed_kernels_differ_only_if_they_do():
    assert "for i0 < 8:\n    buf0[8*task0 + i0] = (buf1[8*task0 + i0] * 2.0:float)" in Printer(scaled_copy(2.0)).text
    assert len({Printer(scaled_copy(factor)).text for factor in (2.0, 2.0, 0.0, -0.0)}) == 3


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Buffer(FLOAT32, 3)[Var(3)], "outside its loop"),
        (Register(FLOAT32).value, "before it is assigned"),
        (as_expr(1, INT32), "changes the type"),
    ],
)
def test_verifier_refuses(value, message):
    with pytest.raises(MalformedKernel, match=message):
        verify(Kernel(Var(1), [Store(Buffer(FLOAT32, 1)[0], value)], 1), ())
