"""Hashes of the n-grams that end at each token, which index tables of embeddings."""

from __future__ import annotations

from collections.abc import Callable

from jitort.ir.dtypes import INT32
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, KernelError, apply, as_expr, as_index, check, const, maximum, when, where
from jitort.ir.guards import require
from jitort.ir.sizes import Size
from jitort.lower.ops.microsoft.language.packing import captured, checked_bounds, earlier, sequence_of
from jitort.lower.ops.operands import plus, require_shape, scalar
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, compute, full, valid_shape

_LONGEST = 64  # Each token of an n-gram has code of its own.


@lowering("com.microsoft.NGramHashMapping")
def ngram_hashes(
    ids: Tensor,
    multipliers: Tensor,
    vocabularies: Tensor,
    past: Tensor | None = None,
    head_offsets: Tensor | None = None,
    eos: Tensor | None = None,
    segments: Tensor | None = None,
    *,
    max_ngram_size: int,
    n_head_per_ngram: int,
    pad_id: int,
    reset_on_eos: int = 0,
) -> list[Tensor]:
    require_shape(ids, "input_ids", None, None)
    batch, length = ids.shape
    if segments is not None:
        require_shape(segments, "segment_ids", batch, length)
        segments = segments.reshape(ids.size)
    bounds = compute((batch + 1,), lambda b: b * length)
    grams = _Grams(ids.reshape(ids.size), bounds, max_ngram_size, past, pad_id, eos, segments, None)
    owners = compute((batch, length), lambda b, _: b).reshape(ids.size)
    hashes = grams.hashes(owners, multipliers, vocabularies, head_offsets, n_head_per_ngram, reset_on_eos)
    return [hashes.reshape(batch, length, hashes.shape[1]), grams.trailing(grams.token)]


@lowering("com.microsoft.VarlenNGramHashMapping")
def packed_ngram_hashes(
    ids: Tensor,
    multipliers: Tensor,
    vocabularies: Tensor,
    offsets: Tensor,
    past: Tensor | None = None,
    head_offsets: Tensor | None = None,
    eos: Tensor | None = None,
    segments: Tensor | None = None,
    past_segments: Tensor | None = None,
    capture_count: Tensor | None = None,
    *,
    max_ngram_size: int,
    n_head_per_ngram: int,
    pad_id: int,
    reset_on_eos: int = 0,
    state_update_capacity: int = 0,
) -> list[Tensor]:
    require_shape(ids, "input_ids", None)
    bounds = checked_bounds(offsets, ids.size)
    grams = _Grams(ids, bounds, max_ngram_size, past, pad_id, eos, segments, past_segments)
    owners, is_captured = sequence_of(bounds, ids.size), captured(capture_count, state_update_capacity, bounds)

    def update(b: Size, n: Size, i: Size) -> Expr:
        return when(is_captured(b, n), grams.token(b, bounds[b] + as_expr(n + 1 + i - grams.kept)), pad_id)

    return [
        grams.hashes(owners, multipliers, vocabularies, head_offsets, n_head_per_ngram, reset_on_eos),
        grams.trailing(grams.token),
        grams.trailing(grams.segment).as_type(INT32),
        compute((grams.batch, state_update_capacity, grams.kept), update),
    ]


class _Grams:
    """Packed sequences of ids, each with the few that came before it."""

    def __init__(
        self,
        ids: Tensor,
        bounds: Tensor,
        longest: int,
        past: Tensor | None,
        pad: int,
        eos: Tensor | None,
        segments: Tensor | None,
        past_segments: Tensor | None,
    ) -> None:
        require(2 <= longest <= _LONGEST, f"max_ngram_size must be from 2 to {_LONGEST}", error=InvalidArgument)
        self.ids, self.bounds, self.batch, self.kept = ids, bounds, bounds.shape[0] - 1, longest - 1
        self.has_eos, self.segments, self.past_segments = eos is not None, segments, past_segments
        self.filler = const(pad, ids.dtype) if eos is None else scalar(eos, "eos_token_id")
        self.past = full((self.batch, self.kept), self.filler, ids.dtype) if past is None else past
        require_shape(self.past, "past_ids", self.batch, self.kept)
        if segments is not None:
            require_shape(segments, "segment_ids", ids.size)
        if past_segments is not None:
            require_shape(past_segments, "past_segment_ids", self.batch, self.kept)

    def token(self, b: Size, position: Expr) -> Expr:
        return earlier(position, self.bounds[b], lambda t: self.ids[t], lambda n: self.past[b, n], self.kept)

    def segment(self, b: Size, position: Expr) -> Expr:
        """If nothing else is known, what came before a sequence is in the segment of its first token."""
        own, past, start = self.segments, self.past_segments, self.bounds[b]
        if own is None:
            return const(0, INT32)
        first = when(start < self.bounds[b + 1], own[as_index(start)], 0)
        return earlier(position, start, lambda t: own[t], lambda n: first if past is None else past[b, n], self.kept)

    def trailing(self, at: Callable[[Size, Expr], Expr]) -> Tensor:
        return compute((self.batch, self.kept), lambda b, n: at(b, self.bounds[b + 1] + as_expr(n - self.kept)))

    def hashes(
        self, owners: Tensor, multipliers: Tensor, sizes: Tensor, offsets: Tensor | None, heads: int, resets: int
    ) -> Tensor:
        require_shape(multipliers, "multipliers", None)
        require(multipliers.size > self.kept, "there are fewer multipliers than max_ngram_size", error=InvalidArgument)
        require(heads > 0, "n_head_per_ngram must be positive", error=InvalidArgument)
        require_shape(sizes, "vocab_sizes", self.kept * heads)
        failure = KernelError("vocab_sizes must be positive")

        def element(t: Size, head: Size) -> Expr:
            b, is_cut = as_index(owners[t]), as_expr(False)
            mix = self.ids[t] * multipliers[0]
            for back in range(1, self.kept + 1):
                token = self.token(b, position := as_expr(t - back))
                is_cut |= self.segment(b, position).ne(self.segment(b, position + 1))
                if resets and self.has_eos:
                    is_cut |= token.eq(self.filler)
                term = where(is_cut, self.filler, token) * multipliers[back]
                mix ^= where(as_expr(head) >= (back - 1) * heads, term, 0)
            rest = apply("rem", mix, check(sizes[head] > 0, maximum(sizes[head], 1), failure))
            return where(rest < 0, rest + sizes[head], rest)

        return plus(compute(valid_shape((self.ids.size, self.kept * heads)), element), offsets)
