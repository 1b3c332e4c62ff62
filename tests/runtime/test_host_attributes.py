"""Attributes that change what an operator on text or files gives."""

import io

import numpy as np
import onnx
import onnxruntime
import pytest
from support import model_for, rand, run, session

import jitort

DOTTED, DOTLESS = "\u0130", "\u0131"


def apply(operator, texts, engine=jitort, **attributes):
    feeds = {"x": np.array(texts, object)}
    proto = model_for(f"y = {operator}(x)", feeds, opset=24)
    proto.graph.node[0].attribute.extend(onnx.helper.make_attribute(*item) for item in attributes.items())
    return session(proto, engine).run(None, feeds)[0].tolist()


@pytest.mark.parametrize(
    "locale, lower, upper",
    [
        ("tr_TR.UTF-8", f"{DOTLESS}ié", f"{DOTTED}IÉ"),
        ("az-Latn-AZ", f"{DOTLESS}ié", f"{DOTTED}IÉ"),
        ("en_US", "iié", "IIÉ"),
        ("", "iié", "IIÉ"),
        ("C", f"i{DOTTED}É", f"I{DOTLESS}é"),
    ],
)
def test_case_follows_the_locale(locale, lower, upper):
    assert apply("StringNormalizer", [f"I{DOTTED}É"], case_change_action="LOWER", locale=locale) == [lower]
    assert apply("StringNormalizer", [f"i{DOTLESS}é"], case_change_action="UPPER", locale=locale) == [upper]


def test_stop_words_follow_the_locale():
    assert apply("StringNormalizer", ["BIR", f"B{DOTTED}R"], stopwords=["bir"], locale="tr_TR") == ["BIR"]
    with pytest.raises(jitort.InvalidGraph, match="locale"):
        apply("StringNormalizer", ["a"], locale="?")


@pytest.mark.parametrize(
    "pattern",
    [
        *[r"a(?m:$)\n", r"(?m:a)$\n", r"(?m)a(?-m:$)\n", r"\B", r"\pC", r"a{02}", r"a{,2}", r"a{1,2}?", r"\12"],
        *["(?i)i", "(?i)[^i]", "(?i)[a-z]+", f"(?i:{DOTTED})", r"(?i)\W", r"(?i)\Qi\E", r"(?i)\x69", "(?i)(?<id>.)"],
    ],
)
def test_patterns_match_as_in_re2(pattern):
    texts = ["", "a\n", "\n", "aa", "a{02}", "i", "I", DOTTED, DOTLESS, "k", "\u212a", "\u0378", "-"]
    assert apply("RegexFullMatch", texts, pattern=pattern) == apply(
        "RegexFullMatch", texts, onnxruntime, pattern=pattern
    )


@pytest.mark.parametrize("mode, want", [("up", [4, 4, 4]), ("down", [2, 2, 4]), ("nearest", [2, 4, 4])])
def test_text_is_rounded_to_a_power_of_two(mode, want):
    assert apply("Cast", ["2.5", "3", "4"], to=onnx.TensorProto.FLOAT8E8M0, round_mode=mode) == want


def test_regressor_refuses_a_transform():
    with pytest.raises(jitort.NotImplemented, match="post_transform"):
        run('y = ai.onnx.ml.SVMRegressor<coefficients=[1.0], rho=[0.0], post_transform="PROBIT">(x)', {"x": rand(2, 1)})


def test_image_of_sixteen_bits_is_scaled():
    file = io.BytesIO()
    pytest.importorskip("PIL.Image").fromarray(np.uint16([[0, 0x8000, 0xFFFF]])).save(file, "PNG")
    (y,) = run('y = ImageDecoder<pixel_format="Grayscale">(x)', {"x": np.frombuffer(file.getvalue(), np.uint8)})
    assert y.ravel().tolist() == [0, 128, 255]
