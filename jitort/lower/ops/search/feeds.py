"""What a search starts with, and what it feeds its subgraphs."""

from __future__ import annotations

from jitort.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import as_expr, where
from jitort.ir.guards import require
from jitort.lower.ops.operands import require_shape, scalar
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, compute, full, reduction, valid_shape
from jitort.lower.tensor.known import known_size
from jitort.lower.tensor.views import concatenate


@lowering(".SearchStart")
def start(prompt: Tensor, max_length: Tensor, num_beams: Tensor | None = None) -> list[Tensor]:
    """Whether to take a step, each row's prompt, the sequences, and the row that each continues."""
    require_shape(prompt, "the prompt", None, None)
    (batch, length), longest = prompt.shape, known_size(max_length)
    beams = 1 if num_beams is None else known_size(num_beams)
    for extent in prompt.shape:
        require(extent > 0, "the prompt is empty: its shape is {}", prompt.shape, error=InvalidArgument)
    message = "max_length is {}, and must exceed the prompt's length of {}", longest, length
    require(longest > length, *message, error=InvalidArgument)
    require(beams > 0, "num_beams is {}, and must be positive", beams, error=InvalidArgument)
    return [
        full((), True, BOOL),
        compute((batch * beams,), lambda row: row // beams).as_type(INT64),
        compute(valid_shape((batch, beams, length)), lambda b, _, i: prompt[b, i]).as_type(INT32),
        compute((batch * beams,), lambda row: row).as_type(INT64),
    ]


@lowering(".SearchFirstToken")
def first_token(source: Tensor, *, token: int) -> Tensor:
    return full((source.shape[0], 1), token, INT32)


@lowering(".SearchEmptyCache")
def empty_cache(rows: Tensor, *, heads: list[int], paired: int) -> Tensor:
    count, features = heads
    return full((2,) * paired + (rows.size, count, 0, features), 0, FLOAT32)


@lowering(".SearchEncoderMask")
def encoder_mask(tokens: Tensor, mask: Tensor | None = None, *, pad_token_id: int) -> Tensor:
    """Only padding at the start is hidden, since the token that ends a text may be the same."""
    require_shape(tokens, "input_ids", None, None)
    if mask is not None:
        require_shape(mask, "attention_mask", *tokens.shape)
        return mask
    return (_words_so_far(tokens, pad_token_id) > 0).as_type(INT32)


@lowering(".SearchPositions")
def positions(tokens: Tensor, mask: Tensor | None = None, *, pad_token_id: int) -> list[Tensor]:
    """A prompt's positions, its mask, and its length without padding."""
    require_shape(tokens, "input_ids", None, None)
    is_word = tokens.ne(pad_token_id)
    mask = is_word.as_type(INT32) if mask is None else mask
    require_shape(mask, "attention_mask", *tokens.shape)
    return [where(is_word, _words_so_far(tokens, pad_token_id) - 1, 0), mask, is_word.as_type(INT32).sum(1)]


@lowering(".SearchNextPositions")
def next_positions(sequences: Tensor, prompt: Tensor, lengths: Tensor, mask: Tensor) -> list[Tensor]:
    earlier = as_expr(sequences.shape[2] - prompt.shape[1] - 1, INT32)
    return [(lengths + earlier).unsqueeze(1), concatenate([mask, full((mask.shape[0], 1), 1, mask.dtype)], 1)]


@lowering(".SearchTokens")
def decoder_tokens(sequences: Tensor, *, whole: int = 0) -> Tensor:
    batch, beams, length = sequences.shape
    rows = sequences.reshape(batch * beams, length)
    return rows if whole else rows.slice(1, length - 1, 1)


def goes_on(done: Tensor, sequences: Tensor, max_length: Tensor) -> Tensor:
    has_room = as_expr(sequences.shape[2]) < scalar(max_length, "max_length").cast(INT64)
    return (done.as_type(INT32).min().eq(0) & has_room).as_type(BOOL)


def _words_so_far(tokens: Tensor, pad: int) -> Tensor:
    return reduction(
        "add", tokens.shape, tokens.shape[1:], lambda i, k: (tokens[i[0], *k].ne(pad) & (k[0] <= i[1])).cast(INT32)
    )
