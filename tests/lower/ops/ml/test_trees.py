"""Tree ensembles, on random forests that use all that the operators allow."""

import numpy as np
import onnxruntime
import pytest
from ml_support import model_agrees, node_model, run
from onnx.numpy_helper import from_array
from support import assert_same, session

from jitort.ir.errors import InvalidArgument, InvalidGraph

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
VALUES = [-np.inf, -2, -1, -0.0, 0, 1e-45, 0.5, 1, 2, 3, np.inf, np.nan]  # so few that ties are common
FEATURES = 5


def samples(count, dtype=np.float32):
    pool = VALUES if np.dtype(dtype).kind == "f" else range(-3, 4)
    return np.random.default_rng(count).choice(pool, (count, FEATURES)).astype(dtype)


def forest(trees=11, tests=20, role="target", targets=(0,), votes=1, lowest=-1.0, modes=MODES):
    """The attributes of the older operators. The first tree is a lone leaf."""
    random, nodes, weights = np.random.default_rng(1), [], []
    for tree in range(trees):
        children, leaves = {}, [0]
        for _ in range(random.integers(1, tests + 1) if tree else 0):
            pair = 2 * len(children) + 1, 2 * len(children) + 2
            children[leaves.pop(random.integers(len(leaves)))] = pair
            leaves += pair
        for node in range(2 * len(children) + 1):
            mode = str(random.choice(modes)) if node in children else "LEAF"
            test = int(random.integers(FEATURES)), float(random.choice(VALUES)), int(random.integers(2))
            nodes.append((3 * tree, node, mode, *test, *children.get(node, (0, 0))))
        for leaf in leaves:
            for target in random.choice(targets, votes, replace=False):
                weights.append((3 * tree, leaf, int(target), random.uniform(lowest, 1) / trees))
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    lists = {f"nodes_{name}": list(column) for name, column in zip(names.split(), zip(*nodes))}
    names = "treeids nodeids ids weights"
    return lists | {f"{role}_{name}": list(column) for name, column in zip(names.split(), zip(*weights))}


def regressor(x, n_targets=1, **attributes):
    return node_model("TreeEnsembleRegressor", [x], n_targets=n_targets, **attributes)


@pytest.mark.parametrize("modes", [MODES, *[[mode] for mode in MODES]])
def test_every_mode_with_ties_and_missing_values(modes):
    x = samples(300)
    model_agrees(regressor(x, **forest(modes=modes)), x, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int32])
def test_input_types(dtype):
    x, lists = samples(50, dtype), forest(role="class", targets=range(3), votes=3)
    model_agrees(node_model("TreeEnsembleClassifier", [x], 2, classlabels_int64s=[4, 2, 9], **lists), x)


def test_thresholds_that_only_doubles_tell_apart():
    x, lists = 1 + samples(50, np.int64) * 1e-12, forest()
    thresholds = 1 + np.resize([-1e-12, 0, 2e-12], len(lists.pop("nodes_values")))
    weights = np.array(lists.pop("target_weights"))
    tensors = {"nodes_values_as_tensor": from_array(thresholds), "target_weights_as_tensor": from_array(weights)}
    model_agrees(regressor(x, **lists, **tensors), x)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("targets", "votes"), [(1, 1), (3, 2), (19, 19), (19, 2)])
def test_aggregates_of_dense_and_sparse_leaves(aggregate, targets, votes):
    x, lists = samples(40), forest(targets=range(targets), votes=votes)
    base = np.linspace(1, 2, targets).tolist() if votes == targets else None  # onnxruntime skips it without a vote.
    model_agrees(regressor(x, targets, aggregate_function=aggregate, base_values=base, **lists), x)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"])
def test_transforms_and_string_labels(transform):
    x, lists = samples(40), forest(role="class", targets=range(4), lowest=0.1)
    labels = ["b", "", "é", "a"]
    proto = node_model("TreeEnsembleClassifier", [x], 2, classlabels_strings=labels, post_transform=transform, **lists)
    model_agrees(proto, x, atol=2e-4 if transform == "PROBIT" else 1e-5)  # Its formula cancels near the middle.


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("lowest", [0.0, -1.0])
@pytest.mark.parametrize(("voted", "base"), [(0, None), (0, [0.05]), (1, None)])
def test_two_classes_with_votes_for_one(transform, lowest, voted, base):
    x, lists = samples(40), forest(role="class", targets=[voted], lowest=lowest)
    options = {"classlabels_int64s": [5, 7], "post_transform": transform, "base_values": base}
    model_agrees(node_model("TreeEnsembleClassifier", [x], 2, **options, **lists), x)


def test_deep_trees_give_the_same_bits_for_any_batch_and_threads():
    x = samples(700)
    proto = regressor(x, **forest(trees=20, tests=400))
    (want,) = run(proto, x, engine=onnxruntime)
    for threads in 1, 3:
        ours = session(proto, threads=threads)
        for rows in 700, 129, 1, 0:
            np.testing.assert_array_equal(ours.run(None, {"x0": x[:rows]})[0], want[:rows])


def indexed(dtype, members=None, **changes):
    """The attributes of TreeEnsemble. Node 2 has two parents, and is a root too."""
    attributes = {
        "tree_roots": [0, 2],
        "nodes_modes": from_array(np.uint8([6, 1, 6] if members else [0, 1, 5])),
        "nodes_featureids": [0, 1, 2],
        "nodes_splits": from_array(np.array([0.5, 1, 2], dtype)),
        "nodes_missing_value_tracks_true": [1, 0, 0],
        "nodes_truenodeids": [1, 2, 1],
        "nodes_trueleafs": [0, 0, 1],
        "nodes_falsenodeids": [2, 0, 2],
        "nodes_falseleafs": [0, 1, 1],
        "leaf_targetids": [0, 1, 0],
        "leaf_weights": from_array(np.array([1, 10, 100], dtype)),
        "membership_values": members and from_array(np.array(members, dtype)),
    }
    return node_model("TreeEnsemble", [samples(1, dtype)], version=5, n_targets=2, **attributes | changes)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_membership_and_shared_nodes(dtype):
    x = samples(500, dtype)
    first, second = [3, -1, 0, 3, 0.5, np.inf], [2]
    last = np.where(np.isin(x[:, 2:3], second), [0, 10], [100, 0])
    stops = (np.isin(x[:, :1], first) | np.isnan(x[:, :1])) & ~(x[:, 1:2] < 1)
    want = (np.where(stops, [1, 0], last) + last).astype(dtype)
    assert_same(run(indexed(dtype, [*first, np.nan, *second, np.nan]), x), [want])


def test_a_long_chain_of_shared_nodes_is_not_unfolded():
    count, x = 200, samples(20)
    chain = {"nodes_truenodeids": [*range(1, count), 0], "nodes_falsenodeids": [*range(1, count), 1]}
    chain |= dict.fromkeys(["nodes_trueleafs", "nodes_falseleafs"], [0] * (count - 1) + [1])
    chain |= dict.fromkeys(["nodes_featureids", "nodes_missing_value_tracks_true"], [0] * count)
    chain |= {"nodes_modes": from_array(np.zeros(count, np.uint8)), "nodes_splits": from_array(np.zeros(count, "f"))}
    want = np.where(x[:, :1] <= 0, [1, 0], [0, 10]).astype(np.float32)
    assert_same(run(indexed(np.float32, tree_roots=[0], **chain), x), [want])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [1, 0, 1]}, "cycle"),
        ({"nodes_truenodeids": [1, 1, 1]}, "cycle"),
        ({"nodes_truenodeids": [3, 2, 1]}, "does not exist"),
        ({"nodes_falsenodeids": [2, -1, 2]}, "does not exist"),
        ({"tree_roots": [7]}, "does not exist"),
        ({"nodes_featureids": [0, -1, 2]}, "negative"),
        ({"nodes_featureids": [0, 1]}, "nodes_featureids has 2 values"),
        ({"leaf_targetids": [0, 2, 0]}, "not one of the 2"),
        ({"nodes_modes": from_array(np.uint8([0, 9, 0]))}, "unknown code"),
        ({"nodes_modes": from_array(np.uint8([0, 6, 0]))}, "has 0 sets"),
    ],
)
def test_malformed_forests_are_refused(changes, message):
    with pytest.raises(InvalidGraph, match=message):
        run(indexed(np.float32, **changes), samples(3))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_truenodeids", 999, "tree 3 has no node 999"),
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_nodeids", 1, "the same number"),
        ("nodes_modes", "BRANCH", "'BRANCH' is unknown"),
        ("target_nodeids", -4, "has no node -4"),
    ],
)
def test_malformed_older_forests_are_refused(name, value, message):
    lists = forest()
    lists[name][1] = value
    with pytest.raises(InvalidGraph, match=message):
        run(regressor(samples(3), **lists), samples(3))


def test_too_few_features_are_refused_in_any_call():
    x = samples(3)
    ours = session(regressor(x, **forest()))
    ours.run(None, {"x0": x})
    with pytest.raises(InvalidArgument, match="feature 4, and the input has 4"):
        ours.run(None, {"x0": x[:, :4]})


def test_a_forest_of_lone_leaves():
    x = samples(3)
    model_agrees(regressor(x, **forest(trees=1)), x)
