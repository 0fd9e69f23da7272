"""A test run on the terminal: a bar while it runs, then each cause once."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from retape.analysis import figures
from retape.analysis.screen import Screen
from retape.regression.testing.job import Result
from retape.regression.testing.report import SuiteReport
from retape.sandbox.outside import REACHED
from retape.terminal import plural

_NAMED = 5
_FAILURES = 4
_STDERR_LINES = 5


def with_progress(results: Iterable[Result], total: int) -> list[Result]:
    if not sys.stderr.isatty():
        return list(results)
    done: list[Result] = []
    failed = 0
    columns = (BarColumn(), MofNCompleteColumn(), "{task.description}", TimeRemainingColumn())
    # A refreshing thread would make forking unsafe.
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True) as progress:
        task = progress.add_task("", total=total)
        for result in results:
            done.append(result)
            failed += not result["passed"]
            progress.update(task, advance=1, description=f"[red]{failed} failed" if failed else "", refresh=True)
    return done


def print_report(report: SuiteReport, screen: Screen, *, verbose: bool = False) -> None:
    cases = {case["name"]: case for case in report["cases"]}
    for case in cases.values() if verbose else ():
        status = (f"{case['status']:8}", "green" if case["passed"] else "red")
        screen.line(
            status, case["name"], (f"  {'; '.join([figures.duration(case['duration']), *case['notes']])}", "dim")
        )
    for group in report["groups"]:
        _print_group(group["summary"], group["cases"], cases[group["cases"][0]], screen)
    if reworded := sum(bool(case["rewordedSteps"]) for case in cases.values()):
        screen.line(
            ("note: ", "cyan"),
            f"in {plural(reworded, 'case')} the model's answers were to another prompt. "
            "`retape trial` shows what it makes of the new one.",
        )
    if accepted := sum(bool(case.get("acceptedSteps")) for case in cases.values()):
        screen.line(
            ("note: ", "cyan"),
            f"in {plural(accepted, 'case')} the model never saw the prompts that were accepted. --update asks it.",
        )
    if any(case["firstDivergence"] for case in cases.values()):
        screen.line("If these changes are intended: add --update, or --accept if only the prompts' wording changed.")
    for warning in report["warnings"]:
        screen.line(("warning: ", "yellow"), warning)
    reached = sum(any(REACHED in warning for warning in case["warnings"]) for case in cases.values())
    outside = f", but {plural(reached, 'case')} reached something unrecorded" if reached else ""
    shard = f"shard {report['shard']['index']}/{report['shard']['count']}: " if report["shard"] else ""
    failed = f", {report['failed']:,} failed in {plural(len(report['groups']), 'group')}" if report["failed"] else ""
    screen.line(
        (f"{shard}{report['passed']:,} passed{failed}", "red" if failed else "green"),
        f", {plural(report['liveCalls'], 'live call')}{outside}, {figures.duration(report['duration'])}",
    )


def _print_group(summary: str, names: list[str], example: Result, screen: Screen) -> None:
    screen.line((f"{plural(len(names), 'case')} failed: ", "red"), (summary, "bold"))
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    screen.line("  ", ", ".join(names[:_NAMED]), more)
    if example["status"] != "error" or len(names) > 1 or example["failures"] != [summary.removeprefix("error: ")]:
        if len(names) > 1:
            screen.line((f"  in {example['name']}:", "dim"))
        for text in [*example["failures"][:_FAILURES], *example["notes"]]:
            screen.block(text, 4)
    if stderr := example["stderr"].strip():
        screen.line(("    its stderr ended:", "dim"))
        screen.block("\n".join(stderr.split("\n")[-_STDERR_LINES:]), 6, "dim")
    screen.line()
