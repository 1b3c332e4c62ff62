"""Text as features: strings are cut into tokens in Python, and n-grams are counted natively."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32
from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import as_expr, as_index, where
from jitort.lower.ops.ml.encoders import positions_of
from jitort.lower.ops.ml.keys import Table
from jitort.lower.ops.ml.scores import as_rows, floats
from jitort.lower.procedure import Procedure
from jitort.lower.registry import Site, lowering, on_host
from jitort.lower.tensor import Tensor, from_array, full

on_host("com.microsoft.Tokenizer")


@dataclass(frozen=True)
class _Trie:
    """Every prefix of an n-gram. Prefix n has the key `(its parent + 1) * radix + its last word`, with words from 1."""

    keys: np.ndarray
    columns: np.ndarray  # where each prefix is counted, or -1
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
    trie = _trie(numbered, ngram_counts, np.array(ngram_indexes), range(min_gram_length, max_gram_length + 1))

    vocabulary = np.array(list(numbers), object if pool_strings else np.int64)
    words = positions_of(site, vocabulary, as_rows(x.unsqueeze(0) if x.rank == 0 else x)) + 1
    width = max(ngram_indexes) + 1
    counts = _count(words.stored(), trie, max_skip_count, width)
    if mode == "IDF":
        counts = where(counts > 0, 1.0, 0.0)
    if mode != "TF" and weights:
        if len(weights) < width:
            raise InvalidGraph(f"there are {len(weights)} weights for {width} output columns")
        counts = counts * floats(weights[:width])
    return counts if x.rank == 2 else counts.pick(0, 0)


def _trie(pool: np.ndarray, starts: Sequence[int], columns: np.ndarray, lengths: range) -> _Trie:
    spans = np.diff([*starts, len(pool)])
    counts, left_over = np.divmod(spans, np.arange(1, len(spans) + 1))
    if not starts or starts[0] < 0 or (spans < 0).any() or left_over.any():
        raise InvalidGraph("ngram_counts does not cut the pool into whole n-grams")
    if counts.sum() != len(columns):
        raise InvalidGraph(f"the pool has {counts.sum()} n-grams, and ngram_indexes has {len(columns)}")
    length = np.repeat(np.arange(1, len(spans) + 1), counts)
    start = starts[0] + np.cumsum(length) - length
    length = np.where((length >= lengths.start) & (length < lengths.stop), length, 0)

    radix, depth = int(pool.max()) + 1, int(length.max())
    keys, prefix = np.zeros(0, np.int64), np.full(len(columns), -1)
    for level in range(depth):
        longer = length > level
        level_keys, found = np.unique((prefix[longer] + 1) * radix + pool[start[longer] + level], return_inverse=True)
        prefix[longer] = len(keys) + found
        keys = np.concatenate([keys, level_keys])
    ends = prefix[length > 0]
    if len(np.unique(ends)) < len(ends):
        raise InvalidGraph("the pool has the same n-gram twice")
    counted_in = np.full(len(keys), -1)
    counted_in[ends] = columns[length > 0]
    return _Trie(keys, counted_in, radix, depth)


def _count(words: Tensor, trie: _Trie, most_skipped: int, width: int) -> Tensor:
    """How often each n-gram occurs in each row. Word 0 is in none of them."""
    rows, length = words.shape
    zeros = full((rows, width), 0, FLOAT32)
    if not trie.depth:
        return zeros
    prefixes, columns = Table(trie.keys), from_array(trie.columns)
    strides = sizes.least(most_skipped + 1, length) if most_skipped and trie.depth > 1 else 1
    p = Procedure(tasks=(rows,), work=64 * words.size * strides)
    (row,), counts = p.index, p.copy_of(zeros)
    for skipped, start in p.loops((strides, length)):
        place, prefix, alive = p.register(start), p.register(-1), p.register(True)
        with p.repeat_while(alive.value & (place.value < length)):
            p.assign(prefix, prefixes.position((prefix.value + 1) * trie.radix + words[row, as_index(place.value)]))
            p.assign(alive, prefix.value >= 0)
            with p.branch(alive.value):
                column = p.let(columns[as_index(prefix.value)])
                is_new = (place.value > start) | as_expr(skipped < 1)  # A single word is the same at every stride.
                with p.branch((column >= 0) & is_new):
                    p.store(counts[row, as_index(column)], counts[row, as_index(column)] + 1)
            p.increase(place, skipped + 1)
    return p.results(counts)[0]
