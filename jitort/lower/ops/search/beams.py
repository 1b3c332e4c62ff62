"""Beam search. Besides its beams, each prompt has as many places for its best finished sequences, in order."""

from __future__ import annotations

import math

from jitort.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, as_expr, as_index, exp, log, maximum, when, where
from jitort.ir.guards import require, require_equal
from jitort.ir.sizes import Shape, Size
from jitort.lower.ops.operands import scalar
from jitort.lower.ops.search.feeds import goes_on
from jitort.lower.ops.search.scores import FORBIDDEN
from jitort.lower.ops.tensor.sorting import top_k
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, full, reduction, valid_shape
from jitort.lower.tensor.known import known_size
from jitort.lower.tensor.views import concatenate, listed

_VACANT = -math.inf  # the score of a place that no sequence has taken
_IDLE = -1e9  # the first total of all beams but one, which would otherwise pick the same tokens


@lowering(".SearchBeamsStart")
def start(sequences: Tensor, max_length: Tensor, *, pad_token_id: int) -> list[Tensor]:
    """The beams' totals, the finished sequences, their scores, and whether each prompt is done."""
    batch, beams, _ = sequences.shape
    return [
        compute((batch, beams), lambda _, k: where(as_expr(k) > 0, as_expr(_IDLE, FLOAT32), 0)),
        full(valid_shape((batch, beams, known_size(max_length))), pad_token_id, INT32),
        full((batch, beams), _VACANT, FLOAT32),
        full((batch,), False, BOOL),
    ]


@lowering(".SearchBeamsStep")
def step(
    scores: Tensor,
    sequences: Tensor,
    max_length: Tensor,
    totals: Tensor,
    finished: Tensor,
    finished_scores: Tensor,
    done: Tensor,
    length_penalty: Tensor | None = None,
    *,
    eos_token_id: int,
    pad_token_id: int,
    early_stopping: int = 0,
    site: Site,
) -> list[Tensor]:
    """Each beam ends in at most one candidate, so twice as many candidates as beams leave enough that go on."""
    (batch, beams, words), length = scores.shape, sequences.shape[2]
    scores = compute(scores.shape, lambda b, k, word: scores[b, k, word] + totals[b, k])
    best, places = top_k(scores.reshape(batch, beams * words), listed([2 * beams]), site=site)
    origins = compute(best.shape, lambda *i: as_index(places[i]) // words).stored()
    tokens = compute(best.shape, lambda *i: as_expr(as_index(places[i]) % words, INT32)).stored()
    ends, divisor = tokens.eq(eos_token_id), _divisor(length, length_penalty)

    offers = compute((batch, beams), lambda b, k: _offer(ends[b, k] & ~done[b], best[b, k] / divisor[()]))
    offered = compute(sequences.shape, lambda b, k, i: sequences[b, as_index(origins[b, k]), i])
    finished, finished_scores = _admitted(finished, finished_scores, offered, offers, pad_token_id)

    ranks = reduction("add", best.shape, best.shape[1:], lambda i, j: (~ends[i[0], *j] & (j[0] < i[1])).cast(INT64))
    chosen = _inverse(where(ends, -1, ranks), beams)

    def following(values: Tensor, idle: float) -> Tensor:
        return compute((batch, beams), lambda b, k: where(done[b], idle, values[b, as_index(chosen[b, k])]))

    parents = following(compute(best.shape, lambda b, j: origins[b, j] + b * beams), 0).stored()
    rows = sequences.reshape(batch * beams, length)
    continued = compute(sequences.shape, lambda b, k, i: rows[as_index(parents[b, k]), i])
    sequences = concatenate([continued, following(tokens, pad_token_id).unsqueeze(2)], 2)

    worst = finished_scores.pick(1, beams - 1)
    is_settled = worst > _VACANT
    if early_stopping != 1:
        # onnxruntime looks for a prompt's best candidate at half its offset in the batch. The tokens depend on it.
        flat = best.reshape(best.size)
        hope = reduction("max", (batch,), (2 * beams,), lambda b, j: flat[b[0] * beams + j[0]])
        is_settled = is_settled & (worst >= hope / divisor)
    now_done = (done | is_settled).as_type(BOOL)
    state = [sequences, parents.reshape(batch * beams), following(best, 0), finished, finished_scores, now_done]
    return [goes_on(now_done, sequences, max_length), *state, scores]


@lowering(".SearchReordered")
def reordered(cache: Tensor, parents: Tensor, *, axis: int) -> Tensor:
    """Unlike a Gather it checks no index, so it is a view, which is not stored however many read it."""
    message = "a cache of the shape {} does not have {} rows", cache.shape, parents.size
    require_equal(cache.around(axis)[1], parents.size, *message, error=InvalidArgument)
    return compute(cache.shape, lambda *i: cache[*i[:axis], as_index(parents[i[axis]]), *i[axis + 1 :]])


@lowering(".SearchBeamsEnd")
def end(
    sequences: Tensor,
    totals: Tensor,
    finished: Tensor,
    finished_scores: Tensor,
    done: Tensor,
    num_return_sequences: Tensor,
    length_penalty: Tensor | None = None,
    *,
    pad_token_id: int,
) -> list[Tensor]:
    count, (_, beams, length) = known_size(num_return_sequences), sequences.shape
    message = "num_return_sequences is {}, and must be from 1 to num_beams, which is {}", count, beams
    for condition in count > 0, count <= beams:
        require(condition, *message, error=InvalidArgument)
    divisor = _divisor(length, length_penalty)
    offers = compute(totals.shape, lambda b, k: _offer(~done[b], totals[b, k] / divisor[()]))
    return [x.slice(1, 0, count) for x in _admitted(finished, finished_scores, sequences, offers, pad_token_id)]


@lowering(".SearchHistory")
def history(prompt: Tensor, max_length: Tensor, later: Tensor, first: Tensor | None = None) -> Tensor:
    """The scores of each step, and zeros for those that were not taken."""
    taken = later if first is None else concatenate([first.unsqueeze(0), later], 0)
    steps, *rest = taken.shape
    shape = valid_shape((known_size(max_length) - prompt.shape[1], *rest))
    return compute(shape, lambda step, *i: when(step < steps, taken[step, *i], 0))


def _divisor(length: Size, penalty: Tensor | None) -> Tensor:
    extent = as_expr(length, FLOAT32)
    power = extent if penalty is None else exp(log(extent) * scalar(penalty, "length_penalty"))
    return compute((), lambda: power).stored()


def _offer(is_made: Expr, score: Expr) -> Expr:
    return where(is_made, maximum(score, FORBIDDEN), _VACANT)


def _admitted(finished: Tensor, scores: Tensor, offered: Tensor, offers: Tensor, pad: int) -> list[Tensor]:
    """The best of the finished and the offered sequences, and their scores. Of equals, the earlier one wins."""
    beams, both = scores.shape[1], concatenate([scores, offers], 1).stored()

    def is_ahead(i: Shape, j: Shape) -> Expr:
        own, other = both[i], both[i[0], *j]
        return ((other > own) | (other.eq(own) & (j[0] < i[1]))).cast(INT64)

    sources = _inverse(reduction("add", both.shape, both.shape[1:], is_ahead), beams)

    def token(b: Size, k: Size, i: Size) -> Expr:
        source = as_index(sources[b, k])
        new = when(i < offered.shape[2], offered[b, source % beams, i], pad)
        return when(sources[b, k] < beams, finished[b, source % beams, i], new)

    return [compute(finished.shape, token), compute(scores.shape, lambda b, k: both[b, as_index(sources[b, k])])]


def _inverse(ranks: Tensor, count: Size) -> Tensor:
    """Where in its row each of the first ranks is, or 0 if it is missing."""
    shape, over = (ranks.shape[0], count), ranks.shape[1:]
    return reduction("max", shape, over, lambda i, j: where(ranks[i[0], *j].eq(i[1]), as_expr(j[0]), 0)).stored()
