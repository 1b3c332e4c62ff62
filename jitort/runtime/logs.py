"""Messages go to the `logging` logger `jitort`, or to its child for a session that has a log id."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable

LEVELS = logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL  # by severity

Callback = Callable[[int, str, str, str, str], object]

_default_severity = -1
_callback: Callback | None = None


def set_default_logger_severity(severity: int) -> None:
    """0 is verbose, 1 info, 2 warning, 3 error and 4 fatal. Until this is called, `logging`'s own levels decide."""
    global _default_severity
    if severity not in range(len(LEVELS)):
        raise RuntimeError(f"The logging severity must be from 0 (verbose) to 4 (fatal), and is {severity!r}")
    _default_severity = severity


def set_default_logger_callback(callback: Callback | None, severity: int = 2) -> None:
    """Messages go to `callback(severity, category, logid, code_location, message)`, or with None to `logging` again."""
    global _callback
    if callback is not None:
        if not callable(callback):
            raise RuntimeError(f"The callback must be callable or None, and is a {type(callback).__name__}")
        set_default_logger_severity(severity)
    _callback = callback


def set_default_logger_verbosity(verbosity: int) -> None:
    """It has no effect: verbose messages have only one level."""


class Log:
    def __init__(self, logid: str = "", severity: int = -1, tag: str = "", callback: Callback | None = None) -> None:
        """The tag is a run's. The callback takes the place of the default one."""
        if severity not in range(-1, len(LEVELS)):
            raise RuntimeError(f"log_severity_level must be from 0 (verbose) to 4 (fatal), and is {severity}")
        self.logid, self.severity, self.tag, self.callback = logid, severity, tag, callback

    def for_run(self, tag: str, severity: int) -> Log:
        return Log(self.logid, self.severity if severity == -1 else severity, tag, self.callback)

    def write(self, level: int, message: str) -> None:
        severity = _default_severity if self.severity == -1 else self.severity
        if severity != -1 and level < LEVELS[severity]:
            return  # `logging` would keep a logger for each log id for ever.
        logger = logging.getLogger(f"jitort.{self.logid}" if self.logid else "jitort")
        if severity == -1 and level < logger.getEffectiveLevel():
            return
        text = f"[{self.tag}] {message}" if self.tag else message
        if callback := self.callback or _callback:
            try:
                callback(LEVELS.index(level), "jitort", self.logid, "", text)
            except Exception:
                logger.exception("The logger's callback failed")
        elif logger.hasHandlers():
            logger.handle(logger.makeRecord(logger.name, level, __file__, 0, text, (), None, extra={"tag": self.tag}))
        else:  # logging's last resort would drop what lies below a warning, although it was asked for.
            print(f"{logger.name}: {text}", file=sys.stderr)
