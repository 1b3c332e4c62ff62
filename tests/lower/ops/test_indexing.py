"""Gathers, scatters, sorts, padding and generated tensors."""

import numpy as np
import pytest
from support import RANDOM, agrees, assert_same, i64, model, model_for, rand, session

import jitort

WORDS = np.array(["pear", "fig", "pear", "apple", "fig", ""], object)


def run(nodes, feeds, outputs="y", opset=21):
    return session(model_for(nodes, feeds, outputs, opset, open_shapes=True)).run(None, feeds)


@pytest.mark.parametrize(
    ("node", "indices"),
    [
        ("Gather<axis=1>", [[0, -1], [2, 2]]),
        ("Gather<axis=-1>", -2),
        ("Gather", []),
        ("GatherElements<axis=2>", [[[18, -19, 3]] * 2]),
        ("GatherND", [[1, -1], [0, 2]]),
        ("GatherND<batch_dims=1>", [[1], [-3]]),
    ],
)
def test_gathers(node, indices):
    agrees(f"y = {node}(x, at)", {"x": rand(2, 3, 19), "at": i64(indices)})
    agrees(f"y = {node}(x, at)", {"x": rand(2, 3, 19)}, at=i64(indices))


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scatters_combine_duplicates(reduction):
    nodes = (
        f'y = ScatterND<reduction="{reduction}">(x, rows, u)  z = ScatterElements<reduction="{reduction}">(x, at, u)'
    )
    agrees(
        nodes,
        {"x": rand(4, 5), "u": rand(3, 5), "rows": i64([[1], [-3], [0]]), "at": RANDOM.integers(-4, 4, (3, 5))},
        "y z",
    )


def test_an_integer_mean_rounds_down_and_does_not_overflow():
    big = 2**63 - 1
    feeds = {"x": i64([big, -3, 7]), "at": i64([0, 0, 1]), "u": i64([big, big - 1, 0])}
    assert_same(run('y = ScatterElements<reduction="mean">(x, at, u)', feeds, opset=29), [i64([big - 1, -2, 7])])


@pytest.mark.parametrize(("how", "k"), [("axis=0", 9), ("axis=-1, largest=0", 5), ("axis=1", 0)])
def test_top_k_keeps_ties_in_order(how, k):
    agrees(f"y, z = TopK<{how}>(x, k)", {"x": np.round(rand(9, 70)), "k": i64([k])}, "y z")


def test_top_k_puts_nan_first():
    _, places = run("y, z = TopK(x, k)", {"x": np.float32([1, np.nan, np.inf, np.nan]), "k": i64([4])}, "y z")
    assert places.tolist() == [1, 3, 2, 0]


@pytest.mark.parametrize("how", ["sorted=0", "axis=0"])
def test_unique(how):
    for x in RANDOM.integers(0, 2, (12, 3)), np.resize(WORDS, (4, 3)):
        agrees(f"a, b, c, d = Unique<{how}>(x)", {"x": x}, "a b c d")


def test_sizes_that_depend_on_data():
    for mask in rand(3, 7) > 0, np.zeros((3, 7), bool):
        nodes = "y = NonZero(mask)  z = Compress<axis=1>(x, short)"
        agrees(nodes, {"x": rand(2, 9), "mask": mask, "short": mask[0]}, "y z")


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads(mode):
    agrees(
        f'y = Pad<mode="{mode}">(x, pads, value)', {"x": rand(4, 21), "pads": i64([1, 3, -1, 2])}, value=np.float32(2)
    )
    x = rand(3, 1)
    assert_same(
        run(f'y = Pad<mode="{mode}">(x, pads)', {"x": x, "pads": i64([7, 2, 5, 0])}),
        [np.pad(x, [(7, 5), (2, 0)], mode)],
    )


@pytest.mark.parametrize(
    ("nodes", "feeds"),
    [
        ('y = DepthToSpace<blocksize=2, mode="CRD">(x)', {"x": rand(2, 8, 3, 5)}),
        ("y = DepthToSpace<blocksize=2>(x)", {"x": rand(2, 8, 3, 5)}),
        ("y = SpaceToDepth<blocksize=3>(x)", {"x": rand(2, 2, 6, 9)}),
        ("y = CenterCropPad(x, to)", {"x": rand(7, 4), "to": i64([4, 7])}),
        ("y = Trilu<upper=0>(x, k)", {"x": rand(2, 5, 20), "k": i64(-1)}),
        ("y = ReverseSequence(x, n)", {"x": rand(5, 3, 2), "n": i64([5, 1, 3])}),
        ("y = OneHot<axis=1>(x, n, pair)", {"x": i64([[1, -1, 9]]), "n": i64(4), "pair": np.float32([2, 3])}),
        ("y = EyeLike<k=1, dtype=7>(x)", {"x": rand(3, 5)}),
        ("y = Range(a, b, c)", {"a": i64(9), "b": i64(-2), "c": i64(-3)}),
        ("y = Range(a, b, c)", {"a": np.array(1.0), "b": np.array(3.1), "c": np.array(0.25)}),
        ("y = Gather(x, at)", {"x": WORDS, "at": i64([3, -1, 0])}),
    ],
)
def test_rearranged_and_generated(nodes, feeds):
    agrees(nodes, feeds)


@pytest.mark.parametrize(
    ("nodes", "at", "cause"),
    [
        ("y = Gather(x, at)", [0, 3], "out of range"),
        ("s = Size(x)  y = Gather(x, s)", [0], "out of range"),
        ("y = GatherElements(x, at)", [[0, 0, 0]], "do not fit"),
        ("y = GatherND(x, at)", [0, -3], "out of range"),
        ("y = ScatterND(x, at, x)", [[0], [1], [3]], "out of range"),
        ("y = ScatterND(x, at, x)", [[0]], "updates"),
        ("y, z = TopK(x, at)", [3], "out of range"),
        ("y = ReverseSequence(x, at)", [1, 4], "out of range"),
        ("y = Pad(x, at)", [0, -2, 0, -1], "negative"),
        ("y = TensorScatter<axis=1>(x, x, at)", [0, 0, 1], "out of range"),
        ("y = Range(at, at, at)", 0, "zero"),
    ],
)
def test_bad_indices(nodes, at, cause):
    with pytest.raises(jitort.Error, match=cause):
        run(nodes, {"x": rand(3, 2), "at": i64(at)}, opset=24)


@pytest.mark.parametrize("node", ["Gather(x, at)", "GatherElements(x, at)", "GatherND(x, at)"])
def test_an_axis_of_one_element_is_checked_too(node):
    feeds = {"x": rand(1, 1), "at": i64([[-1]])}
    opened = session(model_for(f"y = {node}", feeds))
    assert opened.run(None, feeds)[0].item() == feeds["x"].item()
    with pytest.raises(jitort.InvalidArgument, match="out of range"):
        opened.run(None, feeds | {"at": i64([[1]])})


@pytest.mark.parametrize(("bad", "shown"), [(7, "7"), (-8, "-8"), (2**40, str(2**40)), (-(2**63), "-10+ or less")])
@pytest.mark.parametrize("nodes", ["y = Gather(x, at)", "y = GatherElements(x, at)"])
def test_an_index_error_gives_the_index(nodes, bad, shown):
    at = np.arange(37) % 7 - 3
    at[21] = bad
    with pytest.raises(jitort.InvalidArgument, match=f"the index {shown} is out of range"):
        run(nodes, dict(x=rand(7), at=at))
    with pytest.raises(jitort.InvalidArgument, match=f"the index {bad} is out of range for a dimension of 7"):
        folded = model(f"(float[1] z) => (y) {{ {nodes.replace('y =', 'g =')}  y = Add(g, z) }}", x=rand(7), at=at)
        session(folded).run(None, dict(z=rand(1)))
