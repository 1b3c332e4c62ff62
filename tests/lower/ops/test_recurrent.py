"""RNN, GRU and LSTM."""

import numpy as np
import pytest
from support import agrees, assert_same, model_for, rand, session

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN, INPUTS = 7, 5


def layer(operator, attributes="", steps=4, batch=3, lengths=None):
    """The node, its feeds, its outputs and its weights."""
    directions, width = 1 + ("bidirectional" in attributes), GATES[operator] * HIDDEN
    weights = {"w": rand(directions, width, INPUTS), "r": rand(directions, width, HIDDEN) / 3}
    weights["b"] = rand(directions, 2 * width)
    feeds = {"x": rand(steps, batch, INPUTS), "h0": rand(directions, batch, HIDDEN)}
    inputs, outputs = "x, w, r, b, " + ("lengths" if lengths else '""') + ", h0", "y h"
    if lengths:
        feeds["lengths"] = np.array(lengths, np.int32)
    if operator == "LSTM":
        feeds["c0"], weights["p"] = rand(directions, batch, HIDDEN), rand(directions, 3 * HIDDEN)
        inputs, outputs = inputs + ", c0, p", "y h c"
    node = f"{', '.join(outputs.split())} = {operator}<hidden_size={HIDDEN}{attributes and ', '}{attributes}>({inputs})"
    return node, feeds, outputs, weights


@pytest.mark.parametrize(
    ("operator", "attributes", "sizes"),
    [
        ("RNN", 'direction="bidirectional"', {"lengths": [4, 0, 2]}),
        ("RNN", 'activations=["LeakyRelu"], activation_alpha=[0.3], clip=1.5', {}),
        ("GRU", 'direction="reverse"', {"lengths": [1, 4, 3]}),
        ("GRU", 'direction="bidirectional", linear_before_reset=1, clip=0.9', {}),
        ("GRU", "", {"steps": 1, "batch": 1}),
        ("LSTM", 'direction="bidirectional"', {"lengths": [4, 0, 2]}),
        ("LSTM", "input_forget=1, clip=0.6", {"batch": 1}),
        ("LSTM", 'activations=["HardSigmoid", "Softsign", "ScaledTanh"], '
                 "activation_alpha=[0.3, 1.2], activation_beta=[0.4, 0.7]", {"steps": 1}),
    ],
)  # fmt: skip
def test_agrees(operator, attributes, sizes):
    node, feeds, outputs, weights = layer(operator, attributes, **sizes)
    agrees(node, feeds, outputs, **weights)


def test_optional_inputs_and_outputs_may_be_left_out():
    agrees('"", y = LSTM<hidden_size=2>(x, w, r)', {"x": rand(3, 2, 4), "w": rand(1, 8, 4), "r": rand(1, 8, 2)})


def test_batch_first_layout_is_a_transposition():
    node, feeds, outputs, weights = layer("LSTM", 'direction="bidirectional"')
    y, h, c = session(model_for(node, feeds, outputs, **weights)).run(None, feeds)
    feeds = {name: feed.swapaxes(0, 1).copy() for name, feed in feeds.items()}
    got = session(model_for(node.replace("<", "<layout=1, "), feeds, outputs, **weights)).run(None, feeds)
    assert_same(got, [y.transpose(2, 0, 1, 3), h.swapaxes(0, 1), c.swapaxes(0, 1)])


def test_bad_lengths_and_states_are_errors():
    node, feeds, outputs, weights = layer("GRU", lengths=[1, 2, 3])
    opened = session(model_for(node, feeds, outputs, open_shapes=True, **weights))
    opened.run(None, feeds)
    with pytest.raises(Exception, match="sequence_lens must lie between"):
        opened.run(None, {**feeds, "lengths": np.array([1, 5, 3], np.int32)})
    with pytest.raises(Exception, match="initial state must have the shape"):
        opened.run(None, {**feeds, "h0": rand(1, 2, HIDDEN)})
