"""Neither the number of threads nor the state of the cache changes a bit of a result."""

from collections import OrderedDict

import numpy as np
from support import i64, model_for, rand, session
from test_narrow_products import codes, n_bits

# Every schedule, each with enough work to be shared among threads.
NODES = """
    winograd = Conv<pads=[1,1,1,1]>(image, filters)
    product = MatMul(x, u)  rows = Softmax(product)  columns = ReduceSum(product, first)  total = ReduceSum(product)
    keys = Transpose(x)  scores = MatMul(x, keys)  shares = Softmax(scores)  attention = MatMul(shares, x)
    q, scale, zero = DynamicQuantizeLinear(x)  integers = MatMulInteger(q, bytes, zero)
"""
OUTPUTS = "winograd rows columns total attention integers y"


def test_equal_bits_for_any_threads_from_a_cold_or_a_warm_cache(monkeypatch, tmp_path):
    random, feeds = np.random.default_rng(0), {"image": rand(1, 32, 25, 30), "x": rand(301, 64)}
    four_bits, weights, _ = n_bits(random, 64, 200, 32, 4, 4, zero_points=False)
    weights |= {"filters": rand(48, 32, 3, 3), "first": i64([0]), "bytes": codes(random, np.int8, 64, 200)}
    proto = model_for(NODES + four_bits, feeds, OUTPUTS, u=rand(64, 700), **weights)

    def bits(threads, folder, compilations):
        monkeypatch.setenv("JITORT_CACHE_DIR", str(tmp_path / folder))
        monkeypatch.setattr("jitort.runtime.store._shared_kernels", OrderedDict())  # as in a new process
        opened = session(proto, threads=threads)
        results = opened.run(None, feeds)
        assert opened.cache_info().compilations == compilations
        return [result.tobytes() for result in results]

    cold = bits(1, "first", compilations=1)
    for threads in 1, 2, 5:
        assert bits(threads, "first", compilations=0) == cold
    assert bits(5, "second", compilations=1) == cold
