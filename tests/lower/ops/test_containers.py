"""Sequences, optionals and strings."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import agrees, assert_same, i64, model, model_for, rand, session


def strings(values):
    return np.array(values, object)


def test_sequence_operators():
    agrees(
        """parts = SplitToSequence<axis=1>(x, two)  rows = SplitToSequence<keepdims=0>(x)  negated = Neg(x)
        longer = SequenceInsert(parts, negated, back)  shorter = SequenceErase(longer, two)  n = SequenceLength(shorter)
        joined = ConcatFromSequence<axis=-1>(shorter)  stacked = ConcatFromSequence<axis=-1, new_axis=1>(rows)
        one = SequenceAt(longer, back)  y = Abs(one)""",
        {"x": rand(3, 5), "back": i64(-1)},
        "parts rows shorter n joined stacked y",
        two=i64(2),
    )


def test_position_out_of_range_names_the_node():
    feeds = {"x": rand(2), "n": i64(1)}
    with pytest.raises(Exception, match=r"SequenceAt node 'y'.*position 1 is out of range"):
        session(model_for("s = SequenceConstruct(x)  y = SequenceAt(s, n)", feeds)).run(None, feeds)


def test_outputs_share_no_memory():
    proto = model(
        """(float[2] x, seq(float[2]) s) => (seq(float[2]) t, float[2] y, seq(float[2]) u) {
            t = SequenceInsert(s, x)  y = SequenceAt(t, last)  u = Identity(s) }""",
        last=i64(-1),
    )
    x, s = rand(2), [rand(2)]
    t, y, u = session(proto).run(None, {"x": x, "s": s})
    arrays = [x, *s, *t, y, *u]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


def test_sequence_map():
    proto = model(
        """(seq(float[?]) s, float[1] x, float[1] outer) => (seq(float[?]) t, seq(int64[1]) shapes) {
            t, shapes = SequenceMap(s, x) <body = b (float[?] v, float[1] a) => (float[?] w, int64[1] shape) {
                sum = Add(v, a)  w = Mul(sum, outer)  shape = Shape(v) }> }"""
    )
    opened, x, outer = session(proto), rand(1), rand(1)
    for s in [rand(3), rand(1), rand(6)], []:
        got = opened.run(None, {"s": s, "x": x, "outer": outer})
        assert_same(got, [[(v + x) * outer for v in s], [i64(v.shape) for v in s]])


def test_optional_input():
    opened = session(
        model("""(optional(float[2]) maybe, float[2] x) => (float[2] y) {
            given = OptionalHasElement(maybe)
            y = If(given) <then_branch = t () => (a) { v = OptionalGetElement(maybe)  a = Add(v, x) },
                           else_branch = e () => (b) { b = Neg(x) }> }""")
    )
    x = rand(2)
    assert_same(opened.run(None, {"x": x, "maybe": x}), [x + x])
    assert_same(opened.run(None, {"x": x, "maybe": None}), [-x])


def test_string_operators():
    agrees(
        """joined = StringConcat(x, suffix)  words, counts = StringSplit(joined)
        fields, n = StringSplit<delimiter=",", maxsplit=1>(x)""",
        {"x": strings([["a,b,,c", "  two  words "], ["", "é ü,"]])},
        "joined words counts fields n",
        suffix=strings(["", "!"]),
    )


def test_string_normalizer():
    nodes = 'y = StringNormalizer<case_change_action="UPPER", stopwords=["the"]>(x)'
    opened = session(model_for(nodes, {"x": strings([[""]])}, open_shapes=True))
    assert opened.run(None, {"x": strings([["The", "Straße", "é"]])})[0].tolist() == [["STRAßE", "É"]]
    assert opened.run(None, {"x": strings([["THE"]])})[0].tolist() == [[""]]


def matcher(pattern, feeds):
    proto = model_for("y = RegexFullMatch(x)", feeds)
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute("pattern", pattern))
    return proto


@pytest.mark.parametrize(
    "pattern",
    [r"\w+", r"[\W\d]+", r"\pL+", r"[^\p{Lu}]*", r"[[:alpha:]]+\z", r"(?i)É\x{6c}an", r"\Qa.\E.*", "abc$\n?", r"[][]+"],
)
def test_patterns_mean_what_they_do_in_re2(pattern):
    feeds = {"x": strings(["abc", "abc\n", "élan", "Élan", "12", "٣", "a.b", "axb", "", "[]", "-1"])}
    proto = matcher(pattern, feeds)
    assert_same(session(proto).run(None, feeds), session(proto, onnxruntime).run(None, feeds))


@pytest.mark.parametrize("pattern", ["(a", r"(a)\1", "a(?=b)", r"\p{Nonsense}"])
def test_bad_pattern_is_an_error(pattern):
    feeds = {"x": strings(["a"])}
    with pytest.raises(Exception, match="regular expression"):
        session(matcher(pattern, feeds)).run(None, feeds)
