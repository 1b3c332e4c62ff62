"""Packs a tree ensemble into tables that can be walked without branches.

Features become unsigned keys (see `keys.ordered`), and every kind of test becomes the one question "is the key above
this threshold?". A feature has up to two columns of keys: in one NaN is the least key, in the other the greatest.
Equality and membership become a bisection over the edges of their set.

A *slot* holds a threshold, a column and a successor, and a step goes to `successor + (key > threshold)`. So the two
children of a node have neighbouring slots, with their fields interleaved. A leaf is its own successor and reads
column 0, where the key is always 0. That leaves its threshold free to hold its payload.
"""

from __future__ import annotations

from enum import IntEnum
from typing import TypeVar

import numpy as np

from jitort.ir import errors
from jitort.ir.errors import InvalidGraph
from jitort.ir.record import record
from jitort.lower.ops.ml.keys import ordered_array

N = TypeVar("N", int, np.ndarray)

THRESHOLD, COLUMN, SUCCESSOR = 0, 2, 4  # in words from the slot
_PAIR_WORDS = 6


class Mode(IntEnum):
    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6


@record
class Trees:
    """The tests of an ensemble. A root or a child is the number of a test, or `~n` for leaf n. Tests may be shared."""

    roots: np.ndarray
    modes: np.ndarray
    features: np.ndarray
    missing_is_true: np.ndarray
    if_true: np.ndarray
    if_false: np.ndarray
    operands: np.ndarray  # what features are compared with, in the type that they are compared in
    owners: np.ndarray  # the test that each operand belongs to


@record
class PackedTrees:
    words: np.ndarray  # Slots lie in the order of their trees, and then of their depths: a step never goes back.
    depths: np.ndarray  # for each tree, a number of steps that is sure to reach a leaf
    features: np.ndarray  # of each column but the first
    missing_keys: np.ndarray  # what NaN becomes in those columns


def slot(number: N) -> N:
    """Where a slot lies among the words. The first ones are the roots."""
    return number // 2 * _PAIR_WORDS + number % 2


def pack(trees: Trees, payloads: np.ndarray) -> PackedTrees:
    """`payloads` has a word for each leaf. The number of trees must be even."""
    tests, thresholds, starts_true, missing_is_high = _edges(trees)
    children, roots = _bisections(trees, tests, starts_true)
    order, depths = _arrangement(children, roots)
    columns, column_of = np.unique((2 * trees.features + missing_is_high)[tests[order]], return_inverse=True)

    occupants = np.concatenate([roots, children[order].reshape(-1)])
    if slot(len(occupants)) > np.iinfo(thresholds.dtype).max:
        raise errors.NotImplemented(f"an ensemble of {len(occupants)} nodes is too large")
    place = np.zeros(len(tests), np.int64)
    place[order] = np.arange(len(order))
    is_leaf = occupants < 0
    slots, inner = slot(np.arange(len(occupants))), occupants[~is_leaf]
    leaf_slots, inner_slots = slots[is_leaf], slots[~is_leaf]

    words = np.zeros(slot(len(occupants)), thresholds.dtype)
    words[leaf_slots + THRESHOLD] = payloads[~occupants[is_leaf]]
    words[leaf_slots + SUCCESSOR] = leaf_slots
    words[inner_slots + THRESHOLD] = thresholds[inner]
    words[inner_slots + COLUMN] = 1 + column_of[place[inner]]
    words[inner_slots + SUCCESSOR] = slot(len(roots) + 2 * place[inner])
    return PackedTrees(words, depths, columns // 2, -(columns % 2).astype(words.dtype))


def _edges(trees: Trees) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each test as the sorted keys above which its outcome flips.

    Returns the test and the key of each such edge, and then for each test its outcome below all edges, and whether NaN
    must lie above them all.
    """
    count, modes = len(trees.modes), trees.modes
    comparable = ~np.isnan(trees.operands)
    owners, keys = trees.owners[comparable], ordered_array(trees.operands[comparable])
    order = np.lexsort((keys, owners))
    owners, keys = owners[order], keys[order]
    distinct = np.ones(len(keys), bool)
    distinct[1:] = (owners[1:] != owners[:-1]) | (keys[1:] != keys[:-1])

    flips_before = distinct & ~np.isin(modes, (Mode.BRANCH_LEQ, Mode.BRANCH_GT))[owners]
    flips_after = distinct & ~np.isin(modes, (Mode.BRANCH_LT, Mode.BRANCH_GTE))[owners]
    flips = np.stack([flips_before, flips_after], 1)
    tests, edges = np.stack([owners, owners], 1)[flips], np.stack([keys - 1, keys], 1)[flips]
    edge_counts = np.bincount(tests, minlength=count)

    unequal = modes == Mode.BRANCH_NEQ
    starts_true = unequal | (np.isin(modes, (Mode.BRANCH_LEQ, Mode.BRANCH_LT)) & (edge_counts > 0))
    missing_is_high = (trees.missing_is_true | unequal) != starts_true
    # An edge above all numbers gives NaN an outcome of its own, and a node to a test that has no other edge.
    topped = np.flatnonzero((edge_counts == 0) | (missing_is_high & (edge_counts % 2 == 0)))
    ends = np.cumsum(edge_counts)[topped]
    top = np.iinfo(edges.dtype).max - 1
    return np.insert(tests, ends, topped), np.insert(edges, ends, top), starts_true, missing_is_high


def _bisections(trees: Trees, tests: np.ndarray, starts_true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A node for each edge, in a balanced tree for each test. Returns their low and high children, and the roots."""
    counts = np.bincount(tests, minlength=len(trees.modes))
    firsts = np.cumsum(counts) - counts
    entries = firsts + counts // 2

    def entered(references: np.ndarray) -> np.ndarray:
        nodes = references.copy()
        nodes[references >= 0] = entries[references[references >= 0]]
        return nodes

    if_true, if_false = entered(trees.if_true), entered(trees.if_false)
    children = np.zeros((len(tests), 2), np.int64)
    starts, stops = firsts, firsts + counts
    while len(starts):
        middles = (starts + stops) // 2
        test = tests[middles]
        starts, stops = np.stack([starts, middles + 1]), np.stack([middles, stops])
        outcome = starts_true[test] != ((starts - firsts[test]) % 2 == 1)
        goes_on = starts < stops
        children[middles] = np.where(goes_on, (starts + stops) // 2, np.where(outcome, if_true[test], if_false[test])).T
        starts, stops = starts[goes_on], stops[goes_on]
    return children, entered(trees.roots)


def _arrangement(children: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nodes that can be reached, by tree and then by level, and the depth of each tree."""
    waiting = np.bincount(children[children >= 0], minlength=len(children))
    tree = np.full(len(children), -1)  # the last that reaches the node
    np.maximum.at(tree, roots[roots >= 0], np.flatnonzero(roots >= 0))
    levels, ready = [], np.flatnonzero(waiting == 0)
    while len(ready):
        levels.append(ready)
        below = children[ready].reshape(-1)
        inherited, below = np.repeat(tree[ready], 2)[below >= 0], below[below >= 0]
        np.maximum.at(tree, below, inherited)
        np.subtract.at(waiting, below, 1)
        ready = np.unique(below[waiting[below] == 0])
    if waiting.any():
        raise InvalidGraph("the nodes of a tree form a cycle")

    heights = np.zeros(len(children) + 1, np.int64)  # The last stands for all leaves.
    for level in reversed(levels):
        heights[level] = 1 + heights[np.maximum(children[level], -1)].max(1)
    order = np.concatenate([np.zeros(0, np.int64), *levels])
    order = order[tree[order] >= 0]
    return order[np.argsort(tree[order], kind="stable")], heights[np.maximum(roots, -1)]
