"""The roofline plot and the picture of a memory plan, in SVG."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from jitort.tools.explain.markup import tag
from jitort.tools.explain.report import Bandwidth, Machine, Report, Stage, Step
from jitort.tools.explain.tables import amount, duration, operators

_WIDTH, _LEFT, _RIGHT, _TOP = 1000, 76, 984, 12
_PLOT_BOTTOM, _PLAN_BOTTOM = 420, 172


class _Decades:
    """A logarithmic axis that covers the values with some room."""

    def __init__(self, values: Iterable[float], start: float, end: float) -> None:
        powers = [math.log10(value) for value in values]
        self.low, self.high, self.start, self.end = min(powers) - 0.3, max(powers) + 0.3, start, end

    def __call__(self, value: float) -> float:
        return self.start + (math.log10(value) - self.low) / (self.high - self.low) * (self.end - self.start)

    def ticks(self) -> list[float]:
        digits = (1, 2, 5) if self.high - self.low < 3 else (1,)
        rounds = [digit * 10.0**n for n in range(math.floor(self.low), math.ceil(self.high)) for digit in digits]
        return [value for value in rounds if self.low <= math.log10(value) <= self.high]


def roofline(report: Report) -> Element:
    machine = report.machine
    points = {
        step.number: (step.operations / step.bytes, step.operations / step.seconds / 1e9)
        for step in report.steps
        if step.operations and step.bytes and step.seconds
    }
    peak, slopes = machine.operations_per_second / 1e9, _slopes(machine)
    ridges = [machine.operations_per_second / slope.bytes_per_second for slope in slopes]
    across = [intensity for intensity, _ in points.values()]
    x = _Decades([min(ridges) / 4, 4 * max(ridges), *across], _LEFT, _RIGHT)
    y = _Decades([peak, peak / 20, *[rate for _, rate in points.values()]], _PLOT_BOTTOM, _TOP)
    parts = [
        *_grid(x, y),
        tag("line", x1=x(min(ridges)), x2=_RIGHT, y1=y(peak), y2=y(peak), class_="roof"),
        tag("text", f"peak: {peak:.0f} GFLOP/s", x=_RIGHT - 6, y=y(peak) - 8, text_anchor="end"),
    ]
    for slope, ridge in zip(slopes, ridges):
        source = "memory" if slope is machine.bandwidths[-1] else f"within {amount(slope.working_set_bytes)}"
        parts += _slope(x, y, ridge, peak, f"{source}: {peak / ridge:.0f} GB/s")
    # The slowest come first, so that they hide no smaller circle.
    plotted = sorted((step for step in report.steps if step.number in points), key=lambda step: -step.seconds)
    for step in plotted:
        (intensity, rate), radius = points[step.number], 3 + 10 * math.sqrt(step.seconds / plotted[0].seconds)
        circle = tag("circle", _tip(step), cx=x(intensity), cy=y(rate), r=radius, class_=step.bound or "")
        parts.append(tag("a", circle, href=f"#step-{step.number}"))
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_PLOT_BOTTOM + 48}", aria_label="Roofline", id="roofline")


def _slopes(machine: Machine) -> list[Bandwidth]:
    """Main memory, and those caches that are far enough apart to tell from each other."""
    chosen = [machine.bandwidths[-1]]
    for each in reversed(machine.bandwidths):
        if each.bytes_per_second > 2 * chosen[-1].bytes_per_second:
            chosen.append(each)
    return chosen


def _grid(x: _Decades, y: _Decades) -> Iterator[Element]:
    for tick in x.ticks():
        yield tag("line", x1=x(tick), x2=x(tick), y1=_TOP, y2=_PLOT_BOTTOM, class_="grid")
        yield tag("text", f"{tick:g}", x=x(tick), y=_PLOT_BOTTOM + 18, text_anchor="middle")
    for tick in y.ticks():
        yield tag("line", x1=_LEFT, x2=_RIGHT, y1=y(tick), y2=y(tick), class_="grid")
        yield tag("text", f"{tick:g}", x=_LEFT - 8, y=y(tick) + 4, text_anchor="end")
    yield tag("rect", x=_LEFT, y=_TOP, width=_RIGHT - _LEFT, height=_PLOT_BOTTOM - _TOP, class_="frame")
    yield tag("text", "operations for each byte", x=(_LEFT + _RIGHT) / 2, y=_PLOT_BOTTOM + 40, text_anchor="middle")
    yield tag("text", "GFLOP/s", transform=f"translate(16 {_PLOT_BOTTOM // 2}) rotate(-90)", text_anchor="middle")


def _slope(x: _Decades, y: _Decades, ridge: float, peak: float, label: str) -> list[Element]:
    start = max(10**x.low, 10**y.low * ridge / peak)  # where it enters the frame
    x1, y1, x2, y2 = x(start), y(peak * start / ridge), x(ridge), y(peak)
    along = f"translate({x1:.1f} {y1:.1f}) rotate({math.degrees(math.atan2(y2 - y1, x2 - x1)):.1f})"
    return [tag("line", x1=x1, y1=y1, x2=x2, y2=y2, class_="roof"), tag("text", label, x=14, y=-7, transform=along)]


def _tip(step: Step) -> Element:
    share = f"{step.share_of_limit:.0%} of the {step.bound} limit"
    return tag("title", f"Step {step.number}, {operators(step)}: {duration(step.seconds)}, {share}")


def arena(stage: Stage) -> Element:
    """Each temporary is a box: as wide as its life, and as high as its size. The stage must have some bytes of them."""
    numbers, blocks = [step.number for step in stage.steps if step.kernel], stage.memory.blocks
    total = sum(block.bytes for block in blocks)
    wide, high, offset = (_RIGHT - _LEFT) / len(numbers), (_PLAN_BOTTOM - _TOP) / total, 0
    parts = []
    for block in blocks:
        base = _PLAN_BOTTOM - offset * high
        parts.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=base, y2=base, class_="grid"))
        for each in block.temporaries:
            left, width = _LEFT + (each.first - numbers[0]) * wide, (each.last - each.first + 1) * wide
            height, tip = each.bytes * high, tag("title", f"{each.node}: {each.type}, {amount(each.bytes)}")
            box = tag("rect", tip, x=left, y=base - height, width=width, height=height, class_="temporary")
            parts.append(tag("a", box, href=f"#step-{each.first}"))
        offset += block.bytes
    parts.append(tag("rect", x=_LEFT, y=_TOP, width=_RIGHT - _LEFT, height=_PLAN_BOTTOM - _TOP, class_="frame"))
    for label, level in (amount(total), _TOP + 8), ("0", _PLAN_BOTTOM), ("step", _PLAN_BOTTOM + 18):
        parts.append(tag("text", label, x=_LEFT - 8, y=level, text_anchor="end"))
    for number in numbers[:: -(-len(numbers) // 20)]:
        middle = _LEFT + (number - numbers[0] + 0.5) * wide
        parts.append(tag("text", str(number), x=middle, y=_PLAN_BOTTOM + 18, text_anchor="middle"))
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_PLAN_BOTTOM + 26}", aria_label="Memory plan")
