"""Recurrent layers. The input is multiplied once for all steps, and the state once a step for all gates."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import KernelError, check, clamp, tanh, where
from jitort.ir.guards import require
from jitort.ir.record import record
from jitort.ir.sizes import Size
from jitort.lower.contraction import matmul
from jitort.lower.ops.math import activations
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, full
from jitort.lower.tensor.procedure import Loop
from jitort.lower.tensor.views import concatenate

Activation: TypeAlias = Callable[[Tensor], Tensor]
Projection: TypeAlias = Callable[[int, Tensor], Tensor]  # from a direction and rows, to the rows times its weights
Cell: TypeAlias = Callable[..., list[Tensor]]  # from a direction, its projected input and its states, to the next ones

_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

# Each with the defaults of its alpha and beta, as far as it has them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (activations.relu, ()),
    "tanh": (tanh, ()),
    "sigmoid": (activations.sigmoid, ()),
    "softplus": (activations.softplus, ()),
    "softsign": (activations.softsign, ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (lambda x, alpha: activations.leaky_relu(x, alpha=alpha), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: activations.thresholded_relu(x, alpha=alpha), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: activations.hard_sigmoid(x, alpha=alpha, beta=beta), (0.2, 0.5)),
    "elu": (lambda x, alpha: activations.elu(x, alpha=alpha), (1.0,)),
}


@record
class Layer:
    """The attributes that all recurrent operators share."""

    hidden_size: Size
    direction: str = "forward"
    layout: int = 0
    clip: float | None = None
    activations: Sequence[str] = ()
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()

    @classmethod
    def for_weights(cls, x: Tensor, w: Tensor, r: Tensor, gates: int, attributes: dict[str, Any]) -> Layer:
        """Requires that the weights fit it. They tell the hidden size if no attribute does."""
        layer = cls(**{"hidden_size": r.shape[-1], **attributes})
        require_shape(w, "W", layer.directions, gates * layer.hidden_size, x.shape[-1])
        require_shape(r, "R", layer.directions, gates * layer.hidden_size, layer.hidden_size)
        return layer

    @property
    def directions(self) -> int:
        if self.direction not in _BACKWARDS:
            raise InvalidGraph(f"the direction {self.direction!r} is none of {', '.join(_BACKWARDS)}")
        return len(_BACKWARDS[self.direction])

    def functions(self, *defaults: str) -> list[list[Activation]]:
        """For each direction, as many activations as there are defaults."""
        names, count = self.activations or defaults * self.directions, len(defaults)
        if len(names) < count * self.directions:
            raise InvalidGraph(f"{count * self.directions} activations are needed, and there are {len(names)}")
        parameters = iter(self.activation_alpha), iter(self.activation_beta)
        made = [_activation(name, parameters) for name in names]
        return [made[start : start + count] for start in range(0, len(made), count)]

    def clipped(self, x: Tensor) -> Tensor:
        return x if self.clip is None else clamp(x, -self.clip, self.clip)

    def gates(self, joined: Tensor, count: int) -> list[Tensor]:
        return [joined.slice(-1, gate * self.hidden_size, self.hidden_size) for gate in range(count)]

    def biases(self, b: Tensor | None, x: Tensor, gates: int) -> tuple[Tensor, Tensor]:
        """Those for the input, and those for the state."""
        width = gates * self.hidden_size
        b = full((self.directions, 2 * width), 0, x.dtype) if b is None else b
        require_shape(b, "B", self.directions, 2 * width)
        return b.slice(1, 0, width), b.slice(1, width, width)

    def run(
        self, x: Tensor, project: Projection, cell: Cell, lengths: Tensor | None, *initial: Tensor | None
    ) -> list[Tensor]:
        """The first state at every step, and then the last value of each state."""
        require(x.rank == 3, "X must have three dimensions, and has the shape {}", x.shape, error=InvalidArgument)
        x = x.transpose(1, 0, 2) if self.layout else x
        steps, batch, _ = x.shape
        states = [self._initial(state, batch, x) for state in initial]
        lengths = None if lengths is None else _checked_lengths(lengths, steps, batch)
        passes = [
            _pass(d, project(d, x), cell, [state.pick(0, d) for state in states], lengths, backwards)
            for d, backwards in enumerate(_BACKWARDS[self.direction])
        ]
        y, *last = [concatenate([part.unsqueeze(-3) for part in parts], -3) for parts in zip(*passes)]
        return [y.move_axis(2, 0), *[state.transpose(1, 0, 2) for state in last]] if self.layout else [y, *last]

    def _initial(self, state: Tensor | None, batch: Size, x: Tensor) -> Tensor:
        if state is None:
            return full((self.directions, batch, self.hidden_size), 0, x.dtype)
        leading = (batch, self.directions) if self.layout else (self.directions, batch)
        require_shape(state, "an initial state", *leading, self.hidden_size)
        return state.transpose(1, 0, 2) if self.layout else state


@lowering("RNN", since=7)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    site: Site,
    **attributes: Any,
) -> list[Tensor]:
    layer = Layer.for_weights(x, w, r, 1, attributes)
    functions, (input_bias, state_bias) = layer.functions("tanh"), layer.biases(b, x, 1)

    def project(d: int, rows: Tensor) -> Tensor:
        return _times(site, rows, w.pick(0, d)) + (input_bias + state_bias).pick(0, d)

    def cell(d: int, projected: Tensor, h: Tensor) -> list[Tensor]:
        return [functions[d][0](layer.clipped(_times(site, h, r.pick(0, d)) + projected))]

    return layer.run(x, project, cell, sequence_lens, initial_h)


@lowering("GRU", since=7)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    site: Site,
    **attributes: Any,
) -> list[Tensor]:
    layer = Layer.for_weights(x, w, r, 3, attributes)
    functions, (input_bias, state_bias) = layer.functions("sigmoid", "tanh"), layer.biases(b, x, 3)

    def project(d: int, rows: Tensor) -> Tensor:
        return _times(site, rows, w.pick(0, d)) + input_bias.pick(0, d)

    def from_state(d: int, h: Tensor, first_gate: int, count: int) -> list[Tensor]:
        span = first_gate * layer.hidden_size, count * layer.hidden_size
        joined = _times(site, h, r.pick(0, d).slice(0, *span)) + state_bias.pick(0, d).slice(0, *span)
        return layer.gates(joined, count)

    def cell(d: int, projected: Tensor, h: Tensor) -> list[Tensor]:
        (f, g), given = functions[d], layer.gates(projected, 3)
        recurrent = from_state(d, h, 0, 3 if linear_before_reset else 2)
        update, reset = (f(layer.clipped(given[gate] + recurrent[gate])) for gate in range(2))
        remembered = reset * recurrent[2] if linear_before_reset else from_state(d, reset * h, 2, 1)[0]
        return [(1 - update) * g(layer.clipped(given[2] + remembered)) + update * h]

    return layer.run(x, project, cell, sequence_lens, initial_h)


@lowering("LSTM", since=7)
def lstm(
    x: Tensor, w: Tensor, r: Tensor, *others: Tensor | None, input_forget: int = 0, site: Site, **attributes: Any
) -> list[Tensor]:
    layer = Layer.for_weights(x, w, r, 4, attributes)
    return lstm_core(
        layer,
        x,
        lambda d, rows: _times(site, rows, w.pick(0, d)),
        lambda d, h: _times(site, h, r.pick(0, d)),
        *others,
        input_forget=input_forget,
    )


def lstm_core(
    layer: Layer,
    x: Tensor,
    from_input: Projection,
    from_state: Projection,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
) -> list[Tensor]:
    """An LSTM whose two products are given: of `[steps, batch, inputs]` and of `[batch, hidden]`, to four gates."""
    functions, (input_bias, state_bias) = layer.functions("sigmoid", "tanh", "tanh"), layer.biases(b, x, 4)
    if peepholes is not None:
        require_shape(peepholes, "P", layer.directions, 3 * layer.hidden_size)

    def project(d: int, rows: Tensor) -> Tensor:
        return from_input(d, rows) + (input_bias + state_bias).pick(0, d)

    def cell(d: int, projected: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        (f, g, squash), sums = functions[d], layer.gates(from_state(d, h) + projected, 4)

        def gate(number: int, seen: Tensor) -> Tensor:
            if peepholes is None:
                return f(layer.clipped(sums[number]))
            return f(layer.clipped(sums[number] + layer.gates(peepholes.pick(0, d), 3)[number] * seen))

        admit = gate(0, c)
        c = (1 - admit if input_forget else gate(2, c)) * c + admit * g(layer.clipped(sums[3]))
        return [gate(1, c) * squash(c), c]

    return layer.run(x, project, cell, sequence_lens, initial_h, initial_c)


def _pass(
    d: int, projected: Tensor, cell: Cell, initial: list[Tensor], lengths: Tensor | None, backwards: bool
) -> list[Tensor]:
    """One direction: the first state at every step, and then the last value of each state."""
    steps = projected.shape[0]
    if steps == 1 and lengths is None:  # Streaming models take one step a call.
        last = cell(d, projected.pick(0, 0), *initial)
        return [last[0].unsqueeze(0), *last]
    projected, loop = projected.stored(), Loop(steps)
    step = steps - 1 - loop.counter if backwards else loop.counter
    states = [loop.carry(state) for state in initial]
    following = cell(d, projected.pick(0, step), *states)
    output = following[0]
    if lengths is not None:  # Beyond the end of its sequence, a row keeps its states and gives zeros.
        active = lengths > step
        following, output = [where(active, new, old) for new, old in zip(following, states)], where(active, output, 0)
    last, (y,) = loop.finish(following, [output])
    if lengths is not None:
        last = [where(lengths > 0, state, 0) for state in last]  # as in onnxruntime
    return [y.slice(0, steps - 1, steps, -1) if backwards else y, *last]


def _times(site: Site, rows: Tensor, weights: Tensor) -> Tensor:
    return matmul(site.target, rows, weights.transpose(1, 0))


def _activation(name: str, parameters: Sequence[Iterator[float]]) -> Activation:
    """The named activation. It consumes the next alpha and beta only if it has such a parameter."""
    if name.lower() not in _ACTIVATIONS:
        raise InvalidGraph(f"there is no activation {name!r}")
    function, defaults = _ACTIVATIONS[name.lower()]
    values = [next(given, default) for given, default in zip(parameters, defaults)]
    return lambda x: function(x, *values)


def _checked_lengths(lengths: Tensor, steps: Size, batch: Size) -> Tensor:
    """The lengths as a column."""
    require_shape(lengths, "sequence_lens", batch)
    wide, failure = lengths.as_type(INT64), KernelError("sequence_lens must lie between 0 and the number of steps")
    return compute((batch, 1), lambda row, _: check((wide[row] >= 0) & (wide[row] <= steps), wide[row], failure))
