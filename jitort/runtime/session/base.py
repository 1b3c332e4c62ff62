"""A model that is ready to run."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from typing import TYPE_CHECKING, Any

from jitort.ir.compiled.image import Image
from jitort.ir.compiled.signature import Signature
from jitort.ir.errors import InvalidArgument
from jitort.runtime.custom import CustomOperators
from jitort.runtime.execution.dispatch import CacheInfo, Compile, Program
from jitort.runtime.execution.driver import load_driver
from jitort.runtime.execution.executor import Executor
from jitort.runtime.execution.pool import Pool
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.memory.allocators import Arenas
from jitort.runtime.options import RunOptions, SessionOptions
from jitort.runtime.session.background import Callback, run_later
from jitort.runtime.session.binding import IOBinding
from jitort.runtime.session.environment import arenas_for, pool_for
from jitort.runtime.session.metadata import ModelMetadata, NodeArg, override_dimensions
from jitort.runtime.session.profiling import Profile
from jitort.runtime.session.providers import CPU, ProviderOptions, Providers, warn_of_others
from jitort.runtime.session.runner import Runner, names_of
from jitort.runtime.session.streaming import Stream
from jitort.runtime.session.workspace import measure_workspace
from jitort.runtime.values.devices import OrtDevice, OrtMemoryInfo
from jitort.runtime.values.ort_value import OrtValue, OrtValueVector, wrap_output

if TYPE_CHECKING:
    from jitort.runtime.session.hardware import OrtEpDevice


class Session:
    """All of InferenceSession that needs no compiler."""

    def __init__(self, options: SessionOptions | None) -> None:
        if not isinstance(options, SessionOptions | None):
            raise TypeError(f"sess_options must be jitort's SessionOptions, and is a {type(options)}")
        self._options = copy(options or SessionOptions())
        self._log = self._options._log()
        self._custom = CustomOperators(self._options._operators.values(), self._log, self._options._config)
        self._opened = time.perf_counter_ns()

    def _start(self, signature: Signature, compile: Compile, store: MemoryStore, driver: Image) -> None:
        """The second half of making a session, once its model has been read."""
        options, profile = self._options, None
        self._signature = override_dimensions(signature, options._sizes_by_name, options._sizes_by_denotation)
        if options.enable_profiling:
            profile = Profile(options.profile_file_prefix, self._log, self._opened)
            profile.record("model_loading", 0)
            compile = profile.timed("compilation", compile)
        began, (pool, arenas) = profile.now() if profile else 0, self._resources()
        self._program = Program(compile, store, load_driver(driver), pool.threads, self._log)
        self._executor = Executor(self._program, pool, arenas, profile, self._custom)
        self._runner, self._profile = Runner(self._signature, self._executor, self._log), profile
        self._profiling_start_ns = profile.start_time_ns if profile else 0
        if profile:
            profile.record("session_initialization", began)
        self._log.write(logging.INFO, f"Opened the graph {signature.metadata['graph_name']!r}; threads: {pool.threads}")

    def _resources(self) -> tuple[Pool, Arenas]:
        return pool_for(self._options), arenas_for(self._options)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Compute the named outputs, or all of them. Many threads may call it at once."""
        if run_options is None and self._profile is None:
            return self._runner.request(output_names, input_feed).run(self._executor, input_feed)
        return self._runner.run(self._executor.under(run_options), output_names, input_feed)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = names_of(output_names)
        outputs = self.run(names, input_dict_ort_values, run_options)
        types = {info.name: info.type for info in self._signature.outputs}
        return [wrap_output(output, types[name]) for name, output in zip(names or types, outputs)]

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: OrtValueVector,
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        """The results are appended to an empty `fetches`, and else written into its tensors."""
        if len(feed_names) != len(feeds) or len(fetches) not in (0, len(fetch_names)):
            raise InvalidArgument("There must be a name for each feed, and for each fetch that is given")
        results = self.run_with_ort_values(fetch_names, dict(zip(feed_names, feeds)), run_options)
        for given, result in zip(fetches, results):
            if given.shape() != result.shape():
                raise InvalidArgument(f"An output has the shape {result.shape()}, and its fetch {given.shape()}")
            given.update_inplace(result)
        fetches.extend(results[len(fetches) :])

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callback,
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Return at once. Another thread then calls `callback(outputs, user_data, error)`, with "" for no error."""
        names, feed = names_of(output_names), dict(input_feed)
        run_later(lambda: self.run(names, feed, run_options), callback, user_data)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self._runner, run_options)

    def stream(self, carried: Mapping[str, str], initial: Mapping[str, Any] | None = None) -> Stream:
        """Runs that feed each output named in `carried` to its input in the next run, starting from `initial`."""
        return Stream(self._runner, carried, initial or {})

    def workspace_size(self, inputs: Mapping[str, Any], output_names: Sequence[str] | None = None) -> int:
        """The bytes that a run needs beside its inputs, outputs and weights. A tuple stands for an input's shape."""
        return measure_workspace(self._executor, self._runner.request(output_names, inputs), inputs)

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

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._signature.inputs]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._signature.outputs]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        from jitort.runtime.session.hardware import get_ep_devices

        return get_ep_devices() * len(self._signature.inputs)

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """The CPU provider has none."""

    def get_tuning_results(self) -> list[dict[str, Any]]:
        """The CPU provider is not tuned."""
        return []

    def set_tuning_results(self, results: Sequence[Mapping[str, Any]], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            raise RuntimeError("The CPU provider takes no tuning results")

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """The CPU provider captures no graphs."""

    @property
    def _sess(self) -> Session:
        """Programs reach for onnxruntime's native object by this name."""
        return self

    def disable_fallback(self) -> None:
        """With one provider there is nothing to fall back on."""

    def enable_fallback(self) -> None:
        """With one provider there is nothing to fall back on."""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_ns

    def end_profiling(self) -> str:
        """Write the profile, and return its file's name. That is empty if profiling is off."""
        profile, self._profile, self._executor.profile = self._profile, None, None
        return profile.end() if profile else ""

    def get_allocator_stats(self) -> dict[str, int]:
        return self._executor.arenas.statistics()

    def cache_info(self) -> CacheInfo:
        """How many kernels, last stages and memory plans the session holds, and how many stages it has compiled."""
        return self._program.cache_info()
