"""A model that is ready to run."""

from __future__ import annotations

import logging
import time
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from copy import copy, deepcopy
from typing import Any

from jitort.ir.program import Room, Routine, Signature
from jitort.runtime.background import Callback, run_later
from jitort.runtime.binding import IOBinding
from jitort.runtime.custom import CustomOperators
from jitort.runtime.environment import arenas_for, pool_for
from jitort.runtime.executor import Executor
from jitort.runtime.linker import load_driver
from jitort.runtime.logs import Log
from jitort.runtime.options import RunOptions, SessionOptions
from jitort.runtime.profiling import Profile
from jitort.runtime.program import CacheInfo, Compile, Program
from jitort.runtime.providers import CPU, ProviderOptions, Providers, warn_of_others
from jitort.runtime.request import Request
from jitort.runtime.signature import ModelMetadata, NodeArg, override_dimensions
from jitort.runtime.store import MemoryStore
from jitort.runtime.streaming import Stream
from jitort.runtime.values import OrtValue, wrap_output
from jitort.runtime.workspace import measure_workspace

_MOST_REQUESTS = 256


class Session:
    """All of InferenceSession that needs no compiler."""

    def __init__(self, options: SessionOptions | None) -> None:
        if not isinstance(options, SessionOptions | None):
            raise TypeError(f"sess_options must be jitort's SessionOptions, and is a {type(options)}")
        self._options = copy(options or SessionOptions())
        self._custom = CustomOperators(self._options._operators.values())
        self._log = Log(self._options.logid, self._options.log_severity_level)
        self._requests: OrderedDict[Hashable, Request] = OrderedDict()
        self._opened = time.perf_counter_ns()

    def _start(self, signature: Signature, compile: Compile, store: MemoryStore, driver: Routine) -> None:
        """The second half of making a session, once its model has been read."""
        options, profile = self._options, None
        self._signature = override_dimensions(signature, options._sizes_by_name, options._sizes_by_denotation)
        if options.enable_profiling:
            profile = Profile(options.profile_file_prefix, self._log, self._opened)
            profile.record("model_loading", 0)
            compile = profile.timed("compilation", compile)
        began, pool = profile.now() if profile else 0, pool_for(options)
        self._program = Program(compile, store, pool.threads, self._log)
        arenas = arenas_for(options)
        self._executor = Executor(self._program, load_driver(driver.code), pool, arenas, profile, self._custom)
        self._profiling_start_ns = profile.start_time_ns if profile else 0
        if profile:
            profile.record("session_initialization", began)
        self._log.write(logging.INFO, f"Opened the graph {signature.metadata['graph_name']!r}; threads: {pool.threads}")

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Compute the named outputs, or all of them. Many threads may call it at once."""
        if run_options is None and self._executor.profile is None:
            return self._request(output_names, input_feed).run(self._executor, input_feed)
        return self._run_on(self._executor.under(run_options), output_names, input_feed)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        outputs = self.run(output_names, input_dict_ort_values, run_options)
        types = {info.name: info.type for info in self._signature.outputs}
        return [wrap_output(output, types[name]) for name, output in zip(output_names or types, outputs)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callback,
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Return at once. Another thread then calls `callback(outputs, user_data, error)`, with "" for no error."""
        names, feed = copy(output_names), dict(input_feed)
        run_later(lambda: self.run(names, feed, run_options), callback, user_data)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self, run_options)

    def stream(self, carried: Mapping[str, str], initial: Mapping[str, Any] | None = None) -> Stream:
        """Runs that feed each output named in `carried` to its input in the next run, starting from `initial`."""
        return Stream(self, carried, initial or {})

    def workspace_size(self, inputs: Mapping[str, Any], output_names: Sequence[str] | None = None) -> int:
        """The bytes that a run needs beside its inputs, outputs and weights. A tuple stands for an input's shape."""
        return measure_workspace(self._executor, self._request(output_names, inputs), inputs)

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(info) for info in self._signature.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(info) for info in self._signature.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg(info) for info in self._signature.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**deepcopy(self._signature.metadata))

    def get_session_options(self) -> SessionOptions:
        return copy(self._options)

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        warn_of_others(providers)

    def disable_fallback(self) -> None:
        """With one provider there is nothing to fall back on."""

    def enable_fallback(self) -> None:
        """With one provider there is nothing to fall back on."""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_ns

    def end_profiling(self) -> str:
        """Write the profile, and return its file's name. That is empty if profiling is off."""
        profile, self._executor.profile = self._executor.profile, None
        return profile.end() if profile else ""

    def get_allocator_stats(self) -> dict[str, int]:
        return self._executor.arenas.statistics()

    def cache_info(self) -> CacheInfo:
        """How many kernels, Programs and Plans the session holds, and how many stages it has had to compile."""
        return self._program.cache_info()

    def _run_on(
        self, executor: Executor, names: Sequence[str] | None, feed: Mapping[str, Any], rooms: tuple[Room, ...] = ()
    ) -> list[Any]:
        """A run with all that its options and the profile ask for."""
        options, profile = executor.options, executor.profile
        log = self._log.for_run(options.logid, options.log_severity_level)
        began = profile.now() if profile else 0
        try:
            outputs = self._request(names, feed, rooms).run(executor, feed)
        except Exception as error:
            log.write(logging.INFO, f"The run failed: {error}")
            raise
        finally:
            if profile:
                profile.record("model_run", began, tag=options.logid)
            if "cpu" in options._config.get("memory.enable_memory_arena_shrinkage", ""):
                executor.arenas.shrink()
        log.write(logging.DEBUG, "The run finished")
        return outputs

    def _request(
        self, output_names: Sequence[str] | None, feed: Mapping[str, Any], rooms: tuple[Room, ...] = ()
    ) -> Request:
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list of names or None, and is the str {output_names!r}")
        asked = () if output_names is None else tuple(output_names)
        try:
            key = asked, rooms, *feed.keys()
        except AttributeError:
            raise TypeError(f"input_feed must map names to values, and is a {type(feed).__name__}") from None
        request = self._requests.get(key)
        if request is None:
            request = self._requests[key] = Request(self._signature, self._program, feed.keys(), asked, rooms)
            if len(self._requests) > _MOST_REQUESTS:
                self._requests.popitem(last=False)
        return request
