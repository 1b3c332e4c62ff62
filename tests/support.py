"""Builds small models, and runs them on jitort and on onnxruntime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import jitort
from jitort.ir.compiled.stage import Sample

RANDOM = np.random.default_rng(0)


def rand(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def i64(values):
    return np.array(values, np.int64)


def model(graph, opset=21, **weights):
    """Parse `(inputs) => (outputs) { nodes }`, and add the given arrays as initializers."""
    domains = f'"" : {opset}, "ai.onnx.ml" : 3, "com.microsoft" : 1'
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]> g {graph}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    return proto


def model_for(nodes, feeds, outputs="y", opset=21, open_shapes=False, **weights):
    """A model around some nodes, with inputs like the feeds and untyped outputs."""
    proto = model(f"() => () {{ {nodes} }}", opset, **weights)
    for name, feed in feeds.items():
        code, shape = (
            onnx.helper.np_dtype_to_tensor_dtype(feed.dtype),
            [None] * feed.ndim if open_shapes else feed.shape,
        )
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, code, shape))
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    return proto


def session(proto, engine=jitort, threads=1):
    options = engine.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if engine is onnxruntime:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return engine.InferenceSession(proto.SerializeToString(), options)


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = np.array(list(got.values())), np.array(list(want.values()))
    if isinstance(want, list):
        assert len(got) == len(want)
        for one_got, one_want in zip(got, want):
            assert_same(one_got, one_want, rtol, atol)
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "biuO":
        np.testing.assert_array_equal(got, want)
    else:
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)


def agrees(nodes, feeds, outputs="y", opset=21, rtol=1e-4, atol=1e-5, **weights):
    """Require onnxruntime's results from some nodes, with fixed shapes and with open ones."""
    want = session(model_for(nodes, feeds, outputs, opset, **weights), onnxruntime).run(None, feeds)
    for open_shapes in False, True:
        got = session(model_for(nodes, feeds, outputs, opset, open_shapes, **weights)).run(None, feeds)
        assert_same(got, want, rtol, atol)


def run(nodes, feeds, outputs="y", opset=21, **weights):
    return session(model_for(nodes, feeds, outputs, opset, **weights)).run(None, feeds)


def each(calls):
    """A node for each call, and the names of their outputs."""
    names = [f"y{n}" for n in range(len(calls))]
    return " ".join(f"{name} = {call}" for name, call in zip(names, calls)), " ".join(names)


def samples(feeds):
    return {name: Sample.of(feed) for name, feed in feeds.items()}
