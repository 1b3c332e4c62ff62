"""The three tree ensemble operators: two ways to write a forest down, and what is made of its scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitort.ir.dtypes import FLOAT32, FLOAT64
from jitort.ir.errors import InvalidGraph
from jitort.lower.ops.ml.forest import Mode, Trees
from jitort.lower.ops.ml.forest_kernel import AGGREGATES, Votes, predict
from jitort.lower.ops.ml.scores import TRANSFORMS, as_rows, best_column, both_classes, chosen, class_labels, transformed
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, from_array

Attributes = Mapping[str, Any]

_LEAF = -1
_MODE_CODES = {"LEAF": _LEAF} | {mode.name: mode.value for mode in Mode if mode is not Mode.BRANCH_MEMBER}


@lowering("ai.onnx.ml.TreeEnsemble", since=5)
def tree_ensemble(
    x: Tensor, *, aggregate_function: int = 1, n_targets: int = 1, post_transform: int = 0, site: Site, **lists: Any
) -> Tensor:
    if aggregate_function not in range(len(AGGREGATES)) or post_transform not in range(len(TRANSFORMS)):
        raise InvalidGraph("the aggregate_function or the post_transform has an unknown code")
    rows = as_rows(x)
    weights = _floats(lists, "leaf_weights", rows)
    (targets,) = _integers(lists, len(weights), "leaf_targetids")
    votes = Votes(np.arange(len(weights)), targets, weights, len(weights), n_targets)
    scores = predict(
        site.target, rows, _indexed_trees(lists, rows, len(weights)), votes, AGGREGATES[aggregate_function]
    )
    return transformed(scores, TRANSFORMS[post_transform]).as_type(x.type)


@lowering("ai.onnx.ml.TreeEnsembleRegressor")
def tree_ensemble_regressor(
    x: Tensor,
    *,
    aggregate_function: str = "SUM",
    n_targets: int = 1,
    post_transform: str = "NONE",
    site: Site,
    **lists: Any,
) -> Tensor:
    x = _comparable(x, lists)
    trees, votes = _named_trees(lists, x, "target", n_targets)
    scores = predict(site.target, x, trees, votes, aggregate_function)
    return transformed(_based(scores, _floats(lists, "base_values", x)), post_transform).as_type(FLOAT32)


@lowering("ai.onnx.ml.TreeEnsembleClassifier")
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    site: Site,
    **lists: Any,
) -> tuple[Tensor, Tensor]:
    x, labels = _comparable(x, lists), class_labels(site, classlabels_int64s, classlabels_strings)
    trees, votes = _named_trees(lists, x, "class", len(classlabels_int64s or classlabels_strings))
    base = _floats(lists, "base_values", x)

    # With two classes and votes for only one, the sum is the second's score: a probability, unless it can be negative.
    voted = np.unique(votes.targets).tolist() if votes.target_count == 2 else None
    is_probability = bool((votes.weights >= 0).all())
    threshold = 0.5 if is_probability else 0.0
    if voted == [0]:
        score = _based(predict(site.target, x, trees, replace(votes, target_count=1), "SUM"), base[:1]).pick(1, 0)
        return chosen(labels, score > threshold), both_classes(score, post_transform, is_probability).as_type(FLOAT32)
    scores = _based(predict(site.target, x, trees, votes, "SUM"), base)
    winner = scores.pick(1, 1) > threshold if voted == [1] else best_column(scores)
    return chosen(labels, winner), transformed(scores, post_transform).as_type(FLOAT32)


def _comparable(x: Tensor, lists: Attributes) -> Tensor:
    """The rows in the type that they are compared in."""
    has_doubles = any(isinstance(values, np.ndarray) and values.dtype == np.float64 for values in lists.values())
    return as_rows(x).as_type(FLOAT64 if x.dtype is FLOAT64 or has_doubles else FLOAT32)


def _based(scores: Tensor, base: np.ndarray) -> Tensor:
    if len(base) not in (0, 1, scores.shape[1]):
        raise InvalidGraph(f"there are {len(base)} base values for {scores.shape[1]} targets or classes")
    return scores + from_array(base) if len(base) else scores


def _floats(lists: Attributes, name: str, like: Tensor) -> np.ndarray:
    return np.array(lists.get(f"{name}_as_tensor", lists.get(name, ())), like.dtype.numpy).reshape(-1)


def _integers(lists: Attributes, count: int, *names: str) -> list[np.ndarray]:
    arrays = [np.array(lists.get(name, ()), np.int64).reshape(-1) for name in names]
    for name, array in zip(names, arrays):
        if len(array) != count:
            raise InvalidGraph(f"{name} has {len(array)} values, and should have {count}")
    return arrays


def _missing_is_true(lists: Attributes, count: int) -> np.ndarray:
    name = "nodes_missing_value_tracks_true"
    return _integers(lists, count, name)[0] != 0 if lists.get(name) else np.zeros(count, bool)


def _indexed_trees(lists: Attributes, x: Tensor, leaf_count: int) -> Trees:
    """The form of TreeEnsemble: tests and leaves are listed apart, and known by their positions."""
    splits, members = _floats(lists, "nodes_splits", x), _floats(lists, "membership_values", x)
    count = len(splits)
    modes, features = _integers(lists, count, "nodes_modes", "nodes_featureids")
    if not np.isin(modes, list(Mode)).all():
        raise InvalidGraph("nodes_modes has an unknown code")

    def references(name: str, numbers: np.ndarray, is_leaf: np.ndarray) -> np.ndarray:
        if ((numbers < 0) | (numbers >= np.where(is_leaf, leaf_count, count))).any():
            raise InvalidGraph(f"{name} names a node or a leaf that does not exist")
        return np.where(is_leaf, ~numbers, numbers)

    roots = references("tree_roots", np.array(lists["tree_roots"], np.int64), np.array(False))
    if_true, if_false = (
        references(f"nodes_{side}nodeids", *_integers(lists, count, f"nodes_{side}nodeids", f"nodes_{side}leafs"))
        for side in ("true", "false")
    )
    sets, others = np.flatnonzero(modes == Mode.BRANCH_MEMBER), np.flatnonzero(modes != Mode.BRANCH_MEMBER)
    ends = np.isnan(members)
    set_numbers = np.cumsum(ends) - ends
    if (given := int(set_numbers.max(initial=-1)) + 1) != len(sets):
        raise InvalidGraph(f"membership_values has {given} sets, and {len(sets)} nodes test membership")
    operands, owners = np.concatenate([splits[others], members]), np.concatenate([others, sets[set_numbers]])
    return Trees(roots, modes, features, _missing_is_true(lists, count), if_true, if_false, operands, owners)


def _named_trees(lists: Attributes, x: Tensor, role: str, target_count: int) -> tuple[Trees, Votes]:
    """The older form: tests and leaves share a list, and are known by a tree's number and their own."""
    values, weights = _floats(lists, "nodes_values", x), _floats(lists, f"{role}_weights", x)
    count = len(values)
    try:
        codes = [_MODE_CODES[mode] for mode in lists.get("nodes_modes", ())]
    except KeyError as unknown:
        raise InvalidGraph(f"the node mode {unknown} is unknown") from None
    names = "nodes_modes", "nodes_treeids", "nodes_nodeids", "nodes_featureids"
    modes, tree_ids, node_ids, features = _integers({**lists, "nodes_modes": codes}, count, *names)
    true_ids, false_ids = _integers(lists, count, "nodes_truenodeids", "nodes_falsenodeids")
    vote_trees, vote_nodes, targets = _integers(
        lists, len(weights), f"{role}_treeids", f"{role}_nodeids", f"{role}_ids"
    )
    if not count:
        raise InvalidGraph("the ensemble has no nodes")

    is_test = modes != _LEAF
    references = np.where(is_test, np.cumsum(is_test) - 1, -np.cumsum(~is_test))
    directory = _Directory(tree_ids, node_ids)
    if_true, if_false = (references[directory.find(tree_ids[is_test], ids[is_test])] for ids in (true_ids, false_ids))
    roots = references[np.sort(np.unique(tree_ids, return_index=True)[1])]  # Each tree begins with its root.
    missing_is_true, owners = _missing_is_true(lists, count)[is_test], np.arange(len(if_true))
    trees = Trees(roots, modes[is_test], features[is_test], missing_is_true, if_true, if_false, values[is_test], owners)

    voters = references[directory.find(vote_trees, vote_nodes)]
    at_leaf = voters < 0  # Old converters gave weights to tests too.
    return trees, Votes(~voters[at_leaf], targets[at_leaf], weights[at_leaf], count - len(owners), target_count)


class _Directory:
    """The positions of nodes in their list."""

    def __init__(self, tree_ids: np.ndarray, node_ids: np.ndarray) -> None:
        self._tree_ids, self._node_ids = tree_ids, node_ids
        self._trees, self._nodes = np.unique(tree_ids), np.unique(node_ids)
        self._keys, self._positions = np.unique(self._key(tree_ids, node_ids), return_index=True)
        if len(self._keys) < len(tree_ids):
            raise InvalidGraph("two nodes of one tree have the same number")

    def _key(self, tree_ids: np.ndarray, node_ids: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._trees, tree_ids) * len(self._nodes) + np.searchsorted(self._nodes, node_ids)

    def find(self, tree_ids: np.ndarray, node_ids: np.ndarray) -> np.ndarray:
        found = self._positions.take(np.searchsorted(self._keys, self._key(tree_ids, node_ids)), mode="clip")
        absent = (self._tree_ids[found] != tree_ids) | (self._node_ids[found] != node_ids)
        if absent.any():
            raise InvalidGraph(f"tree {tree_ids[absent][0]} has no node {node_ids[absent][0]}")
        return found
