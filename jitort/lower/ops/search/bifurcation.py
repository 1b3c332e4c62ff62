"""Aggressive decoding, which guesses that the output goes on as the source does."""

from __future__ import annotations

from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import as_expr, minimum, where
from jitort.ir.guards import require
from jitort.ir.sizes import greatest, least
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, valid_shape
from jitort.lower.tensor.known import known_size
from jitort.lower.tensor.procedure import Procedure
from jitort.lower.tensor.views import concatenate


@lowering("com.microsoft.BifurcationDetector")
def bifurcation(
    source: Tensor,
    tokens: Tensor,
    last_match: Tensor,
    predicted: Tensor | None = None,
    *,
    min_ngram_size: int = 1,
    max_ngram_size: int = 3,
    site: Site,
) -> list[Tensor]:
    if not 0 < min_ngram_size <= max_ngram_size:
        raise InvalidGraph(f"n-grams cannot have from {min_ngram_size} to {max_ngram_size} tokens")
    require_shape(source, "src_tokens", None)
    require_shape(tokens, "cur_tokens", None)
    if predicted is not None:
        start = known_size(last_match)
        for condition in start >= 0, start <= source.size:
            require(condition, "prev_suffix_match_idx is {}, which is outside the source", start, error=InvalidArgument)
        left = source.size - start
        require_shape(predicted, "pred_tokens", left + 1)
        parting = compute((left,), lambda i: where(predicted[i].eq(source[start + i]), as_expr(left), i)).min()
        (accepted,) = valid_shape(site.measure(minimum(parting, as_expr(left)) + 1))
        tokens = concatenate([tokens, predicted.slice(0, 0, accepted)], 0)
    return [tokens, _match(source, tokens, min_ngram_size, max_ngram_size).reshape(*last_match.shape)]


def _match(source: Tensor, tokens: Tensor, shortest: int, longest: int) -> Tensor:
    """Where the source goes on after the last n-gram of the tokens, or -1 if that is ambiguous or nowhere."""
    p = Procedure(work=source.size * 8)
    result, found = p.array((), INT64), p.register(-1)
    for extra in p.loop(greatest(least(longest, tokens.size) - shortest + 1, 0)):
        size, matches, end = shortest + extra, p.register(0), p.register(0)
        for start in p.loop(greatest(source.size - size + 1, 0)):
            differences = p.register(0)
            for i in p.loop(size):
                p.increase(differences, source[start + i].ne(tokens[tokens.size - size + i]).cast(INT64))
            with p.branch(differences.value.eq(0)):
                p.assign(end, start + size)
                p.increase(matches)
        with p.branch(matches.value > 0):
            p.assign(found, where(matches.value > 1, -1, end.value))
    p.store(result[()], found.value)
    return p.results(result)[0]
