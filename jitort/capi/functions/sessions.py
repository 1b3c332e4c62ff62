"""Sessions, and what they tell of their models."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from jitort.api import InferenceSession
from jitort.capi import layout
from jitort.capi.core import SHARED
from jitort.capi.exiting import unless_exiting
from jitort.capi.functions.devices import ep_devices, require_cpu
from jitort.capi.functions.environment import Environment, Memory, Threading
from jitort.capi.functions.operators import register_domains
from jitort.capi.functions.options import Options
from jitort.capi.handles import attach, new_handle, object_of
from jitort.capi.layout import Allocator, Kind, MemoryInfo, TypeInfo
from jitort.capi.memory import Texts, array_at, copy_out_texts, write_words
from jitort.capi.plans import Plans
from jitort.capi.values import new_type_info
from jitort.ir.compiled.signature import Signature, ValueInfo
from jitort.ir.errors import Fail, ModelLoadCanceled
from jitort.runtime.execution.dispatch import Compile
from jitort.runtime.execution.pool import Pool
from jitort.runtime.memory.addresses import address_of
from jitort.runtime.memory.allocators import Arenas
from jitort.runtime.memory.prepacked import PrepackedWeightsContainer
from jitort.runtime.session.binding import OutputWriter
from jitort.runtime.session.metadata import ModelMetadata


class Session(InferenceSession):
    """It takes its logger, and perhaps its threads and memory, from a C environment."""

    def __init__(
        self, environment: Environment, source: str | bytes, given: Options, container: PrepackedWeightsContainer | None
    ) -> None:
        options = copy(given.options)
        register_domains(given.domains, options)
        options.logid, options._logger = (
            options.logid or environment.logid,
            options._logger or environment.lend_logger(),
        )
        if options.log_severity_level == -1:
            options.log_severity_level = environment.severity
        pool = Threading(options, given.hooks).new_pool() if options.use_per_session_threads else environment.pool
        if not pool:
            raise Fail("A session without threads of its own needs an environment from CreateEnvWithGlobalThreadPools")
        shared = environment.memory if options._config.get("session.use_env_allocators") == "1" else None
        keep = options.enable_cpu_mem_arena
        self._pool, self._memory = pool, shared or Memory(Arenas(keep=keep), keep)
        super().__init__(source, options, prepacked_weights_container=container)
        if given.options._is_load_cancelled:
            raise ModelLoadCanceled("Loading the model was canceled by SessionOptionsSetLoadCancellationFlag")
        pool.start(self._program.driver)  # A client's hooks are called now, as in onnxruntime.
        self.writer, self._texts = OutputWriter(), Texts()
        self.handle = self._new_handle()
        self.plans = Plans(self.handle, self._program, self._texts)

    def _start(self, signature: Signature, compile: Compile, *others: Any) -> None:
        super()._start(signature, unless_exiting()(compile), *others)

    def _resources(self) -> tuple[Pool, Arenas]:
        return self._pool, self._memory.arenas

    def _new_handle(self) -> layout.Session:
        signature = self._signature
        return new_handle(
            layout.Session,
            Kind.Session,
            runners=self._memory.runners,
            pool=self._pool.native,
            entropy=self._executor._entropy,
            functions=address_of(self._custom.addresses),
            input_names=self._texts.array([info.name for info in signature.inputs + signature.overridable]),
            output_names=self._texts.array([info.name for info in signature.outputs]),
        )


class SessionOwner:
    """The object of a session's handle. Once that is released, a client may unload its operators and thread hooks."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def __del__(self, reference: Any = weakref.ref, collect: Any = gc.collect) -> None:
        operators = reference(self.session._custom)  # Whatever can run the model refers to them.
        del self.session
        if operators():  # Some exception's traceback holds a frame of a run.
            collect()


def session_of(handle: layout.Handle) -> Session:
    return object_of(handle).session


@unless_exiting()
def CreateSession(
    environment: Environment,
    source: str | bytes,
    options: Options | None,
    container: PrepackedWeightsContainer | None = None,
) -> layout.Session:
    session = Session(environment, source, options or Options(), container)
    attach(session.handle, SessionOwner(session))
    return session.handle


def CreateSessionFromArray(environment: Environment, address: int, size: int, *others: Any) -> layout.Session:
    return CreateSession(environment, array_at(address, size, np.uint8, "the model's bytes").tobytes(), *others)


CreateSessionWithPrepackedWeightsContainer = CreateSession
CreateSessionFromArrayWithPrepackedWeightsContainer = CreateSessionFromArray
CreatePrepackedWeightsContainer = PrepackedWeightsContainer


def _describers(role: str) -> tuple[Callable[..., int], Callable[..., str], Callable[..., TypeInfo]]:
    """The count, the name and the type."""

    def info(session: Session, position: int) -> ValueInfo:
        if position not in range(len(infos := getattr(session._signature, role))):
            raise Fail(f"The index {position} is out of range: the count is {len(infos)}")
        return infos[position]

    return (
        lambda session: len(getattr(session._signature, role)),
        lambda session, position, allocator: info(session, position).name,
        lambda session, position: new_type_info(info(session, position)),
    )


SessionGetInputCount, SessionGetInputName, SessionGetInputTypeInfo = _describers("inputs")
SessionGetOutputCount, SessionGetOutputName, SessionGetOutputTypeInfo = _describers("outputs")
(
    SessionGetOverridableInitializerCount,
    SessionGetOverridableInitializerName,
    SessionGetOverridableInitializerTypeInfo,
) = _describers("overridable")


def SessionGetMemoryInfoForInputs(session: Session, infos: int, room: int) -> None:
    write_words(infos, room, [SHARED.info.address] * SessionGetInputCount(session), "inputs")


def SessionGetMemoryInfoForOutputs(session: Session, infos: int, room: int) -> None:
    write_words(infos, room, [SHARED.info.address] * SessionGetOutputCount(session), "outputs")


def SessionGetEpDeviceForInputs(session: Session, devices: int, room: int) -> None:
    write_words(devices, room, [ep_devices()[0]] * SessionGetInputCount(session), "inputs")


def SessionGetEpDeviceForOutputs(session: Session, devices: int, room: int) -> None:
    write_words(devices, room, [ep_devices()[0]] * SessionGetOutputCount(session), "outputs")


def CreateAllocator(session: Session, info: MemoryInfo) -> Allocator:
    require_cpu(info)
    return SHARED.allocator


def SetEpDynamicOptions(session: Session, *provider_options: int) -> None:
    """The CPU provider has none."""


def SessionEndProfiling(session: Session, allocator: Allocator) -> str:
    return session.end_profiling()


SessionGetProfilingStartTimeNs = Session.get_profiling_start_time_ns
SessionReleaseCapturedGraph = Session.release_captured_graph
SessionGetModelMetadata = Session.get_modelmeta


def _field(name: str) -> Callable[..., Any]:
    return lambda metadata, *allocator: getattr(metadata, name)


ModelMetadataGetProducerName = _field("producer_name")
ModelMetadataGetGraphName = _field("graph_name")
ModelMetadataGetGraphDescription = _field("graph_description")
ModelMetadataGetDomain = _field("domain")
ModelMetadataGetDescription = _field("description")
ModelMetadataGetVersion = _field("version")


def ModelMetadataLookupCustomMetadataMap(metadata: ModelMetadata, allocator: Allocator, key: str) -> str | None:
    return metadata.custom_metadata_map.get(key)


def ModelMetadataGetCustomMetadataMapKeys(metadata: ModelMetadata, allocator: Allocator) -> tuple[int, int]:
    return copy_out_texts(allocator, list(metadata.custom_metadata_map)), len(metadata.custom_metadata_map)
