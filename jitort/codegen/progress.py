"""Shows on a terminal how far a long compilation has come. Elsewhere it is silent."""

from __future__ import annotations

import sys
import time
from typing import Any, Self

_PATIENCE = 1.0  # seconds before anything is shown


class Progress:
    def __init__(self) -> None:
        self.total = self._done = 0
        self._bar: Any = None
        self._shown_from = time.monotonic() + _PATIENCE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self) -> None:
        self._done += 1
        if self._bar is not None:
            self._bar.update()
        elif time.monotonic() > self._shown_from and sys.stderr and sys.stderr.isatty():
            from tqdm import tqdm

            class Bar(tqdm):
                monitor_interval = 0  # It would leave a thread in the host.

            self._bar = Bar(
                desc="jitort is compiling", total=self.total, initial=self._done, unit="kernel", leave=False
            )
