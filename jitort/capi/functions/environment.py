"""The environment, with its logger, its thread pool and its allocator."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Collection
from copy import copy
from ctypes import c_char_p, c_int, c_void_p
from dataclasses import dataclass, field

from jitort.capi.core import NATIVE, SHARED, function_at
from jitort.capi.functions.devices import require_cpu
from jitort.capi.handles import handles_at, object_of
from jitort.capi.layout import Allocator, Handle, Kind, MemoryInfo, Runners
from jitort.capi.memory import deallocate, encode, text_at, texts_at, words_at
from jitort.ir.compiled.structs import Struct
from jitort.ir.errors import Fail, InvalidArgument
from jitort.runtime.execution.pool import Pool
from jitort.runtime.logs import LEVELS, Callback
from jitort.runtime.memory.allocators import Arenas, OrtArenaCfg
from jitort.runtime.options import SessionOptions
from jitort.runtime.session.environment import new_pool
from jitort.runtime.session.providers import CPU
from jitort.runtime.system.locks import Lock

_ARENA = 1  # in OrtAllocatorType
_LoggingFunction = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p, c_char_p, c_char_p, c_char_p)
_free_runners = function_at(NATIVE["free_runners"], 1)


@dataclass
class ThreadHooks:
    """A client's own way to start and to join a pool's threads."""

    create: int = 0
    argument: int = 0
    join: int = 0

    def start_thread(self, function: int, argument: int, processors: Collection[int]) -> int:
        if not (thread := function_at(self.create, 3)(self.argument, function, argument)):
            raise Fail("The custom function for creating threads has returned null")
        return thread

    def join_thread(self, thread: int) -> None:
        function_at(self.join, 1)(thread)


@dataclass
class Threading:
    options: SessionOptions = field(default_factory=SessionOptions)
    hooks: ThreadHooks = field(default_factory=ThreadHooks)

    def new_pool(self) -> Pool:
        if not self.hooks.create:
            return new_pool(self.options)
        if not self.hooks.join:
            raise InvalidArgument("A custom function for creating threads needs one for joining them")
        return new_pool(self.options, system=copy(self.hooks))


class Memory:
    """The workspaces of runs in Python, and of native ones."""

    def __init__(self, arenas: Arenas, keep: bool, allocator: Allocator | None = None) -> None:
        self.arenas, self.allocator = arenas, allocator or SHARED.allocator
        self.runners = Runners.new(keeps_workspaces=keep)
        weakref.finalize(self, _free_runners, self.runners).atexit = False


class _ClientAllocator:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator

    def alloc(self, size: int) -> int:
        return function_at(self._allocator.alloc, 2)(self._allocator.address, size)

    def free(self, address: int) -> None:
        deallocate(self._allocator, address)


@dataclass
class Environment:
    """As in onnxruntime, there is one at a time, and later requests get it as it is."""

    severity: int
    logid: str
    logger: Callback | None
    pool: Pool | None
    memory: Memory | None = None

    def lend_logger(self) -> Callback | None:
        """A session may outlive the environment, and with it the logger's own data."""
        reference = weakref.ref(self)
        return self.logger and (lambda *message: (alive := reference()) and alive.logger and alive.logger(*message))


class _CreationOptions(Struct):
    version_and_severity: int  # two C ints
    logid: int
    logger: int
    logger_argument: int
    threading: int


_current: weakref.WeakValueDictionary[None, Environment] = weakref.WeakValueDictionary()
_lock = Lock()


def client_logger(function: int, argument: int) -> Callback:
    write = _LoggingFunction(function)
    return lambda severity, *texts: write(argument, severity, *map(encode, texts))


def checked_severity(severity: int) -> int:
    if severity not in range(len(LEVELS)):
        raise InvalidArgument(f"The logging severity must be from 0 (verbose) to 4 (fatal), and is {severity}")
    return severity


def CreateEnvWithCustomLoggerAndGlobalThreadPools(
    function: int, argument: int, severity: int, logid: str, threading: Threading | None
) -> Environment:
    with _lock:
        if not (environment := _current.get(None)):
            logger = client_logger(function, argument) if function else None
            pool = threading.new_pool() if threading else None
            environment = _current[None] = Environment(checked_severity(severity), logid, logger, pool)
        return environment


def CreateEnv(severity: int, logid: str) -> Environment:
    return CreateEnvWithCustomLoggerAndGlobalThreadPools(0, 0, severity, logid, None)


def CreateEnvWithCustomLogger(function: int, argument: int, severity: int, logid: str) -> Environment:
    return CreateEnvWithCustomLoggerAndGlobalThreadPools(function, argument, severity, logid, None)


def CreateEnvWithGlobalThreadPools(severity: int, logid: str, threading: Threading) -> Environment:
    return CreateEnvWithCustomLoggerAndGlobalThreadPools(0, 0, severity, logid, threading)


def CreateEnvWithOptions(address: int) -> Environment:
    given = _CreationOptions(address)
    (threading,) = handles_at(given.address_of("threading"), 1, Kind.ThreadingOptions, "threading options", True)
    return CreateEnvWithCustomLoggerAndGlobalThreadPools(
        given.logger,
        given.logger_argument,
        given.version_and_severity >> 32,
        text_at(given.logid) if given.logid else "",
        object_of(Handle(threading)) if threading else None,
    )


def UpdateEnvWithCustomLogLevel(environment: Environment, severity: int) -> None:
    environment.severity = checked_severity(severity)


def EnableTelemetryEvents(environment: Environment, *_: object) -> None:
    """jitort has no telemetry."""


DisableTelemetryEvents = SetLanguageProjection = EnableTelemetryEvents


def CreateThreadingOptions() -> Threading:
    return Threading()


def SetGlobalIntraOpNumThreads(threading: Threading, count: int) -> None:
    threading.options.intra_op_num_threads = count


def SetGlobalInterOpNumThreads(threading: Threading, count: int) -> None:
    threading.options.inter_op_num_threads = count


def SetGlobalSpinControl(threading: Threading, allowed: int) -> None:
    if allowed not in (0, 1):
        raise InvalidArgument(f"allow_spinning must be 0 or 1, and is {allowed}")
    threading.options.add_session_config_entry("session.intra_op.allow_spinning", str(allowed))


def SetGlobalDenormalAsZero(threading: Threading) -> None:
    threading.options.add_session_config_entry("session.set_denormal_as_zero", "1")


def SetGlobalIntraOpThreadAffinity(threading: Threading, affinities: str) -> None:
    threading.options.add_session_config_entry("session.intra_op_thread_affinities", affinities)


def SetGlobalCustomCreateThreadFn(threading: Threading, function: int) -> None:
    threading.hooks.create = function


def SetGlobalCustomThreadCreationOptions(threading: Threading, argument: int) -> None:
    threading.hooks.argument = argument


def SetGlobalCustomJoinThreadFn(threading: Threading, function: int) -> None:
    threading.hooks.join = function


def CreateArenaCfg(most_bytes: int, *others: int) -> OrtArenaCfg:
    return OrtArenaCfg(max(most_bytes, 0), *others)  # SIZE_MAX is no limit either.


def CreateArenaCfgV2(keys: int, values: int, count: int) -> OrtArenaCfg:
    config = OrtArenaCfg(dict(zip(texts_at(keys, count, "keys"), words_at(values, count, "values"))))
    config.max_mem = max(config.max_mem, 0)
    return config


def CreateAndRegisterAllocator(environment: Environment, info: MemoryInfo, config: OrtArenaCfg | None) -> None:
    require_cpu(info)
    keep = info.allocator_type == _ARENA
    environment.memory = Memory(Arenas(copy(config), keep=keep), keep)


def CreateAndRegisterAllocatorV2(
    environment: Environment, provider: str, info: MemoryInfo, config: OrtArenaCfg | None, *provider_options: int
) -> None:
    if provider != CPU:
        raise InvalidArgument(f"jitort has allocators only for {CPU}, and {provider} was asked for")
    CreateAndRegisterAllocator(environment, info, config)


def RegisterAllocator(environment: Environment, allocator: Allocator) -> None:
    if not (allocator.alloc and allocator.free and allocator.info):
        raise InvalidArgument("An allocator needs the functions Alloc, Free and Info")
    info = MemoryInfo(function_at(allocator.info, 1)(allocator.address))
    if not info or info.kind != Kind.MemoryInfo or info.allocator_type == _ARENA:
        raise InvalidArgument("A registered allocator's Info must give a memory info of the type OrtDeviceAllocator")
    require_cpu(info)
    environment.memory = Memory(Arenas(allocator=_ClientAllocator(allocator), keep=False), False, allocator)


def UnregisterAllocator(environment: Environment, info: MemoryInfo) -> None:
    if not environment.memory or info.device_type:
        raise InvalidArgument("No allocator for this device has been registered for sharing")
    environment.memory = None


def GetSharedAllocator(environment: Environment, info: MemoryInfo) -> Allocator | None:
    return None if info.device_type else environment.memory.allocator if environment.memory else SHARED.allocator
