"""Views, and the arithmetic on shapes that must leave neither a stage nor a Program for each size."""

import numpy as np
import onnxruntime
import pytest
from support import agrees, assert_same, i64, model_for, rand, session

import jitort

FAR = 2**63 - 1


def compiled_for(nodes, shapes, **weights):
    """Check the nodes on each shape, and tell what had to be compiled."""
    proto = model_for(nodes, {"x": rand(*shapes[0])}, open_shapes=True, **weights)
    ours, theirs = session(proto), session(proto, onnxruntime)
    for shape in shapes:
        feeds = {"x": rand(*shape)}
        assert_same(ours.run(None, feeds), theirs.run(None, feeds))
    return ours.cache_info()


@pytest.mark.parametrize(
    ("nodes", "shape", "weights"),
    [
        ("y = Reshape(x, to)", (2, 3, 4), {"to": [0, -1, 2]}),
        ("t = Transpose(x)  y = Reshape(t, to)", (2, 3, 4), {"to": [3, 8]}),
        ("y = Reshape<allowzero=1>(x, to)", (0, 3), {"to": [4, 0]}),
        ("y = Flatten<axis=-1>(x)", (2, 3, 4), {}),
        ("y = Flatten<axis=0>(x)", (2, 0), {}),
        ("y = Squeeze(x)", (1, 3, 1), {}),
        ("y = Unsqueeze(x, axes)", (2, 3), {"axes": [-1, 0]}),
        ("y = Expand(x, to)", (3, 1), {"to": [2, 1, 5]}),
        ("y = Tile(x, times)", (2, 3), {"times": [3, 2]}),
        ("n = Neg(x)  y = Concat<axis=-1>(x, n, x)", (2, 19), {}),
        ("a, b, y = Split<axis=1, num_outputs=3>(x)", (2, 7), {}),
        ("y = Shape<start=-2, end=9>(x)", (2, 3, 4), {}),
        ("y = Size(x)", (2, 3), {}),
    ],
)
def test_views(nodes, shape, weights):
    agrees(nodes, {"x": rand(*shape)}, **{name: i64(values) for name, values in weights.items()})


@pytest.mark.parametrize("bounds", [(1, FAR, 2), (-1, -FAR, -1), (-3, 4, 1), (5, 1, -2), (2, -2, 3)])
def test_a_slice_stays_symbolic(bounds):
    weights = {name: i64([bound]) for name, bound in zip(("start", "end", "step"), bounds)}
    info = compiled_for(
        "y = Slice(x, start, end, axes, step)", [(9,), (0,), (1,), (4,), (30,)], axes=i64([0]), **weights
    )
    assert info.compilations == 1


def test_shape_arithmetic_needs_one_stage():
    nodes = """s = Shape(x)  n = Gather(s, one)  twice = Mul(n, two)  half = Div(twice, two)  less = Sub(half, one)
               steps = Range(zero, less, one)  f = Cast<to=1>(steps)  grid = Expand(f, column)
               pair = Unsqueeze(less, first)  pads = Concat<axis=0>(none, pair, none, none)  y = Pad(grid, pads)"""
    weights = {"zero": 0, "one": 1, "two": 2, "first": [0], "none": [0], "column": [2, 1]}
    info = compiled_for(nodes, [(2, 5), (3, 9), (1, 40)], **{name: i64(value) for name, value in weights.items()})
    assert info.compilations == 1


@pytest.mark.parametrize(
    ("op", "number", "rounding", "stages"),
    [("Mul", 0.5, "Floor", 1), ("Div", 3, "Ceil", 1), ("Add", 1.25, "Identity", 1), ("Mul", 0.7, "Floor", 2)],
)
def test_float_arithmetic_on_sizes(op, number, stages, rounding):
    nodes = f"""s = Shape(x)  f = Cast<to=1>(s)  g = {op}(f, number)  r = {rounding}(g)  n = Cast<to=7>(r)
                y = ConstantOfShape(n)"""
    assert compiled_for(nodes, [(n,) for n in (10, 3, 20, 31, 90)], number=np.float32(number)).compilations == stages


def test_a_fed_mask_is_data():
    opened = session(model_for("y = NonZero(x)", {"x": np.zeros(4, bool)}))
    for pattern in range(16):
        mask = (pattern >> np.arange(4) & 1).astype(bool)
        assert_same(opened.run(None, {"x": mask}), [np.array(np.nonzero(mask))])
    assert opened.cache_info().compilations == 2


@pytest.mark.parametrize(
    ("nodes", "to", "cause"),
    [
        ("y = Reshape(x, to)", [4, -1], "cannot be reshaped"),
        ("y = Squeeze(x, to)", [0], "cannot be squeezed"),
        ("y = Unsqueeze(x, to)", [1, 1], "duplicate"),
        ("y = Expand(x, to)", [2, 2], "broadcast"),
        ("y = Tile(x, to)", [1, -1], "negative"),
        ("y, z = Split(x, to)", [1, 2], "cannot be split"),
    ],
)
def test_impossible_shapes(nodes, to, cause):
    feeds = {"x": rand(2, 3), "to": i64(to)}
    with pytest.raises(jitort.Error, match=cause):
        session(model_for(nodes, feeds, open_shapes=True)).run(None, feeds)
