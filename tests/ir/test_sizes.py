"""The size algebra against plain integers, on random expressions."""

import itertools
import operator
import random

import pytest

from jitort.ir import sizes
from jitort.ir.errors import Fail
from jitort.ir.guards import Guards, equal, pin, require, require_equal
from jitort.ir.sizes import Comparison, Symbol, Var, greatest, least

SEEDS = range(3)
OPERATIONS = [(op, op) for op in (operator.add, operator.sub, operator.mul)] + [(least, min), (greatest, max)]
RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


def expression(rng, leaves, depth):
    """A size, and a function that computes it from the leaves' values without the algebra."""
    if depth == 0:
        leaf = rng.choice([*leaves, rng.randint(-4, 8)])
        return leaf, lambda values: values[leaf] if leaf in leaves else leaf
    a, first = expression(rng, leaves, depth - 1)
    b, second = expression(rng, leaves, rng.randrange(depth))
    if rng.random() < 0.4:
        op, number = rng.choice([operator.floordiv, operator.mod, operator.mul]), rng.choice([-3, 2, 3, 4, 6, 16])
        return op(a, number), lambda values: op(first(values), number)
    if rng.random() < 0.2:
        op = rng.choice([operator.floordiv, operator.mod])
        return op(a, greatest(b, 0) + 1), lambda values: op(first(values), max(second(values), 0) + 1)
    symbolic, plain = rng.choice(OPERATIONS)
    return symbolic(a, b), lambda values: plain(first(values), second(values))


def samples(seed, count=250):
    """Random sizes over two symbols and two loop variables, each with some values of those."""
    rng, m, n = random.Random(seed), Symbol("m"), Symbol("n")
    i, j = Var(m + 2 * n + 1), Var(4, "j")
    for _ in range(count):
        points = [{m: rng.choice([0, 1, 2, 7, 33]), n: rng.randint(0, 5), j: rng.randrange(4)} for _ in range(8)]
        for point in points:
            point[i] = rng.choice([0, point[m] + 2 * point[n], rng.randint(0, point[m] + 2 * point[n])])
        yield *expression(rng, [m, n, i, j], rng.randint(1, 4)), points


@pytest.mark.parametrize("seed", SEEDS)
def test_every_form_of_a_size_has_its_value(seed):
    for size, plain, points in samples(seed):
        text, (low, high) = sizes.spell(size, lambda atom: atom.name), sizes.bounds(size)
        for point in points:
            want = plain(point)
            assert sizes.evaluate(size, point.get) == sizes.substitute(size, point) == want, text
            assert eval(text, {atom.name: value for atom, value in point.items()}) == want, text
            assert low <= want <= high, text


@pytest.mark.parametrize("seed", SEEDS)
def test_comparisons_keep_their_truth(seed):
    for size, plain, points in samples(seed):
        for bound in -1, 0, 1, 4:
            above, beneath = size >= bound, size < bound
            for point, (condition, op) in itertools.product(points, [(above, operator.ge), (beneath, operator.lt)]):
                holds = (
                    sizes.evaluate(condition.margin, point.get) >= 0 if isinstance(condition, Comparison) else condition
                )
                assert holds == op(plain(point), bound), (size, bound)


@pytest.mark.parametrize("seed", SEEDS)
def test_answers_hold_wherever_their_guards_do(seed):
    rng = random.Random(seed)
    for _ in range(60):
        guards, answers = Guards(), []
        symbols = [guards.symbol(rng.randint(0, 4)) for _ in range(3)]
        for _ in range(3):
            (a, first), (b, second) = (expression(rng, symbols, rng.randint(0, 2)) for _ in range(2))
            op = rng.choice([operator.eq, operator.lt, operator.ge])
            answers.append((op, first, second, equal(a, b) if op is operator.eq else bool(op(a, b))))
        admitted = [
            point
            for point in (dict(zip(symbols, values)) for values in itertools.product(range(5), repeat=3))
            if all(RELATIONS[fact.relation](sizes.evaluate(fact.size, point.get), 0) for fact in guards.facts.values())
        ]
        assert guards.hints in admitted
        for point, (op, first, second, answer) in itertools.product(admitted, answers):
            assert op(first(point), second(point)) == answer


def test_an_index_that_is_split_and_joined_is_itself():
    shape = Symbol("a", low=1), 3, Symbol("b", low=1)
    position, index = Var(sizes.product(shape)), tuple(map(Var, shape))
    assert sizes.flatten(sizes.unflatten(position, shape), shape) == position
    assert sizes.unflatten(sizes.flatten(index, shape), shape) == index


def test_exact_and_nested_quotients_simplify():
    n = Symbol("n", low=1)
    assert (2 * n * n + n - 1) // (n + 1) == 2 * n - 1
    assert ((n + 1) // 2 + 1) // 2 == (n + 3) // 4
    assert least(Var(2 * n) // 2, n - 1).op == "//"


def test_an_equality_substitutes_and_a_requirement_raises():
    guards = Guards()
    a, b = guards.symbol(3), guards.symbol(6)
    require_equal(b, 2 * a, "twice")
    assert guards.simplify(b - a) == a
    assert pin(a) == 3 and guards.simplify(b) == 6
    with pytest.raises(Fail, match=r"\[3, 6\] is too small"):
        require(a > b, "{} is too small", (a, b))
