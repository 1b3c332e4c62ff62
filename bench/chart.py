"""Draws the speedups of one or two runs as an SVG bar chart, and prints them as a Markdown table."""

import argparse
import json
import math
from html import escape
from pathlib import Path

from results import Report, format_speedup, format_time, mean_speedup, speedup

COLOURS = ("#1f5fa8", "#e8a33d")
WIDTH, LEFT, RIGHT, TOP, BOTTOM = 680, 170, 55, 58, 28  # the chart, and the margins around its bars
BAR, GAP = 12, 8
MEAN = "geometric mean"


def case_names(reports: list[Report]) -> list[str]:
    return list(dict.fromkeys(name for report in reports for name in report["cases"]))


def threads_label(report: Report) -> str:
    return "1 thread" if report["threads"] == 1 else f"{report['threads']} threads"


def speedups(report: Report) -> dict[str, float | None]:
    cases = report["cases"]
    return {name: speedup(results) for name, results in cases.items()} | {MEAN: mean_speedup(cases.values())}


def table(reports: list[Report]) -> str:
    names = [*case_names(reports), MEAN]
    columns = [["Case", *names]]
    for report in reports:
        cases, ratios = report["cases"], speedups(report)
        for engine in report["versions"]:
            times = [format_time(cases[name][engine]) if name in cases else "" for name in names]
            columns.append([f"{engine}, ms", *times])
        columns.append([f"Speedup, {threads_label(report)}", *(format_speedup(ratios.get(name)) for name in names)])
    heading, *rows = zip(*columns)
    rule = ["---", *["--:"] * (len(columns) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *rows))


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def chart(reports: list[Report]) -> str:
    names, runs = [*case_names(reports), MEAN], [speedups(report) for report in reports]
    longest = math.ceil(max(ratio or 1 for run in runs for ratio in run.values()))
    unit, pitch = (WIDTH - LEFT - RIGHT) / longest, BAR * len(runs) + GAP
    bottom = TOP + pitch * len(names)

    shapes = [
        box(0, 0, WIDTH, bottom + BOTTOM, "white"),  # so that it reads on a dark page too
        text(12, 22, "Speedup of jitort over the faster peer", 'font-size="14" font-weight="bold"'),
    ]
    for n, report in enumerate(reports):
        x = LEFT + 100.0 * n
        shapes += [box(x, 35, BAR, BAR, COLOURS[n]), text(x + BAR + 5, 45, threads_label(report))]
    for tick in sorted({1, *range(0, longest + 1, math.ceil(longest / 8))}):
        x = LEFT + tick * unit
        shapes.append(box(x - 0.5, TOP - GAP / 2, 1, bottom - TOP, "#555" if tick == 1 else "#e2e2e2"))
        shapes.append(text(x, bottom + 12, f"{tick}x", 'text-anchor="middle"'))
    for row, name in enumerate(names):
        top, weight = TOP + row * pitch, "bold" if name == MEAN else "normal"
        shapes.append(text(LEFT - 8, top + (pitch - GAP) / 2 + 4, name, f'text-anchor="end" font-weight="{weight}"'))
        for n, run in enumerate(runs):
            y, length = top + n * BAR, (run.get(name) or 0) * unit
            shapes.append(box(LEFT, y, length, BAR - 1, COLOURS[n]))
            # A short bar's figure stands beyond the line at 1x, which would otherwise strike it out.
            shapes.append(text(LEFT + max(length, unit) + 4, y + 9, format_speedup(run.get(name)), 'font-size="10"'))

    size = f'width="{WIDTH}" height="{bottom + BOTTOM}" viewBox="0 0 {WIDTH} {bottom + BOTTOM}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#222">'
    return "\n".join([opening, *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="one or two files that --json wrote")
    parser.add_argument("--svg", type=Path, default=Path("speedups.svg"), help="where to draw (default: %(default)s)")
    options = parser.parse_args()
    if len(options.runs) > len(COLOURS):
        parser.error("a chart holds one or two runs")
    reports = [json.loads(path.read_text()) for path in options.runs]
    options.svg.write_text(chart(reports))
    print(table(reports))


if __name__ == "__main__":
    main()
