"""Elements of under eight bits are packed behind an address, and have a byte each in an array."""

import ctypes

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import assert_same, model_for, session

from jitort import OrtValue

NAMES = "uint4", "int4", "float4_e2m1fn", "uint2", "int2", "float6_e2m3fn", "float6_e3m2fn"
GUARD = b"\xaa" * 16


@pytest.fixture(params=[(name, shape) for name in NAMES for shape in [(8,), (3, 3), ()]], ids=str)
def case(request):
    """An array, its type's code, and its bytes as onnx packs them."""
    name, shape = request.param
    dtype = getattr(ml_dtypes, name)
    bits = (ml_dtypes.finfo if "float" in name else ml_dtypes.iinfo)(dtype).bits
    array = np.array(np.random.default_rng(0).integers(1, 1 << bits, shape), np.uint8).view(dtype)
    proto = onnx.numpy_helper.from_array(array)
    return array, proto.data_type, proto.raw_data


def bytes_of(value):
    return ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())


def copier(array, code):
    return session(model_for(f"f = Cast<to=1>(x) y = Cast<to={code}>(f)", {"x": array}, "y f", opset=29))


def test_buffers_bound_by_address(case):
    array, code, raw = case
    source, target = (np.frombuffer(bytearray(bytes(len(raw)) + GUARD), np.uint8) for _ in range(2))
    opened = copier(array, code)
    binding = opened.io_binding()
    binding.bind_input("x", "cpu", 0, code, array.shape, source.ctypes.data)
    binding.bind_output("y", "cpu", 0, code, array.shape, target.ctypes.data)
    binding.bind_output("f")
    source[: len(raw)] = list(raw)
    opened.run_with_iobinding(binding)
    assert target.tobytes() == raw + GUARD
    assert_same(binding.copy_outputs_to_cpu(), [array, array.astype(np.float32)])


def test_values_that_a_run_allocates(case):
    array, code, raw = case
    opened, x = copier(array, code), OrtValue.ortvalue_from_shape_and_type(array.shape, code)
    binding = opened.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("y")
    opened.run_with_iobinding(binding)
    (y,) = binding.get_outputs()
    assert bytes_of(y) == bytes(len(raw))
    x.update_inplace(array)
    opened.run_with_iobinding(binding)
    assert bytes_of(x) == bytes_of(y) == bytes_of(*opened.run_with_ort_values(["y"], {"x": x})) == raw


def test_plain_bytes_are_packed_elements(case):
    array, code, raw = case
    data = np.frombuffer(bytearray(raw.ljust(array.size, b"\xaa")), np.uint8).reshape(array.shape)
    value = OrtValue.ortvalue_from_numpy_with_onnx_type(data, code)
    assert (value.shape(), value.element_type(), value.data_ptr()) == (list(array.shape), code, data.ctypes.data)
    assert_same(value.numpy(), array)
    other = OrtValue.ortvalue_from_shape_and_type(array.shape, code)
    other.update_inplace(data)
    assert bytes_of(other) == raw


def test_arrays_are_shared_and_have_no_address(case):
    array, code, raw = case
    opened, y = copier(array, code), np.zeros_like(array)
    binding = opened.io_binding()
    binding.bind_cpu_input("x", array)
    binding.bind_ortvalue_output("y", value := OrtValue(y))
    opened.run_with_iobinding(binding)
    assert_same(y, array)
    assert value.tensor_size_in_bytes() == len(raw)
    with pytest.raises(RuntimeError, match="a byte for each element"):
        value.data_ptr()
