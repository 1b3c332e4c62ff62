"""RE2 decides what a pattern means, also where `re` runs it."""

import random

import numpy as np
import onnx
import onnxruntime
import pytest
from support import model_for, session

import jitort
from jitort.runtime.host import regex, tokenizer

CLASSES = r"\d \D \w \w \W \s \S \. \\ \n \- \] [a-c] [^a] [\d_] [^\s\S] [\s\S] [a-] [+-5]"
SIGNS = r"[ ] [^ ^ $ ( ) | ? * + {2} { \ \b \B [[:alpha:]] []a] [^]a] é [é] \pL (?i) \x61 \Q \v"
ATOMS, ODDITIES = [*"aab5 _-.,:&~\n", *CLASSES.split()], SIGNS.split()
LETTERS = "aaabc55 _-.\\]\n\v\0éK٣\U0001f600\ud800"


def generated(count):
    """Valid patterns, each with RE2's reading of it and some texts."""
    chance = random.Random(0)
    for _ in range(count):
        parts = [chance.choice(ATOMS) + chance.choice(["", "", "+", "*"]) for _ in range(chance.randint(1, 4))]
        if chance.random() < 0.3:
            parts.insert(chance.randint(0, len(parts)), chance.choice(ODDITIES))
        pattern = chance.choice(["{}", "{}", "{}", "{}", r"\b{}", r"\b{}\w+\b", r"{}w+\b"]).format("".join(parts))
        try:
            reference = regex.Regex(pattern)
        except jitort.Fail:
            continue
        yield pattern, reference, ["".join(chance.choices(LETTERS, k=chance.randint(0, 6))) for _ in range(60)]


def test_plain_patterns_match_as_in_re2():
    matched = found = 0
    for pattern, reference, texts in generated(1000):
        if matcher := regex.plain_matcher(pattern):
            want = list(map(reference.matches, texts))
            assert [bool(matcher(text)) for text in texts] == want, pattern
            matched += sum(want)
        for shortest in 1, 2:
            if finder := regex.plain_finder(pattern, shortest):
                tokens = tokenizer._matches(reference, shortest, "".join(texts))
                assert finder("".join(texts)) == tokens, pattern
                found += len(tokens)
    assert matched > 300 and found > 1000


def test_only_patterns_of_linear_time_are_plain():
    assert all(map(regex.plain_matcher, [r"Word\d+5 .*", r"\w+@\w+\.com", ".*abc", ""]))
    assert not any(map(regex.plain_matcher, ["a*a*b", "a*a.*", ".*a.*", "a*[ab]c.*", "(a+)+", "a|b", "a+?"]))
    assert all(regex.plain_finder(pattern, 1) for pattern in ["[a-zA-Z0-9_]+", r"\b\w\w+\b", r"#\S*"])
    assert not any(regex.plain_finder(pattern, 1) for pattern in ["a+b", "a*", r"[a-z]+\b", "a|ab"])


def apply(operator, texts, engine=jitort, **attributes):
    feeds = {"x": np.array(texts, object)}
    proto = model_for(f"y = {operator}(x)", feeds)
    proto.graph.node[0].attribute.extend(onnx.helper.make_attribute(*item) for item in attributes.items())
    return session(proto, engine).run(None, feeds)[0].tolist()


@pytest.mark.parametrize("pattern", [r"\p{Greek}+", r"\P{Han}*", r"(?U)a+b?", r"\C\C", "a|ab", "a(?i)b|c", "(?s).+"])
def test_syntax_is_that_of_re2(pattern):
    texts = ["", "λόγος", "λ", "中文", "aab", "ab", "aB", "C", "a\n"]
    assert apply("RegexFullMatch", texts, pattern=pattern) == apply(
        "RegexFullMatch", texts, onnxruntime, pattern=pattern
    )


@pytest.mark.parametrize("pattern", ["(a+)+b", "(a|aa)*b", "a*a*a*a*a*b", "a+b"])
def test_nothing_backtracks(pattern):
    texts = ["a" * 500_000, "ab"]
    assert apply("RegexFullMatch", texts, pattern=pattern) == [False, True]
    options = dict(mark=0, mincharnum=1, pad_value="#", tokenexp=pattern)
    assert apply("com.microsoft.Tokenizer", texts, **options) == [["#"], ["ab"]]


@pytest.mark.parametrize("pattern", ["a{1001}", r"a\Z", "a++", "[b-a]", "(?#note)"])
def test_what_re2_refuses_is_an_error(pattern):
    with pytest.raises(jitort.Fail, match=r"regular expression .* is invalid: \w+ "):
        apply("RegexFullMatch", ["a"], pattern=pattern)
