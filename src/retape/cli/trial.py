"""`retape trial`."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from retape.analysis.screen import Screen
from retape.cli import live_options, options
from retape.cli.output import check_outputs, write_json
from retape.errors import InputError, LimitError
from retape.regression.cases.case import Case, UnreadableCase, chosen, find_cases
from retape.settings.loading import load_settings
from retape.terminal import one_line, say


@click.command()
@click.argument("source", metavar="TAPE|CASES", type=click.Path(readable=False))
@click.option("--out", metavar="DIR", required=True, type=click.Path(file_okay=False), help="Save the forks here.")
@click.option("--reason", metavar="TEXT", required=True, help="What the trial is for. It is kept in each fork.")
@click.option(
    "--candidate",
    "candidates",
    metavar="'NAME:VAR=value'",
    multiple=True,
    required=True,
    help="Run CMD with this variable. Give a name again to set another, or alone to change nothing.",
)
@click.option(
    "--repeat", metavar="N", type=click.IntRange(1, 10_000), default=1, help="Run each N times, for a pass rate."
)
@live_options.branch
@live_options.max_live_calls
@click.option("--live", metavar="URL", multiple=True, help="Make this model endpoint live, besides the recorded ones.")
@live_options.allow_remote_tools
@options.report
@options.names
@options.tags
@options.skipped
@options.timeout
@click.option("--force", is_flag=True, help="Replace the forks of an earlier trial.")
@options.upstream_ca
@options.client_certs
@options.isolate
@options.local
@options.fork_access
@click.argument("argv", metavar="[-- CMD...]", nargs=-1, type=click.UNPROCESSED)
def command(
    source: str,
    argv: tuple[str, ...],
    out: str,
    reason: str,
    candidates: tuple[str, ...],
    repeat: int,
    branch: int | None,
    max_live_calls: int,
    live: tuple[str, ...],
    allow_remote_tools: bool,
    report: str | None,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    skipped: tuple[str, ...],
    timeout: float | None,
    force: bool,
    plaintext: bool,
    **flags: object,
) -> None:
    """Try prompts or models with the LIVE model and recorded tools.

    This calls the model, and costs what that costs. A tool call that is not in the cassette is a miss.
    Given a case or a folder of cases, it checks their assertions, and CMD is theirs unless you give one.

    \b
    Examples:
      retape trial trip.tape --out trials --reason "pick a prompt" \\
        --candidate 'short:PROMPT=Be brief.' --candidate 'mini:MODEL=gpt-4o-mini' -- python agent.py
      retape trial cases --out trials --reason "new prompt" --candidate 'v8:PROMPT_FILE=v8.txt' --repeat 5
    """
    # These load mitmproxy, which `retape --help` should not wait for.
    from retape.regression.trials.plan import TrialPlan, read_candidates, read_endpoint, subject_of
    from retape.regression.trials.scoring import run_trial
    from retape.regression.trials.text import announcement, print_trial

    try:
        tried = read_candidates(candidates)
    except ValueError as error:
        raise click.BadParameter(f"{error}.", param_hint="'--candidate'") from None
    try:
        endpoints = [read_endpoint(text) for text in live]
    except ValueError:
        raise click.BadParameter(
            "write a URL such as https://api.anthropic.com/v1/messages", param_hint="'--live'"
        ) from None
    check_outputs(report)
    subjects = [
        subject_of(
            replace(case, timeout=timeout or case.timeout), load_settings(flags, case.folder), endpoints, plaintext
        )
        for case in _cases(source, argv, names, tags, skipped)
    ]
    plan = TrialPlan(subjects, tried, out, reason, repeat, max_live_calls, allow_remote_tools, force, branch, endpoints)
    plan.check()
    say(announcement(plan))

    def progress(name: str, run: dict[str, Any]) -> None:
        say(f"{name} {'passed' if run['passed'] else 'failed'}, saved as {one_line(run['cassette'])}")

    document = run_trial(plan, progress)
    if report is not None:
        write_json(report, document)
    print_trial(document, Screen(), remote_tools=allow_remote_tools)
    if not document["complete"]:
        raise LimitError(f"the trial stopped at its cap on live calls ({max_live_calls}). Raise --max-live-calls.")


def _cases(
    source: str, argv: tuple[str, ...], names: tuple[str, ...], tags: tuple[str, ...], skipped: tuple[str, ...]
) -> list[Case]:
    if not os.path.isdir(source) and not source.endswith(".toml"):
        if not argv:
            raise click.UsageError("A cassette needs the command to try: add -- CMD...")
        if names or tags or skipped:
            raise click.UsageError("--name, --tag and --skip-tag choose among cases, and this is one cassette.")
        return [Case("", source, argv, Path.cwd())]
    cases = []
    for case in chosen(find_cases([source]), names, tags, skipped):
        if isinstance(case, UnreadableCase):
            raise InputError(case.problem)
        cases.append(replace(case, command=argv, folder=Path.cwd()) if argv else case)
    return cases
