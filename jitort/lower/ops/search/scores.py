"""From a decoder's logits to the scores that tokens are chosen by."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from jitort.ir.dtypes import FLOAT32, INT64
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import Expr, KernelError, as_expr, as_index, check, const, where
from jitort.ir.guards import require
from jitort.ir.sizes import Size, greatest
from jitort.lower.ops.nn.softmax import log_softmax, softmax
from jitort.lower.ops.operands import require_shape, scalar
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, compute
from jitort.lower.tensor.procedure import Procedure

FORBIDDEN = float(np.finfo(np.float32).min)


@lowering(".SearchScores")
def token_scores(
    logits: Tensor,
    sequences: Tensor,
    prompt: Tensor,
    min_length: Tensor | None = None,
    repetition_penalty: Tensor | None = None,
    vocab_mask: Tensor | None = None,
    prefix_vocab_mask: Tensor | None = None,
    fed_temperature: Tensor | None = None,
    presence_mask: Tensor | None = None,
    *,
    normalize: int,
    eos_token_id: int,
    vocab_size: int = -1,
    no_repeat_ngram_size: int = 0,
    temperature: float = 1.0,
    presence_penalty: float = 0.0,
) -> Tensor:
    scores = _last_logits(logits, sequences, vocab_size)
    scores = log_softmax(scores) if normalize else scores
    (batch, _, words), length = scores.shape, as_expr(sequences.shape[2])
    if repetition_penalty is not None or no_repeat_ngram_size > 0:
        scores = _without_repeats(scores, sequences, repetition_penalty, no_repeat_ngram_size)
    if vocab_mask is not None:
        require_shape(vocab_mask, "vocab_mask", words)
        scores = where(vocab_mask.eq(0), FORBIDDEN, scores)
    if prefix_vocab_mask is not None:
        require_shape(prefix_vocab_mask, "prefix_vocab_mask", batch, words)
        scores = where(prefix_vocab_mask.unsqueeze(1).eq(0) & length.eq(prompt.shape[1]), FORBIDDEN, scores)
    if min_length is not None:
        is_short = length < scalar(min_length, "min_length").cast(INT64)
        scores = where(compute((words,), lambda word: as_expr(word).eq(eos_token_id) & is_short), FORBIDDEN, scores)
    heat = const(temperature, FLOAT32) if fed_temperature is None else scalar(fed_temperature, "temperature")
    if fed_temperature is not None or temperature != 1:
        scores = scores / where(heat > 0, heat, 1)
    if presence_mask is not None:
        require_shape(presence_mask, "presence_mask", batch, words)
        scores = scores - presence_mask.unsqueeze(1).as_type(FLOAT32) * presence_penalty
    return scores.as_type(FLOAT32)


@lowering(".SearchSilence")
def silence(logits: Tensor, sequences: Tensor, *, no_speech_token_id: int = -1, vocab_size: int = -1) -> Tensor:
    chances = softmax(_last_logits(logits, sequences, vocab_size).pick(1, 0))
    for condition in no_speech_token_id >= 0, no_speech_token_id < chances.shape[1]:
        require(condition, f"no_speech_token_id is {no_speech_token_id}, which is no token", error=InvalidArgument)
    return chances.pick(1, no_speech_token_id)


@lowering("com.microsoft.NGramRepeatBlock")
def block_repeats(tokens: Tensor, scores: Tensor, *, ngram_size: int) -> Tensor:
    if ngram_size <= 0:
        raise InvalidGraph(f"ngram_size is {ngram_size}, and must be positive")
    require_shape(tokens, "input_ids", None, None)
    require_shape(scores, "scores", tokens.shape[0], None)
    p = Procedure(tasks=tokens.shape[:1], work=tokens.size * ngram_size)
    result = p.copy_of(scores)
    for token in _repeating(p, tokens, ngram_size):
        is_word = (token >= 0) & (token < scores.shape[1])
        word = check(is_word, token, KernelError("a token is outside the vocabulary"))
        p.store(result[*p.index, as_index(word)], const(-math.inf, scores.dtype))
    return p.results(result)[0].as_type(scores.type)


def _last_logits(logits: Tensor, sequences: Tensor, vocab_size: int) -> Tensor:
    batch, beams, _ = sequences.shape
    require_shape(logits, "the logits", batch * beams, None, None)
    _, length, width = logits.shape
    words: Size = vocab_size if vocab_size > 0 else width  # The logits may be padded.
    for condition in length > 0, words > 0, words <= width:
        require(condition, "logits of the shape {} do not cover {} words", logits.shape, words, error=InvalidArgument)
    return compute((batch, beams, words), lambda b, k, word: logits[b * beams + k, length - 1, word].cast(FLOAT32))


def _without_repeats(scores: Tensor, sequences: Tensor, penalty: Tensor | None, ngram_size: int) -> Tensor:
    p, words = Procedure(tasks=sequences.shape[:2], work=sequences.size * (8 + max(ngram_size, 0))), scores.shape[2]
    result = p.copy_of(scores)

    def is_word(token: Expr) -> Expr:  # Padding need not be one.
        return (token >= 0) & (token.cast(INT64) < words)

    if penalty is not None:
        given = scalar(penalty, "repetition_penalty")
        factor = p.let(check(given > 0, given, KernelError("repetition_penalty must be positive")))
        for i in p.loop(sequences.shape[2]):
            token = p.let(sequences[*p.index, i])
            with p.branch(is_word(token)):
                place = *p.index, as_index(token.cast(INT64))
                p.store(result[place], where(scores[place] < 0, scores[place] * factor, scores[place] / factor))
    for token in _repeating(p, sequences, ngram_size) if ngram_size > 0 else ():
        with p.branch(is_word(token)):
            p.store(result[*p.index, as_index(token)], const(FORBIDDEN, FLOAT32))
    return p.results(result)[0]


def _repeating(p: Procedure, tokens: Tensor, size: int) -> Iterator[Expr]:
    """Loops over the tokens that would repeat an n-gram, if they came next in the task's row."""
    starts = tokens.shape[-1] - size + 1
    for start in p.loop(greatest(starts, 0)):
        differences = p.register(0)
        for i in p.loop(size - 1):
            p.increase(differences, tokens[*p.index, start + i].ne(tokens[*p.index, starts + i]).cast(INT64))
        with p.branch(differences.value.eq(0)):
            yield p.let(tokens[*p.index, start + size - 1].cast(INT64))
