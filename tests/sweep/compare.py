"""Runs a seed's nodes one by one on onnxruntime, and as one model on jitort."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import jitort

from .draw import Draw
from .known import is_known
from .operators import MAKERS

OPSET = 21
TOLERANCES = {"float16": 2e-3, "float32": 3e-5, "float64": 1e-6}


def run(engine, cases, open_shapes=False):
    """Each case's results. Its first input is fed, and so are the others if shapes are open."""
    graph, feeds = onnx.GraphProto(name="sweep"), {}
    for n, case in enumerate(cases):
        names = ["" if x is None else f"x{n}_{k}" for k, x in enumerate(case.inputs)]
        for k, (name, x) in enumerate(zip(names, case.inputs)):
            if name and (k == 0 or open_shapes):
                code, feeds[name] = helper.np_dtype_to_tensor_dtype(x.dtype), x
                shape = [None] * x.ndim if open_shapes else x.shape
                graph.input.append(helper.make_tensor_value_info(name, code, shape))
            elif name:
                graph.initializer.append(onnx.numpy_helper.from_array(x, name))
        outputs = [f"y{n}_{k}" for k in range(case.outputs)]
        graph.node.append(helper.make_node(case.operator, names, outputs, **case.attributes))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", OPSET)])
    options = engine.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if engine is onnxruntime:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = iter(engine.InferenceSession(model.SerializeToString(), options).run(None, feeds))
    return [[next(results) for _ in range(case.outputs)] for case in cases]


def attempt(engine, cases, open_shapes=False):
    """As `run`, with the error in place of the results of a case that fails."""
    try:
        return run(engine, cases, open_shapes)
    except Exception as error:
        if len(cases) == 1:
            return [error]
    half = len(cases) // 2
    return attempt(engine, cases[:half], open_shapes) + attempt(engine, cases[half:], open_shapes)


def difference(results, expected):
    if isinstance(results, Exception):
        return f"{results!r:.200}"
    for got, want in zip(results, expected, strict=True):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        bound = TOLERANCES.get(want.dtype.name)
        if bound:  # Sums that cancel are only as exact as their terms, and those are like the other results.
            typical = np.abs(want[np.isfinite(want)]).max(initial=1).clip(max=30)
            same = np.isclose(np.float64(got), np.float64(want), bound, bound * typical, equal_nan=True)
        else:
            same = got == want
        if len(wrong := np.flatnonzero(~same)):
            first = wrong[:4]
            return f"{len(wrong)} differ, at {first.tolist()}: {got.flat[first]}, not {want.flat[first]}"
    return None


def sweep(operator, seed, count):
    """How many nodes were compared, and their unexplained differences. Odd seeds have open shapes."""
    draw, cases, expected = Draw(operator, seed), [], []
    for _ in range(10 * count):
        case = MAKERS[operator](draw)
        if not is_known(case) and not isinstance(want := attempt(onnxruntime, [case], True)[0], Exception):
            cases.append(case)
            expected.append(want)
        if len(cases) == count:
            break
    results = attempt(jitort, cases, seed % 2 == 1) if cases else []
    found = zip(cases, map(difference, results, expected))
    return len(cases), [f"{case}\n    {text}" for case, text in found if text]
