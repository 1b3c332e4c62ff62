"""Opens a model in jitort, or in an engine that a user asks to compare it with. Nothing else imports those."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from jitort.ir.errors import Error, Fail, InvalidArgument
from jitort.ir.model_files import DATA_FOLDER
from jitort.runtime.session.config import PRECISION

TIMED_PEERS = "onnxruntime", "openvino"
IN_FLOAT32 = "jitort-float32"  # jitort itself, as the peer of a narrower precision

Run = Callable[[Mapping[str, Any]], list[Any]]


class Setup(NamedTuple):
    threads: int = 1
    optimize: bool = True
    config: Mapping[str, str] = {}  # a session's entries


def open_model(engine: str, model: str | bytes, setup: Setup) -> Run:
    return _OPENERS[engine](import_engine(engine), model, setup)


def import_engine(engine: str) -> Any:
    # Both peers report usage over the network unless told otherwise.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return import_module({"reference": "onnx.reference", IN_FLOAT32: "jitort"}.get(engine, engine))


def require_peer(engine: str, choices: tuple[str, ...]) -> None:
    if engine not in choices:
        raise InvalidArgument(f"Cannot compare with {engine!r}: the choices are {', '.join(choices)}")
    if not is_installed(engine):
        raise Fail(f"Cannot compare with {engine}, which is not installed. `pip install {engine}` adds it")


def is_installed(engine: str) -> bool:
    return engine == "reference" or find_spec(engine) is not None


def reason(error: BaseException) -> str:
    """Any engine's error, in one line."""
    text = error.cause if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())


def _open_session(module: Any, model: str | bytes, setup: Setup) -> Run:
    options = module.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = setup.threads, 4
    if not setup.optimize:
        options.graph_optimization_level = module.GraphOptimizationLevel.ORT_DISABLE_ALL
    for key, value in setup.config.items():
        options.add_session_config_entry(key, value)
    return partial(module.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run, None)


def _open_in_float32(module: Any, model: str | bytes, setup: Setup) -> Run:
    return _open_session(module, model, setup._replace(config={**setup.config, PRECISION: "float32"}))


def _open_openvino(module: Any, model: str | bytes, setup: Setup) -> Run:
    # Left to itself, it computes in bfloat16 where the processor can.
    settings = dict(INFERENCE_PRECISION_HINT="f32", EXECUTION_MODE_HINT="ACCURACY", PERFORMANCE_HINT="LATENCY")
    core = module.Core()
    compiled = core.compile_model(core.read_model(model), "CPU", {**settings, "INFERENCE_NUM_THREADS": setup.threads})
    request = compiled.create_infer_request()
    return lambda feed: list(request.infer(feed, share_inputs=True, share_outputs=True).values())


def _open_reference(module: Any, model: str | bytes, setup: Setup) -> Run:
    import numpy as np
    import onnx

    proto = onnx.load_model_from_string(model) if isinstance(model, bytes) else onnx.load(model, "protobuf")
    onnx.load_external_data_for_model(proto, setup.config.get(DATA_FOLDER, ""))
    return np.errstate(all="ignore")(partial(module.ReferenceEvaluator(proto).run, None))


_OPENERS = {
    "jitort": _open_session,
    IN_FLOAT32: _open_in_float32,
    "onnxruntime": _open_session,
    "openvino": _open_openvino,
    "reference": _open_reference,
}
