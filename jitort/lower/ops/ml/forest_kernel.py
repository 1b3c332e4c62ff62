"""The one kernel of all tree ensembles. The forest is data (see `forest`), so the code does not grow with it.

    for each block of rows, in parallel:
        turn its features into keys
        for each group of trees:
            for each row:
                step through all trees of the group together, until each is at a leaf
                add their leaves to the row's scores

A step is a chain of dependent loads with no branch, so the processor overlaps those of a group. Leaves are added in
the order of their trees, which gives the same bits for any batch and any number of threads.
"""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import reduce

import numpy as np

from jitort.ir import sizes
from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import Expr, as_index, where
from jitort.ir.guards import require
from jitort.ir.loops import Register
from jitort.ir.record import record
from jitort.ir.sizes import Size
from jitort.ir.target import Target
from jitort.lower.ops.ml.forest import COLUMN, SUCCESSOR, THRESHOLD, PackedTrees, Trees, pack, slot
from jitort.lower.ops.ml.keys import ordered
from jitort.lower.tensor import Tensor, from_array
from jitort.lower.tensor.procedure import Array, Procedure

AGGREGATES = "AVERAGE", "SUM", "MIN", "MAX"  # in the order of their codes

_GROUP = 8  # A step takes about 11 cycles and issues in under 2, and x86 has no registers for more walks.
_SHALLOW = 8  # Up to this mean depth, taking all steps costs less than asking whether every walk has ended.
_MOST_BLOCK_ROWS = 128
_MOST_TARGETS = 1 << 24


@record
class Votes:
    """What leaves contribute. Vote n gives `weights[n]` to `targets[n]`, for the rows that reach `leaves[n]`."""

    leaves: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    leaf_count: int
    target_count: int


def predict(target: Target, x: Tensor, trees: Trees, votes: Votes, aggregate: str) -> Tensor:
    """The aggregate for each row and target, or 0 where no leaf votes. `x` has the type of operands and weights."""
    if aggregate not in AGGREGATES:
        raise InvalidGraph(f"the aggregate_function {aggregate!r} is not one of {', '.join(AGGREGATES)}")
    if not 0 < votes.target_count <= _MOST_TARGETS:
        raise InvalidGraph(f"an ensemble cannot have {votes.target_count} targets")
    if ((votes.targets < 0) | (votes.targets >= votes.target_count)).any():
        raise InvalidGraph(f"a leaf votes for a target or class that is not one of the {votes.target_count}")
    if (trees.features < 0).any():
        raise InvalidGraph("a node tests a feature with a negative number")
    last = int(trees.features.max(initial=-1))
    require(x.shape[1] > last, "a node tests feature {}, and the input has {}", last, x.shape[1], error=InvalidArgument)

    leaves = _Leaves(target, votes, aggregate)
    fillers = np.full(-len(trees.roots) % _GROUP, ~votes.leaf_count)
    packed = pack(replace(trees, roots=np.concatenate([trees.roots, fillers])), leaves.payloads)
    scores = _walk(target, x, packed, leaves).slice(1, 0, votes.target_count)
    if aggregate in ("MIN", "MAX"):
        return where(scores.eq(scores), scores, 0)
    return scores / len(trees.roots) if aggregate == "AVERAGE" else scores


class _Leaves:
    """The votes as tables, with one more leaf that has none.

    With one target, the payload of a leaf is its weight. Otherwise it is the number of a row that has a weight for
    every target or, where most of those would be blank, a list of targets and weights.
    """

    def __init__(self, target: Target, votes: Votes, aggregate: str) -> None:
        self.aggregate, dtype = aggregate, votes.weights.dtype
        self.blank = np.nan if aggregate in ("MIN", "MAX") else 0.0
        count, word = votes.leaf_count + 1, f"u{dtype.itemsize}"
        cells, cell_of = np.unique(votes.leaves * votes.target_count + votes.targets, return_inverse=True)
        merged = np.full(len(cells), self.blank, dtype)
        {"MIN": np.fmin, "MAX": np.fmax}.get(aggregate, np.add).at(merged, cell_of, votes.weights)
        leaf, targets = np.divmod(cells, votes.target_count)
        rank = np.arange(len(cells)) - np.searchsorted(leaf, leaf)
        longest = int(rank.max(initial=0)) + 1

        is_listed = votes.target_count > 4 * longest
        widest = target.vector_bytes // dtype.itemsize
        self.lanes = 1 if is_listed else min(widest, 1 << (votes.target_count - 1).bit_length())
        self.width = votes.target_count + -votes.target_count % self.lanes  # of a row of scores
        weights = np.full((count, longest if is_listed else self.width), self.blank, dtype)
        weights[leaf, rank if is_listed else targets] = merged
        self.weights, self.targets = from_array(weights), None
        if is_listed:
            listed = np.zeros(weights.shape, np.uint32)
            listed[leaf, rank] = targets
            self.targets = from_array(listed)
        self.payloads = weights[:, 0].view(word) if self.width == 1 else np.arange(count, dtype=word)

    def add(self, p: Procedure, scores: Array, row: Size, payloads: list[Expr]) -> None:
        if self.width == 1:
            weights = [payload.bitcast(self.weights.dtype) for payload in payloads]
            p.store(scores[row, 0], reduce(self._combined, weights, scores[row, 0]))
            return
        leaves = [as_index(p.let(payload.cast(INT64))) for payload in payloads]
        for part in p.loop(self.weights.shape[1] // self.lanes):
            k = part * self.lanes + sizes.lane(self.lanes)
            if self.targets is None:
                p.store(scores[row, k], reduce(self._combined, [self.weights[n, k] for n in leaves], scores[row, k]))
                continue
            for n in leaves:
                score = scores[row, as_index(self.targets[n, k])]
                p.store(score, self._combined(score, self.weights[n, k]))

    def _combined(self, score: Expr, weight: Expr) -> Expr:
        if self.aggregate in ("MIN", "MAX"):
            return where(
                (weight < score if self.aggregate == "MIN" else weight > score) | score.ne(score), weight, score
            )
        return score + weight


def _block_rows(target: Target, forest: PackedTrees) -> int:
    """Enough rows to amortise loading a group, and few enough that their keys stay in cache beside it."""
    row_bytes = (len(forest.features) + 1) * forest.words.itemsize
    budget = target.l1_bytes // 2 if forest.words.nbytes <= target.l2_bytes else target.l2_bytes // 4
    return min(max(budget // row_bytes, 16), _MOST_BLOCK_ROWS)


def _walk(target: Target, x: Tensor, forest: PackedTrees, leaves: _Leaves) -> Tensor:
    rows, block = x.shape[0], _block_rows(target, forest)
    words, depths = from_array(forest.words), from_array(forest.depths.reshape(-1, _GROUP).max(1))
    p = Procedure(tasks=(sizes.ceil_div(rows, block),), work=rows * 8 * int(forest.depths.sum() + len(forest.depths)))
    first = p.index[0] * block
    count = sizes.least(block, rows - first)
    scores, keys = p.array((rows, leaves.width), x.dtype), p.scratch((block, len(forest.features) + 1), words.dtype)

    features, missing_keys = from_array(forest.features), from_array(forest.missing_keys)
    for row in p.loop(count):
        p.store(keys[row, 0], 0)
        for column in p.loop(features.size):
            value = x[first + row, as_index(features[column])]
            p.store(keys[row, column + 1], where(value.ne(value), missing_keys[column], ordered(value)))
        for k in p.loop(leaves.width):
            p.store(scores[first + row, k], leaves.blank)

    is_shallow = forest.depths.sum() <= _SHALLOW * len(forest.depths)
    for group in p.loop(depths.size):
        for row in p.loop(count):
            walks = [p.register(group * slot(_GROUP) + slot(tree)) for tree in range(_GROUP)]
            steps_left, goes_on = p.register(depths[group]), p.register(True)
            with p.repeat_while(goes_on.value):
                columns = [_step(p, words, keys, row, walk) for walk in walks]
                if is_shallow:
                    p.increase(steps_left, -1)
                p.assign(goes_on, (steps_left.value if is_shallow else reduce(operator.or_, columns)) > 0)
            leaves.add(p, scores, first + row, [words[as_index(walk.value) + THRESHOLD] for walk in walks])
    return p.results(scores)[0]


def _step(p: Procedure, words: Tensor, keys: Array, row: Size, walk: Register) -> Expr:
    """Move the walk on. Returns the column that it read, which is 0 only at a leaf."""
    at = as_index(walk.value)
    column = p.let(words[at + COLUMN])
    is_above = keys[row, as_index(column)] > words[at + THRESHOLD]
    p.assign(walk, words[at + SUCCESSOR].cast(INT64) + is_above.cast(INT64))
    return column
