"""Whisper's rules for timestamps, which are the last tokens of its vocabulary."""

from __future__ import annotations

from jitort.ir.dtypes import INT32
from jitort.ir.expr import Expr, KernelError, as_expr, check, exp, log, where
from jitort.ir.sizes import Size, greatest
from jitort.lower.ops.operands import scalar
from jitort.lower.ops.search.scores import FORBIDDEN
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, compute

_LATEST_START = 50  # timestamps, or one second


@lowering(".SearchTimestamps")
def with_timestamps(
    scores: Tensor,
    sequences: Tensor,
    logits_processor: Tensor,
    *,
    eos_token_id: int,
    decoder_start_token_id: int = -1,
    translate_token_id: int = -1,
    transcribe_token_id: int = -1,
    start_of_lm_token_id: int = -1,
    no_timestamps_token_id: int = -1,
    beginning_timestamp_token_id: int = -1,
) -> Tensor:
    zero, length = beginning_timestamp_token_id, sequences.shape[2]
    is_on = scalar(logits_processor, "logits_processor").eq(1)
    if zero < 0:
        failure = KernelError("timestamps need the attribute beginning_timestamp_token_id")
        return compute(scores.shape, lambda *i: check(~is_on, scores[i], failure))
    is_time, places = sequences >= zero, compute((length,), lambda i: as_expr(i, INT32))
    last_place = where(is_time, places, -1).max(2)
    latest = where(last_place.unsqueeze(2).eq(places), sequences, -1).max(2)
    has_begun = (where(is_time & (places < as_expr(length - 1, INT32)), 1, 0).max(2)) > 0

    def ruled(b: Size, k: Size, position: Size) -> Expr:
        word, begun = as_expr(position, INT32), has_begun[b, k]
        ends_in_time = is_time[b, k, length - 1]
        is_open = ends_in_time & begun & ~is_time[b, k, greatest(length - 2, 0)]  # Timestamps come in pairs.
        is_task = word.eq(decoder_start_token_id) | word.eq(translate_token_id) | word.eq(transcribe_token_id)
        forbidden = (
            word.eq(no_timestamps_token_id)
            | word.eq(start_of_lm_token_id)
            | (begun & is_task)
            | (is_open & (word < eos_token_id))
            | (ends_in_time & ~is_open & (word >= zero))
            | ((word >= zero) & (word < latest[b, k] + (~is_open).cast(INT32)))
            | (~begun & (word > zero + _LATEST_START))
        )
        return where(forbidden, FORBIDDEN, scores[b, k, position])

    allowed, is_text = compute(scores.shape, ruled), compute(scores.shape[2:], lambda word: as_expr(word) < zero)
    # A timestamp must follow if all of them together are likelier than any other token.
    times = where(is_text, FORBIDDEN, allowed)
    peak = times.max(2, keepdims=True)
    together = log(where(times > FORBIDDEN, exp(times - peak), 0).sum(2, keepdims=True)) + peak
    is_due = together > where(is_text, allowed, FORBIDDEN).max(2, keepdims=True)
    return where(is_on, where(is_due, times, allowed), scores)
