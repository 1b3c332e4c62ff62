"""Searches with one sequence for each prompt: the likeliest token at each step, or a random one."""

from __future__ import annotations

from jitort.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64
from jitort.ir.expr import Expr, KernelError, as_expr, as_index, check, const, exp, maximum, when, where
from jitort.lower.ops.math.reductions import arg_max
from jitort.lower.ops.nn.softmax import softmax
from jitort.lower.ops.operands import scalar
from jitort.lower.ops.search.feeds import goes_on
from jitort.lower.ops.tensor.sorting import top_k
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, full, valid_shape
from jitort.lower.tensor.known import known_size
from jitort.lower.tensor.procedure import Procedure
from jitort.lower.tensor.views import concatenate, listed

# Park and Miller's generator. onnxruntime uses it on Linux, so a seed gives the same tokens as there.
_MULTIPLIER, _MODULUS = 16807, 2**31 - 1


@lowering(".SearchSingleStart")
def start(sequences: Tensor, seed: Tensor | None = None) -> list[Tensor]:
    """Whether each prompt is done, and the state of the random generator."""
    given = const(0, INT64) if seed is None else scalar(seed, "seed").cast(INT64)
    state = check(given >= 0, maximum(_reduced(given), 1), KernelError("the seed must not be negative"))
    return [full(sequences.shape[:1], False, BOOL), compute((), lambda: state).as_type(INT64)]


@lowering(".SearchGreedyStep")
def greedy_step(
    scores: Tensor, sequences: Tensor, max_length: Tensor, done: Tensor, generator: Tensor, **tokens: int
) -> list[Tensor]:
    chosen = arg_max(scores.pick(1, 0), axis=1).pick(1, 0)
    return [*_extended(sequences, chosen, max_length, done, **tokens), generator]


@lowering(".SearchSamplingStep")
def sampling_step(
    scores: Tensor,
    sequences: Tensor,
    max_length: Tensor,
    done: Tensor,
    generator: Tensor,
    *,
    top_p: float = 0.0,
    filter_value: float = -1e20,
    min_tokens_to_keep: int = 0,
    custom: int = 0,
    site: Site,
    **tokens: int,
) -> list[Tensor]:
    kept = _nucleus(scores.pick(1, 0), top_p, filter_value, min_tokens_to_keep, custom == 1, site)
    chosen, generator = _drawn(kept, generator)
    return [*_extended(sequences, chosen, max_length, done, **tokens), generator]


@lowering(".SearchSingleEnd")
def end(sequences: Tensor, max_length: Tensor, *, pad_token_id: int) -> Tensor:
    batch, _, length = sequences.shape
    shape = valid_shape((batch, known_size(max_length)))
    return compute(shape, lambda b, i: when(i < length, sequences[b, 0, i], pad_token_id))


def _extended(
    sequences: Tensor, chosen: Tensor, max_length: Tensor, done: Tensor, *, eos_token_id: int, pad_token_id: int
) -> list[Tensor]:
    """Padding takes the place of the token that ends a sequence."""
    now_done = compute(chosen.shape, lambda b: done[b] | chosen[b].eq(eos_token_id)).as_type(BOOL)
    tokens = where(now_done, pad_token_id, chosen).as_type(INT32)
    sequences = concatenate([sequences, tokens.unsqueeze(1).unsqueeze(1)], 2)
    parents = compute(chosen.shape, lambda b: b).as_type(INT64)
    return [goes_on(now_done, sequences, max_length), sequences, parents, now_done]


def _nucleus(scores: Tensor, top_p: float, filler: float, fewest: int, from_top: bool, site: Site) -> Tensor:
    """Keeps the likeliest tokens whose chances add up to `top_p`. The sum starts from the top or from the bottom."""
    batch, words = scores.shape
    ordered, places = top_k(scores, listed([words]), largest=from_top, site=site)
    chances, p = softmax(ordered), Procedure(tasks=(batch,), work=4 * scores.size)
    (row,), result, total = p.index, p.copy_of(scores), p.register(const(0, FLOAT32))
    for i in p.loop(words):
        before = p.let(total.value)
        p.increase(total, chances[row, i])
        if from_top:
            is_dropped = (before > top_p) & (i > 0)
        else:
            is_dropped = (total.value <= 1 - const(top_p, FLOAT32)) & (as_expr(i < words - fewest) | (i < 1))
        with p.branch(is_dropped):
            p.store(result[row, as_index(places[row, i])], const(filler, FLOAT32))
    return p.results(result)[0]


def _drawn(scores: Tensor, generator: Tensor) -> list[Tensor]:
    """A token for each row, and the generator's next state."""
    (batch, words), p = scores.shape, Procedure(work=4 * scores.size)
    weights = exp(scores - scores.max(1, keepdims=True)).stored()
    chosen, last, state = p.array((batch,), INT64), p.array((), INT64), p.register(generator[()])
    for row in p.loop(batch):
        fraction = const(0, FLOAT64)
        for _ in range(2):  # One number has too few bits for a double.
            p.assign(state, _reduced(state.value * _MULTIPLIER))
            fraction = p.let((fraction + (state.value - 1).cast(FLOAT64)) / (_MODULUS - 1))
        total, so_far, passed = p.register(const(0, FLOAT64)), p.register(const(0, FLOAT64)), p.register(0)
        for word in p.loop(words):
            p.increase(total, weights[row, word].cast(FLOAT64))
        for word in p.loop(words - 1):
            p.increase(so_far, weights[row, word].cast(FLOAT64))
            p.increase(passed, (so_far.value <= fraction * total.value).cast(INT64))
        p.store(chosen[row], passed.value)
    p.store(last[()], state.value)
    return p.results(chosen, last)


def _reduced(number: Expr) -> Expr:
    return number - number / _MODULUS * _MODULUS
