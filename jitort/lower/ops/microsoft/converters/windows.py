"""Windows that slide along a tensor: as they are, pooled under a mask, or convolved over the letters of words."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import Expr, all_of, as_index, check_below, inside, tanh, when, where
from jitort.ir.guards import require
from jitort.ir.sizes import Shape, Size, flatten, greatest, product
from jitort.lower.contraction import contract
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, compute_parts, reduction, valid_shape
from jitort.lower.tensor.windows import Window


@lowering("com.microsoft.UnfoldTensor")
def unfold(x: Tensor, *, size: int, dim: int = -1, step: int = 1) -> Tensor:
    if size < 1 or step < 1:
        raise InvalidGraph(f"size and step must be positive, and are {size} and {step}")
    before, extent, after = x.around(dim)
    require(extent >= size, f"a dimension of {{}} is too short for a size of {size}", extent, error=InvalidArgument)
    parts = before, ((extent - size) // step + 1,), after, (size,)
    valid_shape(each for part in parts for each in part)
    return compute_parts(parts, lambda i, j, k, tap: x[*i, j[0] * step + tap[0], *k])


@lowering("com.microsoft.MaxpoolWithMask")
def masked_max_pool(x: Tensor, mask: Tensor, *, kernel_shape: list[int], storage_order: int = 0, **how: Any) -> Tensor:
    """Each row of a window ends at the mask's first zero in it."""
    require(x.rank >= 3, "the shape {} has no spatial dimension to pool over", x.shape)
    extents, lowest = x.shape[2:], float(np.finfo(x.dtype.numpy).min)
    require_shape(mask, "the mask", None, None, *extents)
    planes, flat = product(mask.shape[:2]), mask.reshape(mask.size)
    require(planes > 0, "the mask of shape {} is empty", mask.shape, error=InvalidArgument)
    window = Window.over(extents, kernel_shape, fewest_outputs=0, **how)

    def tap_if_masked(i: Shape, k: Shape) -> Expr:
        column = i[-1] * window.strides[-1] + k[0] * window.dilations[-1] - window.before[-1]
        place = flatten((*i[2:-1], column), extents)
        # As in onnxruntime: a plane's mask starts here, and an image's first pixel is never masked.
        start = flatten(i[:2], x.shape[:2]) * product(extents) % greatest(planes, 1)
        counts = all_of(inside(column, extents[-1]), x.rank == 3 or place > 0)
        return when(counts, where(flat[start + place].eq(0), k[0], window.kernel[-1]), window.kernel[-1])

    ends = reduction("min", (*x.shape[:-1], window.outputs[-1]), window.kernel[-1:], tap_if_masked).stored()

    def candidate(i: Shape, k: Shape) -> Expr:
        source = window.unpadded_source(i[2:], k)
        value, end = x[*i[:2], *source], ends[*i[:2], *source[:-1], i[-1]]
        return when(
            all_of(*map(inside, source, extents)), where((end > k[-1]) & (value > lowest), value, lowest), lowest
        )

    return reduction("max", (*x.shape[:2], *window.outputs), window.kernel, candidate)


@lowering("com.microsoft.WordConvEmbedding")
def word_embedding(
    words: Tensor,
    w: Tensor,
    b: Tensor,
    table: Tensor,
    *,
    embedding_size: int | None = None,
    conv_window_size: int | None = None,
    char_embedding_size: int | None = None,
    site: Site,
) -> Tensor:
    """Each row of `words` has a word's letters, and then zeros. An empty word gives zeros."""
    require_shape(words, "Sequence", None, None)
    require_shape(table, "C", None, char_embedding_size)
    require_shape(w, "W", embedding_size, 1, conv_window_size, table.shape[1])
    (count, longest), (filters, _, width, depth) = words.shape, w.shape
    require_shape(b, "B", filters)
    for fits in width > 0, width <= longest:
        require(fits, "words of {} letters do not suit a window of {}", longest, width, error=InvalidArgument)
    lengths = where(words.pick(1, 0) > 0, (words > 0).as_type(INT64).sum(1), 0).stored()
    failure = "the letter {} is out of range for the table of embeddings"

    def embedded(word: Size, place: Size, feature: Size) -> Expr:
        letter, length = words[word, place].cast(INT64), lengths[word]
        row = as_index(check_below(letter, table.shape[0], failure))
        return when((length > 0) & ((length > place) | (place < width)), table[row, feature], 0)

    letters, places = compute((count, longest, depth), embedded).stored(), longest - width + 1
    sums = contract(
        site.target,
        (count, places, filters),
        (width, depth),
        lambda i, k: letters[i[0], i[1] + k[0], k[1]],
        lambda i, k: w[i[2], 0, *k],
    )

    def within_word(i: Shape, k: Shape) -> Expr:
        return where((lengths[i[0]] >= k[0] + width) | (k[0] <= 0), sums[i[0], *k, i[1]], -np.inf)

    return where(lengths.unsqueeze(1) > 0, tanh(reduction("max", (count, filters), (places,), within_word) + b), 0)
