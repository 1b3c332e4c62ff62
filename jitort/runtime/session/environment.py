"""What the sessions of a process can share: a thread pool and an allocator."""

from __future__ import annotations

import os
import re
from copy import copy
from typing import Any

from jitort.ir.errors import InvalidArgument
from jitort.runtime.execution.pool import Pool
from jitort.runtime.memory.allocators import Allocator, Arenas, OrtArenaCfg
from jitort.runtime.options import SessionOptions
from jitort.runtime.session.providers import CPU
from jitort.runtime.system.locks import Lock
from jitort.runtime.system.processor import default_threads
from jitort.runtime.values.devices import OrtAllocatorType, OrtMemoryInfo, require_cpu

_AFFINITIES = "session.intra_op_thread_affinities"
_NO_SPINNING = {
    "session.intra_op.allow_spinning": "0",
    "session.intra_op.spin_duration_us": "0",
    "session.force_spinning_stop": "1",
}


class _Shared:
    pool: Pool | None = None
    arenas: Arenas | None = None


_shared, _lock = _Shared(), Lock()


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0,
    inter_op_num_threads: int = 0,
    *,
    allow_spinning: bool = True,
    denormal_as_zero: bool = False,
) -> None:
    """Set up the pool for later sessions whose `use_per_session_threads` is off."""
    _shared.pool = Pool(_threads(intra_op_num_threads), allow_spinning, denormal_as_zero)


def create_and_register_allocator(mem_info: OrtMemoryInfo, arena_cfg: OrtArenaCfg | None) -> None:
    """Set up the memory for later sessions whose config entry `session.use_env_allocators` is 1."""
    require_cpu(mem_info.name)
    _register(Arenas(copy(arena_cfg), keep=mem_info.allocator_type == OrtAllocatorType.ORT_ARENA_ALLOCATOR))


def create_and_register_allocator_v2(
    provider_type: str, mem_info: OrtMemoryInfo, provider_options: object, arena_cfg: OrtArenaCfg | None
) -> None:
    if provider_type != CPU:
        raise RuntimeError(f"jitort has allocators only for {CPU!r}, and {provider_type!r} was asked for")
    create_and_register_allocator(mem_info, arena_cfg)


def register_allocator(allocator: Allocator, arena_cfg: OrtArenaCfg | None = None) -> None:
    """Like `create_and_register_allocator`, with memory from an object that has `alloc(size)` and `free(address)`."""
    if not all(callable(getattr(allocator, method, None)) for method in ("alloc", "free")):
        raise TypeError(f"An allocator needs the methods alloc(size) and free(address), and {allocator!r} lacks one")
    _register(Arenas(copy(arena_cfg), allocator))


def unregister_allocator() -> None:
    """Sessions that already use it go on doing so."""
    _shared.arenas = None


def disable_telemetry_events() -> None:
    """jitort has no telemetry."""


def enable_telemetry_events() -> None:
    """jitort has no telemetry."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """jitort has no libraries of other providers to load."""


def pool_for(options: SessionOptions) -> Pool:
    if options.use_per_session_threads:
        return new_pool(options)
    with _lock:
        _shared.pool = _shared.pool or Pool(default_threads())
        return _shared.pool


def new_pool(options: SessionOptions, **others: Any) -> Pool:
    return Pool(
        threads := _threads(options.intra_op_num_threads),
        affinities=_affinities(options._config.get(_AFFINITIES, ""), threads),
        spinning=not any(options._config.get(key) == value for key, value in _NO_SPINNING.items()),
        denormal_as_zero=options._config.get("session.set_denormal_as_zero") == "1",
        **others,
    )


def arenas_for(options: SessionOptions) -> Arenas:
    if options._config.get("session.use_env_allocators") == "1" and _shared.arenas:
        return _shared.arenas
    return Arenas(keep=options.enable_cpu_mem_arena)


def _affinities(text: str, threads: int) -> list[set[int]]:
    """As in onnxruntime: a group for each thread but the caller's, such as `1,2;3-4`, counted from 1."""
    groups = [[re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", part) for part in group.split(",")] for group in text.split(";")]
    if not text:
        return []
    if len(groups) != threads - 1:
        raise InvalidArgument(f"{_AFFINITIES} has {len(groups)} groups, and {threads} threads need {threads - 1}")
    return [{processor for part in group for processor in _processors(part, text)} for group in groups]


def _processors(part: re.Match[str] | None, text: str) -> range:
    first, last = (int(part[1]), int(part[2] or part[1])) if part else (0, 0)
    if not 1 <= first <= last <= (os.cpu_count() or 1):
        raise InvalidArgument(f"{_AFFINITIES} is {text!r}, and must be like 1,2;3-4, within 1 to {os.cpu_count()}")
    return range(first - 1, last)


def _threads(asked: int) -> int:
    return asked if asked > 0 else default_threads()


def _register(arenas: Arenas) -> None:
    if _shared.arenas:
        raise InvalidArgument("An allocator is already registered. Call unregister_allocator() first")
    _shared.arenas = arenas
