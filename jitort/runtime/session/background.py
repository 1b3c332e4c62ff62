"""The threads on which `run_async` waits for its runs."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from jitort.runtime.system.threads import on_fork

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Callback = Callable[[list[Any], Any, str], object]


def run_later(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    _threads().submit(_run_and_report, run, callback, user_data)


def _run_and_report(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    try:
        outputs, failure = run(), ""
    except Exception as error:
        outputs, failure = [], str(error) or type(error).__name__
    try:
        callback(outputs, user_data, failure)
    except Exception:
        logging.getLogger("jitort").exception("The callback of run_async failed")


@cache
def _threads() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="jitort-async")


on_fork(in_child=_threads.cache_clear)
