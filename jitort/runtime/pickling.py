"""A pickled session is its model and its options. The receiver compiles for its own processor."""

from __future__ import annotations

import os
from copy import copy
from pathlib import Path
from typing import Any

from jitort.ir.errors import Fail
from jitort.runtime.options import SessionOptions

DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class Origin:
    """Where a session's model came from."""

    def __init__(self, source: str | bytes) -> None:
        self._source = source if isinstance(source, bytes) else os.path.abspath(source)
        self._stamp = self._read_stamp()

    def pack(self, options: SessionOptions) -> dict[str, Any]:
        options = copy(options)
        options.optimized_model_filepath = ""  # It has been written already.
        if isinstance(self._source, bytes):
            return {"path": None, "model": self._source, "options": options}
        content = _content(self._source)
        if content is None or self._read_stamp() != self._stamp:
            raise Fail(f"The session cannot be pickled: {self._source} has changed or gone since it was loaded")
        return {"path": self._source, "model": content, "options": options}

    @staticmethod
    def unpack(state: dict[str, Any]) -> tuple[str | bytes, SessionOptions]:
        """The same file if the receiver has it, and else the bytes. External data must lie where it lay."""
        path, options = state["path"], state["options"]
        if path is None:
            return state["model"], options
        if _content(path) == state["model"]:
            return path, options
        options.add_session_config_entry(DATA_FOLDER, os.path.dirname(path))
        return state["model"], options

    def _read_stamp(self) -> tuple[int, ...] | None:
        if isinstance(self._source, bytes) or not os.path.isfile(self._source):
            return None
        status = os.stat(self._source)
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _content(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:
        return None
