"""An LSTM that attends to a memory with Bahdanau's additive scores, and is given the result at its next step."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import KernelError, check, exp, lift, tanh, where
from jitort.ir.guards import require
from jitort.lower.contraction import matmul
from jitort.lower.ops.nn.recurrent import Cell, Layer, Projection, lstm_core
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, full
from jitort.lower.tensor.views import concatenate


@lowering("com.microsoft.AttnLSTM")
def attention_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    query_weights: Tensor | None = None,
    memory_weights: Tensor | None = None,
    v: Tensor | None = None,
    memory: Tensor | None = None,
    memory_lens: Tensor | None = None,
    output_weights: Tensor | None = None,
    *,
    input_forget: int = 0,
    site: Site,
    **attributes: Any,
) -> list[Tensor]:
    if query_weights is None or memory_weights is None or v is None or memory is None:
        raise InvalidArgument("QW, MW, V and M must be given")
    require_shape(x, "X", None, None, None)
    require_shape(memory, "M", x.shape[1], None, None)
    require(memory.shape[1] > 0, "the memory of shape {} has no steps", memory.shape, error=InvalidArgument)
    inputs, depth = x.shape[2], memory.shape[2]
    attended = depth if output_weights is None else output_weights.shape[-1]
    require_shape(w, "W", None, None, inputs + attended)
    is_real = _real_steps(memory, memory_lens)

    def times(rows: Tensor, weights: Tensor, d: int) -> Tensor:
        return matmul(site.target, rows, weights.pick(0, d).transpose(1, 0))

    def from_attention(d: int, h: Tensor) -> Tensor:
        keys = matmul(site.target, memory, memory_weights.pick(0, d))
        query = matmul(site.target, h, query_weights.pick(0, d))
        scores = where(is_real, (tanh(keys + query.unsqueeze(1)) * v.pick(0, d)).sum(-1), -math.inf).stored()
        shares = exp(scores - scores.max(-1, keepdims=True))
        context = ((shares / shares.sum(-1, keepdims=True)).stored().unsqueeze(-1) * memory).sum(1)
        if output_weights is not None:
            context = matmul(site.target, concatenate([h, context], 1), output_weights.pick(0, d))
        return times(context, w.slice(2, inputs, attended), d)

    own_weights = w.slice(2, 0, inputs)
    layer = _attending(from_attention).for_weights(x, own_weights, r, 4, attributes)
    require_shape(v, "V", layer.directions, None)
    require_shape(query_weights, "QW", layer.directions, layer.hidden_size, v.shape[1])
    require_shape(memory_weights, "MW", layer.directions, depth, v.shape[1])
    if output_weights is not None:
        require_shape(output_weights, "AW", layer.directions, layer.hidden_size + depth, None)
    products = (lambda d, rows: times(rows, own_weights, d)), (lambda d, h: times(h, r, d))
    return lstm_core(layer, x, *products, b, sequence_lens, initial_h, initial_c, peepholes, input_forget=input_forget)


def _attending(from_attention: Callable[[int, Tensor], Tensor]) -> type[Layer]:
    class Attending(Layer):
        """A third state tells whether a row has taken a step. Before that, it has attended to nothing."""

        def run(
            self, x: Tensor, project: Projection, cell: Cell, lengths: Tensor | None, *initial: Tensor | None
        ) -> list[Tensor]:
            def step(d: int, projected: Tensor, h: Tensor, c: Tensor, begun: Tensor) -> list[Tensor]:
                given = projected + where(begun.max(-1, keepdims=True) > 0, from_attention(d, h), 0)
                return [*cell(d, given, h, c), full(begun.shape, 1, begun.dtype)]

            return super().run(x, project, step, lengths, *initial, None)[:-1]

    return Attending


def _real_steps(memory: Tensor, lengths: Tensor | None) -> Tensor:
    """Which steps of each row's memory are not padding."""
    batch, steps, _ = memory.shape
    if lengths is None:
        return compute((batch, steps), lambda *_: True)
    require_shape(lengths, "memory_seq_lens", batch)
    failure = KernelError("memory_seq_lens must lie between 1 and the number of steps")
    valid = lift(lambda length: check((length > 0) & (length <= steps), length, failure), lengths.as_type(INT64))
    return compute((batch, steps), lambda row, step: valid[row] > step)
