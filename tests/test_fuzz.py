import multiprocessing
import signal

import numpy as np
import pytest
from fuzz.compare import check, setups_for
from fuzz.generate import generate
from fuzz.guard_pages import guard_pages
from fuzz.shrink import shrink
from support import model, rand, session
from systems import needs_fork

from jitort.lower import registry, stage
from jitort.lower.tensor import compute


@pytest.mark.parametrize("seed", range(16))
def test_random_graph(seed):
    assert check(generate(seed), setups_for(seed)) is None


def replace_lowering(monkeypatch, operator, function):
    assert stage.supported(operator, 21)
    monkeypatch.setitem(registry.LOWERINGS, operator, [registry.Lowering(function, 1)])


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    replace_lowering(monkeypatch, "Sub", lambda a, b: a + b)
    cases = map(generate, range(1000, 2000))
    case = next(c for c in cases if 3 < len(nodes := c.needed()[0]) < 7 and nodes[-1].op_type == "Sub")
    setups = setups_for(case.seed)[:1]
    assert check(case, setups).kind == "values"
    smallest = shrink(case, lambda smaller: check(smaller, setups) is not None)
    assert [node.op_type for node in smallest.needed()[0]] == ["Sub"]


@pytest.mark.parametrize("shift, status", [(0, 0), (1, -signal.SIGSEGV), (-1, -signal.SIGSEGV)])
@needs_fork
def test_guard_pages_catch_a_read_of_one_element_too_far(monkeypatch, shift, status):
    replace_lowering(monkeypatch, "Neg", lambda x: compute(x.shape, lambda i: -x[i + shift]))

    def run():
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # No traceback.
        x = rand(5)
        with guard_pages():
            (y,) = session(model("(float[N] x) => (y) { y = Neg(x) }")).run(None, {"x": x})
        np.testing.assert_array_equal(y, -x)

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join()
    assert child.exitcode == status
