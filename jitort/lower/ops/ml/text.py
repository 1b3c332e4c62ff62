"""Text as features: strings are cut into tokens in Python, and n-grams are counted natively."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32
from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import as_expr, as_index, when
from jitort.ir.record import record
from jitort.lower.ops.ml.encoders import positions_of
from jitort.lower.ops.ml.keys import Table
from jitort.lower.ops.ml.scores import as_rows, floats
from jitort.lower.registry import Site, lowering, on_host
from jitort.lower.tensor import Tensor, from_array, full
from jitort.lower.tensor.procedure import Procedure

on_host("com.microsoft.Tokenizer")


@record
class _Trie:
    """Every prefix of an n-gram. Prefix n has the key `(its parent + 1) * radix + its last word`, with words from 1."""

    keys: np.ndarray
    ngrams: np.ndarray  # the number of the n-gram that each prefix is, or -1
    count: int  # of n-grams
    radix: int
    depth: int


@lowering("TfIdfVectorizer", since=9)
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
    site: Site,
) -> Tensor:
    if mode not in ("TF", "IDF", "TFIDF"):
        raise InvalidGraph(f"the mode {mode!r} is not one of TF, IDF, TFIDF")
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise InvalidGraph("1 <= min_gram_length <= max_gram_length and 0 <= max_skip_count must hold")
    if not ngram_indexes or min(ngram_indexes) < 0:
        raise InvalidGraph("ngram_indexes must have one or more indices, and no negative one")
    pool = pool_strings or pool_int64s
    numbers = {word: number for number, word in enumerate(dict.fromkeys(pool), 1)}
    numbered = np.array([numbers[word] for word in pool], np.int64)
    trie = _trie(numbered, ngram_counts, range(min_gram_length, max_gram_length + 1))
    if trie.count != len(ngram_indexes) or len(weights) not in (0, trie.count):
        raise InvalidGraph(f"ngram_indexes and weights must have a value for each of the {trie.count} n-grams")

    words = positions_of(site, np.array(list(numbers), object if pool_strings else np.int64), x) + 1
    rows = as_rows(words.unsqueeze(0) if x.rank == 0 else words).stored()
    weighting = floats(weights if weights and mode != "TF" else np.ones(trie.count))
    scores = _score(rows, trie, max_skip_count, np.array(ngram_indexes), weighting, once=mode == "IDF")
    return scores if x.rank == 2 else scores.pick(0, 0)


def _trie(pool: np.ndarray, starts: Sequence[int], lengths: range) -> _Trie:
    spans = np.diff([*starts, len(pool)])
    counts, left_over = np.divmod(spans, np.arange(1, len(spans) + 1))
    if not starts or starts[0] < 0 or (spans < 0).any() or left_over.any():
        raise InvalidGraph("ngram_counts does not cut the pool into whole n-grams")
    length = np.repeat(np.arange(1, len(spans) + 1), counts)
    start = starts[0] + np.cumsum(length) - length
    length = np.where((length >= lengths.start) & (length < lengths.stop), length, 0)

    radix, depth = int(pool.max(initial=0)) + 1, int(length.max(initial=0))
    keys, prefix = np.zeros(0, np.int64), np.full(len(length), -1)
    for level in range(depth):
        longer = length > level
        level_keys, found = np.unique((prefix[longer] + 1) * radix + pool[start[longer] + level], return_inverse=True)
        prefix[longer] = len(keys) + found
        keys = np.concatenate([keys, level_keys])
    ends = prefix[length > 0]
    if len(np.unique(ends)) < len(ends):
        raise InvalidGraph("the pool has the same n-gram twice")
    ngrams = np.full(len(keys), -1)
    ngrams[ends] = np.flatnonzero(length)
    return _Trie(keys, ngrams, len(length), radix, depth)


def _score(words: Tensor, trie: _Trie, most_skipped: int, indexes: np.ndarray, weights: Tensor, once: bool) -> Tensor:
    """Each n-gram's weight in its column, `once` or for each time that it occurs in the row. Word 0 is in none."""
    rows, length = words.shape
    zeros = full((rows, int(indexes.max()) + 1), 0, FLOAT32)
    if not trie.depth:
        return zeros
    prefixes, ngrams, columns = Table(trie.keys), from_array(trie.ngrams), from_array(indexes)
    strides = sizes.least(most_skipped + 1, length) if most_skipped and trie.depth > 1 else 1
    p = Procedure(tasks=(rows,), work=64 * words.size * strides)
    (row,), scores = p.index, p.copy_of(zeros)
    for skipped, start in p.loops((strides, length)):
        place, prefix, alive = p.register(start), p.register(-1), p.register(True)
        with p.repeat_while(alive.value & (place.value < length)):
            word = words[row, as_index(place.value)]
            p.assign(prefix, when(word > 0, prefixes.position((prefix.value + 1) * trie.radix + word), -1))
            p.assign(alive, prefix.value >= 0)
            ngram = p.let(when(alive.value, ngrams[as_index(prefix.value)], -1))
            is_new = (place.value > start) | as_expr(skipped < 1)  # A single word is the same at every stride.
            with p.branch((ngram >= 0) & is_new):
                score, weight = scores[row, as_index(columns[as_index(ngram)])], weights[as_index(ngram)]
                p.store(score, weight if once else score + weight)
            p.increase(place, skipped + 1)
    return p.results(scores)[0]
