"""Show what a model is compiled to, and how near each kernel comes to the machine's limits."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from functools import partial

from jitort.cli.arguments import add_model_arguments, count, feed_for, options_for
from jitort.cli.printing import print_json, print_line, print_table
from jitort.tools.explain import tables
from jitort.tools.explain.report import Report, Stage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--runs", type=count, default=10, metavar="N", help="times are medians of N runs (default: 10)")
    parser.add_argument("--html", metavar="FILE", help="write a page with a roofline plot, loop IR and assembly")


def run(arguments: argparse.Namespace) -> None:
    from jitort.tools.explain.explanation import explain_feed

    make_feed, options = partial(feed_for, arguments), options_for(arguments)
    report = explain_feed(arguments.model, make_feed, options, arguments.runs, arguments.html, progress=True)
    if arguments.json:
        print_json(asdict(report))
        return
    print_table(tables.summary(report).items(), "<<")
    if arguments.html is None:
        _print_details(report)


def _print_details(report: Report) -> None:
    for stage in report.stages:
        _print_stage(stage)
    if report.without_kernel:
        print("\nNodes that need no kernel (--json names them)")
        print_table([(f"  {reason}", len(places)) for reason, places in report.without_kernel.items()], "<>")
    _print_section("Time by step", tables.timings(report, report.steps))


def _print_stage(stage: Stage) -> None:
    print()
    print_line(f"Stage {stage.number}: {stage.role}")
    for step in stage.steps:
        print(f"  Step {step.number}: {step.kind}")
        for label, text in tables.facts(step).items():
            print_line(f"    {label:9}  {text}")
    _print_section(f"Sizes and guards of stage {stage.number}", tables.conditions(stage))
    print(f"\nMemory of stage {stage.number}\n  {tables.memory_summary(stage.memory)}")
    _print_rows(tables.memory_plan(stage.memory))


def _print_section(title: str, table: tables.Table) -> None:
    if table.rows:
        print(f"\n{title}")
        _print_rows(table)


def _print_rows(table: tables.Table) -> None:
    if table.rows:
        print_table([("", *row) for row in (table.header, *table.rows) if row], f"<{table.alignment}")
