"""All of the standard's node tests, through `jitort.backend`."""

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from support import assert_same

from jitort import backend

SHARES = 20

RANDOM = "it expects the draws of numpy's generator, which the standard does not prescribe"
KNOWN_FAILURES = {
    **{f"test_bernoulli{kind}{form}": RANDOM for kind in ("", "_double", "_seed") for form in ("", "_expanded")},
    **{f"test_training_dropout{ratio}{mask}": RANDOM for ratio in ("", "_default") for mask in ("", "_mask")},
    **{
        f"test_logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{version}": (
            "the function body's log(1 + tiny) rounds to 0 in the model's own type; the operator itself passes"
        )
        for bits in (32, 64)
        for axis in (0, 1, -1)
        for version in ("", "_ver18")
    },
    **dict.fromkeys(
        ("test_dft_inverse", "test_dft_inverse_opset19"),
        "it expects numpy's rounding error of 2e-7 where the exact result is 0, with a tolerance of 1e-7",
    ),
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts what ceil_mode adds beyond the padding, which onnxruntime does not"
    ),
}


@pytest.fixture(scope="module")
def cases():
    """onnx takes seconds to compute them, which other tests should not pay for while they are collected."""
    with np.errstate(all="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def check(case):
    prepared = backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        for got, want in zip(prepared.run(plain(inputs)), plain(outputs), strict=True):
            if want is None:
                assert got is None
                continue
            is_coarse = isinstance(want, np.ndarray) and want.dtype.name == "bfloat16"
            rtol = max(case.rtol, 2**-6) if is_coarse else case.rtol  # as the standard's own runner allows
            assert_same(got, want, rtol, case.atol)


@pytest.mark.parametrize("share", range(SHARES))
def test_node_tests(cases, share):
    surprises = []
    for case in cases[len(cases) * share // SHARES : len(cases) * (share + 1) // SHARES]:
        try:
            check(case)
        except Exception as error:
            if case.name not in KNOWN_FAILURES:
                surprises.append(f"{case.name}: {error!r:.300}")
        else:
            if KNOWN_FAILURES.get(case.name, RANDOM) != RANDOM:  # A few draws may agree by chance.
                surprises.append(f"{case.name} passes, and is listed as a known failure")
    assert not surprises, "\n".join(surprises)


def test_each_known_failure_is_a_node_test(cases):
    assert set(KNOWN_FAILURES) <= {case.name for case in cases}
