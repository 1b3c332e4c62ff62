"""Small files that describe huge computations. tests/graph/test_reader.py has the limits on size and depth."""

import tracemalloc

import pytest
from graph.test_reader import LOCAL, assert_well_formed, parse, read
from support import agrees, assert_same, i64, model_for, rand, run, session

from jitort.ir import errors

TWICE = "If(c) <then_branch: graph = @g, else_branch: graph = @g>"


def passed_graphs(length):
    """Each function hands the next a graph with two copies of the one that it was given."""
    links = [
        f"F{n} <g> (c) => (b) {{ b = local.F{n + 1} <g = t () => (r) {{ r = {TWICE} }}> (c) }}" for n in range(length)
    ]
    return "y = local.F0 <g = t () => (c) {}> (c)", [*links, f"F{length} <g> (c) => (b) {{ b = {TWICE} }}"]


def default_graphs(length):
    """Each function uses its default graph twice, and that calls the next."""
    default = "g: graph = t () => (r) {{ c = Constant<value = bool {{1}}>()  r = local.F{}(c) }}"
    links = [f"F{n} <{default.format(n + 1)}> (c) => (b) {{ b = {TWICE} }}" for n in range(length)]
    return "y = local.F0(c)", [*links, f"F{length} (c) => (b) {{ b = Not(c) }}"]


@pytest.mark.parametrize("doubling", [passed_graphs, default_graphs])
def test_graph_attributes_count_towards_a_function(doubling):
    def model(length):
        call, functions = doubling(length)
        return parse(f"(bool c) => (y) {{ {call} }} " + " ".join(f"{LOCAL} {function}" for function in functions))

    assert_well_formed(read(model(3)))
    with pytest.raises(errors.Fail, match=r"'F\d+' expands past the limit"):
        read(model(22))


def test_a_huge_constant_is_computed_in_the_run():
    nodes = "r = Range(zero, count, one)  odd = BitwiseAnd(r, one)  s = ReduceSum(odd)  y = Add(s, x)"
    run(nodes, {"x": i64([1])}, zero=i64(0), count=i64(9), one=i64(1))  # Imports would count as memory.
    tracemalloc.start()
    try:
        results = run(nodes, {"x": i64([1])}, zero=i64(0), count=i64(1 << 26), one=i64(1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same(results, [i64([1 + (1 << 25)])])
    assert peak < 1 << 26


def test_a_wide_concatenation_is_cut_into_kernels(monkeypatch):
    monkeypatch.setattr("jitort.lower.tensor.views._MOST_JOINED", 3)
    feeds = {f"x{n}": rand(2, 1 + n % 3) for n in range(10)}
    nodes = f"y = Concat<axis=1>({', '.join(feeds)})"
    agrees(nodes, feeds, rtol=0, atol=0)
    opened = session(model_for(nodes, feeds))
    opened.run(None, feeds)
    assert opened.cache_info().kernels > 1
