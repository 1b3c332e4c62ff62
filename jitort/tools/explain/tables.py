"""A report in words, which the terminal and the page share."""

from __future__ import annotations

from typing import NamedTuple

from jitort.tools.explain.report import Memory, Report, Stage, Step


class Table(NamedTuple):
    alignment: str  # `<` or `>` for each column
    header: list[str]
    rows: list[list[str]]


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def amount(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 3)
    return f"{size / 1024**power:,.{min(power, 1)}f} {('B', 'KB', 'MB', 'GB')[power]}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def operators(step: Step) -> str:
    return " ".join(dict.fromkeys(place.partition(" node ")[0] for place in step.nodes)) or "Copy"


def summary(report: Report) -> dict[str, str]:
    machine, kernels = report.machine, [step.kernel for step in report.steps if step.kernel]
    fastest, memory = max(machine.bandwidths, key=lambda each: each.bytes_per_second), machine.bandwidths[-1]
    bandwidth = f"{memory.bytes_per_second / 1e9:.1f} GB/s from memory"
    if fastest is not memory:
        bandwidth += f", {fastest.bytes_per_second / 1e9:.0f} GB/s within {amount(fastest.working_set_bytes)}"
    counts = [counted(len(report.stages), "stage"), f"{counted(len(kernels), 'kernel')} ({len(set(kernels))} distinct)"]
    if on_host := len(report.steps) - len(kernels):
        counts.append(f"{counted(on_host, 'node')} in Python")
    floors = sum(step.floor_seconds or 0 for step in report.steps)
    lines = {
        "Inputs": ", ".join(f"{name!r} {kind}" for name, kind in report.inputs.items()) or "none",
        "Machine": f"{machine.target}, {counted(machine.threads, 'thread')}, {machine.precision}",
        "Limits": f"{machine.operations_per_second / 1e9:.0f} GFLOP/s, {bandwidth}",
        "Program": ", ".join(counts),
        "Time": f"{duration(report.seconds)}, the median of {counted(report.runs, 'run')}. "
        f"The steps add up to {duration(_total(report))}, and their floors to {duration(floors)}",
    }
    if machine.threads > 1:
        lines["Tasks"] = f"{report.parallel_share:.1%} of the steps' time is in kernels with {machine.threads} or more"
    return lines


def timings(report: Report, steps: list[Step]) -> Table:
    total = _total(report)

    def rate(count: int | None, step: Step) -> str:
        return f"{count / step.seconds / 1e9:.1f}" if count is not None and step.seconds else ""

    header = ["step", "kind", "calls", "tasks", "time", "of run", "GFLOP/s", "GB/s", "of limit", "limit", "operators"]
    rows = [
        [
            *(
                str(step.number),
                step.kind,
                f"{step.calls:,}",
                f"{step.tasks:,}" if step.tasks else "",
                duration(step.seconds),
            ),
            f"{step.seconds / total:.1%}" if total else "",
            *(rate(step.operations, step), rate(step.bytes, step)),
            "" if step.share_of_limit is None else f"{step.share_of_limit:.0%}",
            *(step.bound or "", operators(step)),
        ]
        for step in steps
    ]
    return Table("><>>>>>>><<", header, rows)


def facts(step: Step) -> dict[str, str]:
    """What went into a step, and why it ends where it does."""
    readers = f", read by {'step' if len(step.readers) == 1 else 'steps'} {', '.join(map(str, step.readers))}"
    found = {
        "computes": ", ".join(step.nodes) or "a copy",
        "absorbs": ", ".join(step.absorbed),
        "writes": ", ".join(step.writes) + readers * bool(step.readers),
        "not fused": step.declined or "",
    }
    return {label: text for label, text in found.items() if text}


def conditions(stage: Stage) -> Table:
    rows = [["size", f"{symbol.name} = {symbol.value}", symbol.source] for symbol in stage.symbols]
    for guard in stage.guards:
        otherwise = f"or else raises: {guard.error}" if guard.error else "or else the stage is compiled again"
        rows.append(["assertion" if guard.error else "guard", guard.condition, otherwise])
    return Table("<<<", [], rows)


def memory_summary(memory: Memory) -> str:
    temporaries = [each for block in memory.blocks for each in block.temporaries]
    apart, shared = sum(each.bytes for each in temporaries), sum(block.bytes for block in memory.blocks)
    return (
        f"Weights take {amount(memory.weight_bytes)} and the workspace {amount(memory.workspace_bytes)}: "
        f"{amount(shared)} in {counted(len(memory.blocks), 'block')} for {amount(apart)} of temporaries, "
        f"and {amount(memory.scratch_bytes)} of scratch for each thread."
    )


def memory_plan(memory: Memory) -> Table:
    rows = [
        [
            *(("", "") if position else (str(number), amount(block.bytes))),
            *(f"{each.first}-{each.last}", amount(each.bytes), each.type, each.node),
        ]
        for number, block in enumerate(memory.blocks, 1)
        for position, each in enumerate(block.temporaries)
    ]
    return Table(">>>><<", ["block", "size", "steps", "needs", "for", "of"], rows)


def _total(report: Report) -> float:
    return sum(step.seconds for step in report.steps)
