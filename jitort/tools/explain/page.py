"""A report as one HTML page, which has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from jitort.tools.explain import charts, tables
from jitort.tools.explain.markup import tag
from jitort.tools.explain.report import Report, Stage, Step

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_SLOWEST = 10
_LISTINGS = {"loops": "Loop IR", "s": "Assembly"}


def page(title: str, report: Report, listings: Mapping[str, Callable[[], str]]) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} - jitort explain"),
        tag("style", files(__package__).joinpath("page.css").read_text()),
    )
    slowest = sorted(report.steps, key=lambda step: -step.seconds)[:_SLOWEST]
    body = tag(
        "body",
        *(tag("h1", title), _definitions(tables.summary(report))),
        *(tag("h2", "Roofline"), charts.roofline(report), _legend()),
        *(tag("h2", "Slowest steps"), _timings(report, slowest)),
        *[tag("section", *_stage(report, stage)) for stage in report.stages],
        *_without_kernel(report),
        *_kernels(report, listings),
    )
    return f"<!DOCTYPE html>\n{tostring(tag('html', head, body, lang='en'), 'unicode', method='html')}\n"


def _legend() -> Element:
    return tag(
        "p",
        "Each circle is a kernel, and the larger ones take longer. Its limit is ",
        *(tag("b", "arithmetic", class_="arithmetic"), " or ", tag("b", "memory", class_="memory")),
        ". Click one to go to its step. Copies, procedures and nodes that run in Python are not plotted.",
        class_="note",
    )


def _stage(report: Report, stage: Stage) -> Iterator[Element]:
    yield tag("h2", f"Stage {stage.number}: {stage.role}")
    yield tag("h3", "Sizes and guards")
    conditions = tables.conditions(stage)
    yield _table(conditions, conditions.rows) if conditions.rows else tag("p", "None: all its sizes are fixed.")
    yield tag("h3", "Memory")
    yield tag("p", tables.memory_summary(stage.memory))
    if any(block.bytes for block in stage.memory.blocks):
        plan = tables.memory_plan(stage.memory)
        yield charts.arena(stage)
        yield tag("details", tag("summary", "Temporaries"), _table(plan, plan.rows))
    if stage.steps:
        yield tag("h3", "Steps")
        timings = tables.timings(report, stage.steps)
        groups = [_step(step, row, timings.alignment) for step, row in zip(stage.steps, timings.rows)]
        yield _framed(timings, *groups)


def _step(step: Step, cells: list[str], alignment: str) -> Element:
    facts: dict[str, str | Element] = {**tables.facts(step)}
    if step.kernel:
        facts["code"] = tag("a", _short(step.kernel), href=f"#k{step.kernel}")
    below = tag("tr", tag("td"), tag("td", _definitions(facts), colspan=len(cells) - 1, class_="facts"))
    return tag("tbody", _row("td", cells, alignment), below, id=f"step-{step.number}")


def _timings(report: Report, steps: list[Step]) -> Element:
    table = tables.timings(report, steps)
    return _table(table, [[_link(step), *row[1:]] for step, row in zip(steps, table.rows)])


def _without_kernel(report: Report) -> Iterator[Element]:
    if report.without_kernel:
        yield tag("h2", "Nodes that need no kernel")
    for reason, places in report.without_kernel.items():
        yield tag("details", tag("summary", f"{reason}: {len(places)}"), tag("p", ", ".join(places)))


def _kernels(report: Report, listings: Mapping[str, Callable[[], str]]) -> Iterator[Element]:
    """Equal layers share a kernel, whose code is there once."""
    users: dict[str, list[Step]] = {}
    for step in report.steps:
        if step.kernel:
            users.setdefault(step.kernel, []).append(step)
    if users:
        yield tag("h2", "Code")
    for key, steps in users.items():
        links = [part for step in steps for part in (" ", _link(step))]
        heading = tag("h3", f"{_short(key)}: {steps[0].kind}, {tables.operators(steps[0])}")
        folds = [
            tag("details", tag("summary", label), tag("pre", listings[f"k{key}.{suffix}"]()))
            for suffix, label in _LISTINGS.items()
        ]
        yield tag("section", heading, tag("p", "Steps:", *links), *folds, id=f"k{key}", class_="code")


def _short(key: str) -> str:
    return f"k{key[:8]}"


def _link(step: Step) -> Element:
    return tag("a", str(step.number), href=f"#step-{step.number}")


def _definitions(entries: Mapping[str, str | Element]) -> Element:
    return tag("dl", *[part for label, text in entries.items() for part in (tag("dt", label), tag("dd", text))])


def _table(table: tables.Table, rows: Sequence[Sequence[str | Element]]) -> Element:
    return _framed(table, tag("tbody", *[_row("td", row, table.alignment) for row in rows]))


def _framed(table: tables.Table, *bodies: Element) -> Element:
    head = [tag("thead", _row("th", table.header, table.alignment))] if table.header else []
    return tag("div", tag("table", *head, *bodies), class_="table")


def _row(kind: str, cells: Sequence[str | Element], alignment: str) -> Element:
    classes = {"<": "text", ">": "number"}
    return tag("tr", *[tag(kind, cell, class_=classes[side]) for cell, side in zip(cells, alignment)])
