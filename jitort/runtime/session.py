"""A model that is ready to run."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from jitort.ir.program import Routine, Signature
from jitort.runtime.executor import Executor
from jitort.runtime.linker import load_driver
from jitort.runtime.machine import default_threads
from jitort.runtime.memory import Arenas
from jitort.runtime.options import RunOptions, SessionOptions
from jitort.runtime.pool import Pool
from jitort.runtime.program import CacheInfo, Compile, Program
from jitort.runtime.request import Request
from jitort.runtime.signature import ModelMetadata, NodeArg, override_dimensions
from jitort.runtime.store import MemoryStore

_MOST_REQUESTS = 256


class Session:
    """All of InferenceSession that needs no compiler."""

    def __init__(
        self, signature: Signature, compile: Compile, store: MemoryStore, driver: Routine, options: SessionOptions
    ) -> None:
        self._options = options
        self._signature = override_dimensions(signature, options._sizes_by_name, options._sizes_by_denotation)
        pool = Pool(options.intra_op_num_threads if options.intra_op_num_threads > 0 else default_threads())
        self._program = Program(compile, store, pool.threads)
        self._executor = Executor(self._program, load_driver(driver.code), pool, Arenas(), RunOptions())
        self._requests: OrderedDict[Hashable, Request] = OrderedDict()

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Compute the named outputs, or all of them. Many threads may call it at once."""
        request = self._request(output_names, input_feed)
        junction = request.junction
        plan = junction.plans.get(junction.key(input_feed)) if request.is_plain else None
        if plan is None:
            values = request.admit(input_feed)
            plan = self._program.plan(junction, values)
        else:
            values = dict(input_feed)
        executor = self._executor if run_options is None else self._executor.under(run_options)
        return request.answer(executor.finish(junction, plan, values))

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(info) for info in self._signature.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(info) for info in self._signature.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg(info) for info in self._signature.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**deepcopy(self._signature.metadata))

    def cache_info(self) -> CacheInfo:
        """How many kernels, Programs and Plans the session holds, and how many stages it has had to compile."""
        return self._program.cache_info()

    def _request(self, output_names: Sequence[str] | None, feed: Mapping[str, Any]) -> Request:
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list of names or None, and is the str {output_names!r}")
        asked = () if output_names is None else tuple(output_names)
        key = asked, *feed.keys()
        request = self._requests.get(key)
        if request is None:
            request = self._requests[key] = Request(self._signature, self._program, feed.keys(), asked)
            if len(self._requests) > _MOST_REQUESTS:
                self._requests.popitem(last=False)
        return request
