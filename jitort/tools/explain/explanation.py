"""Compiles a model for one feed, times it, and reports."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tqdm import trange

from jitort.graph.file.formats import require_name_for
from jitort.ir.errors import Error, Fail, InvalidArgument
from jitort.runtime.options import SessionOptions
from jitort.runtime.session.config import PRECISION, choose_precision
from jitort.tools.explain.analysis import analyse
from jitort.tools.explain.page import page
from jitort.tools.explain.recording import Recording
from jitort.tools.explain.report import Report
from jitort.tools.explain.roofs import Roofs
from jitort.tools.feeds.inputs import Feeder
from jitort.tools.models import ModelLike, label_of, model_source
from jitort.tools.peaks import Limits
from jitort.tools.terminal import printable, working


def explain(
    model: ModelLike,
    dims: Mapping[str, int] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    threads: int = 0,
    precision: str | None = None,
    runs: int = 10,
    html: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Report:
    """The kernels, guards and memory that the model becomes, and their times. What `inputs` lacks is made up."""
    path = None if html is None else os.fsdecode(html)
    options = SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry(PRECISION, choose_precision(precision))
    return explain_feed(model, lambda feeder: feeder.feed(dims or {}, inputs or {}), options, runs, path, progress)


def explain_feed(
    model: ModelLike,
    make_feed: Callable[[Feeder], dict[str, Any]],
    options: SessionOptions,
    runs: int,
    html: str | None,
    progress: bool,
) -> Report:
    require_name_for("HTML", html or "", "--html")
    if runs < 1:
        raise InvalidArgument(f"The number of runs must be 1 or more, and is {runs}")
    options.log_severity_level = 3
    with working("compiling", progress):
        recording = Recording(source := model_source(model), options)
        feed = make_feed(feeder := Feeder(source, recording.model.signature))
        try:
            recording.run(None, feed)
        except Error as error:
            raise feeder.with_sizes(error, feed) from None
    for _ in trange(runs, desc="timing", unit="run", leave=False, disable=None if progress else True):
        recording.measure(feed)
    with working("measuring the machine", progress):
        report = analyse(recording, feed, Roofs(Limits(recording.target, recording.threads)))
    if html is not None:
        with working("writing the page", progress):
            _write(html, page(printable(Path(label_of(model)).name), report, recording.listings))
    return report


def _write(path: str, text: str) -> None:
    try:
        Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise Fail(f"Cannot write the page to {path!r}: {error.strerror}") from None
