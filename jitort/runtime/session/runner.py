"""Runs a model for a session, and for its bindings and streams."""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from jitort.ir.compiled.signature import Signature
from jitort.ir.compiled.stage import Alias
from jitort.runtime.execution.executor import Executor
from jitort.runtime.logs import Log
from jitort.runtime.session.request import Request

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
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list of names or None, and is the str {output_names!r}")
        asked = () if output_names is None else tuple(output_names)
        try:
            key = asked, aliases, *feed.keys()
        except AttributeError:
            raise TypeError(f"input_feed must map names to values, and is a {type(feed).__name__}") from None
        request = self._requests.get(key)
        if request is None:
            request = self._requests[key] = Request(self.signature, self.executor.program, feed.keys(), asked, aliases)
            if len(self._requests) > _MOST_REQUESTS:
                self._requests.popitem(last=False)
        return request
