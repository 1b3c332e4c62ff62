"""Runs a model for a session, and for its bindings and streams."""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jitort.ir.compiled.signature import Signature
from jitort.ir.compiled.stage import Alias
from jitort.runtime.execution.executor import Executor
from jitort.runtime.logs import Log
from jitort.runtime.session.request import Request, SparseRequest

_MOST_REQUESTS = 256


class Runner:
    def __init__(self, signature: Signature, executor: Executor, log: Log) -> None:
        self.signature, self.executor, self._log = signature, executor, log
        self._requests: OrderedDict[Hashable, Request] = OrderedDict()

    def run(
        self, executor: Executor, names: Sequence[str] | None, feed: Mapping[str, Any], aliases: tuple[Alias, ...] = ()
    ) -> list[Any]:
        """A run with all that its options and the profile ask for."""
        options, profile = executor.options, executor.profile
        log = self._log.for_run(options.logid, options.log_severity_level)
        began = profile.now() if profile else 0
        for adapter in options._adapters:
            feed = {**feed, **adapter._parameters}
        try:
            outputs = self.request(names, feed, aliases).run(executor, feed)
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

    def request(
        self, output_names: Sequence[str] | None, feed: Mapping[str, Any], aliases: tuple[Alias, ...] = ()
    ) -> Request:
        asked = () if output_names is None else names_of(output_names)
        try:
            key = asked, aliases, *feed.keys()
        except AttributeError:
            raise TypeError(f"input_feed must map names to values, and is a {type(feed).__name__}") from None
        request = self._requests.get(key)
        if request is None or request.overrides_defaults:
            # As in onnxruntime, None counts as not fed. The model's own inputs say so themselves.
            inputs = {info.name for info in self.signature.inputs}
            fed = {name: value for name, value in feed.items() if value is not None or name in inputs}
            if len(fed) < len(feed):
                return self.request(asked, fed, aliases)
        if request is None:
            kind = SparseRequest if any(info.is_sparse for info in self.signature.outputs) else Request
            request = self._requests[key] = kind(self.signature, self.executor.program, feed.keys(), asked, aliases)
            if len(self._requests) > _MOST_REQUESTS:
                self._requests.popitem(last=False)
        return request


def names_of(output_names: Any) -> tuple[str, ...]:
    """From any iterable of str or bytes. Whatever is empty or false stands for all outputs."""
    if not isinstance(output_names, np.ndarray) and not output_names:
        return ()
    if isinstance(output_names, str | bytes):
        raise TypeError(f"output_names must be a list of names or None, and is the str {output_names!r}")
    return tuple([name.decode() if isinstance(name, bytes) else name for name in output_names])
