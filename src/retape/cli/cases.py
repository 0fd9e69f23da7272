"""`retape promote`, `retape test` and `retape merge`."""

import re
import shlex
from functools import partial
from pathlib import Path
from typing import Any

import click

from retape.analysis.page.files import story_of_case, write_page
from retape.analysis.page.pages import suite_page
from retape.analysis.screen import Screen
from retape.cli import live_options, options
from retape.cli.output import check_outputs, check_writable, write_json, write_text
from retape.errors import InputError
from retape.regression.cases.case import BASELINE, INCIDENT, chosen, find_cases, is_case_name
from retape.regression.cases.promoting import PromoteOptions, promote
from retape.regression.testing.mending import accept_cases, stale_cases
from retape.regression.testing.report import junit as as_junit
from retape.regression.testing.report import merge, suite_warnings
from retape.regression.testing.running import run_cases
from retape.regression.testing.text import print_report
from retape.regression.updates.allowing import read_rules
from retape.settings.loading import load_settings
from retape.store.access import check_plaintext
from retape.store.reader import open_for_replay
from retape.terminal import one_line, plural, say, warn
from retape.textfile import read_text


def _variables(_context: object, _option: object, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.partition("=") for text in given]
    if not all(name and equals for name, equals, _ in pairs):
        raise click.BadParameter("write NAME=VALUE")
    return {name: value for name, _, value in pairs}


@click.command()
@options.tape
@click.argument("case", metavar="CASE.toml", type=click.Path(readable=False))
@click.option("--baseline", is_flag=True, help="Tag it a healthy baseline. Otherwise it is an incident.")
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="Add a tag.")
@click.option("--behaviour", "--behavior", is_flag=True, help="Let prompts be reworded without breaking the case.")
@click.option("--never", metavar="NAME", multiple=True, help="Assert that this tool or request is never attempted.")
@click.option("--env", metavar="NAME=VALUE", multiple=True, callback=_variables, help="Set a variable for CMD.")
@click.option("--stdin", metavar="FILE", type=click.Path(), help="Give CMD this text, which is kept in the case.")
@click.option(
    "--strip", is_flag=True, help="Use a fork, CASE.tape, with only what the case needs. Implies --behaviour."
)
@click.option("--no-run", is_flag=True, help="Do not replay CMD: draw the assertions from the cassette alone.")
@click.option("--force", is_flag=True, help="Replace an existing case.")
@options.timeout
@options.isolate
@options.local
@options.trust
@options.identity
@options.sign_key
@options.plaintext
@options.wrapped_command
def promote_command(
    tape: str,
    case: str,
    argv: tuple[str, ...],
    baseline: bool,
    tags: tuple[str, ...],
    behaviour: bool,
    never: tuple[str, ...],
    env: dict[str, str],
    stdin: str | None,
    strip: bool,
    no_run: bool,
    force: bool,
    timeout: float | None,
    plaintext: bool,
    **flags: object,
) -> None:
    """Write a regression case, with assertions drawn from a run.

    CMD is replayed to see its output, and to check that the assertions hold. The case is yours to edit.

    \b
    Examples:
      retape promote trip.tape cases/wrong-flight.toml -- python agent.py
      retape promote good.tape cases/ordinary.toml --baseline --behaviour --never cancel_booking -- python agent.py
    """
    path = Path(case)
    if not is_case_name(path.name):
        raise click.UsageError(f"`retape test` would not take {case} for a case. Name it like cases/refund.toml.")
    if strip and no_run:
        raise click.UsageError("--strip runs CMD to find out what it needs. Leave out --no-run.")
    if path.exists() and not force:
        raise InputError(f"{case} already exists. Choose another name, or pass --force.")
    check_writable(case, not_over=tape)
    settings = load_settings(flags)
    cassette = open_for_replay(tape, settings.access)
    check_plaintext(cassette, plaintext, case)
    tagged = list(dict.fromkeys([BASELINE if baseline or BASELINE in tags else INCIDENT, *tags]))
    text = read_text(Path(stdin)) if stdin else ""
    wanted = PromoteOptions(tagged, behaviour, never, env, text, timeout, not no_run, strip, force)
    promoted = promote(cassette, path, argv, wanted, settings)
    write_text(case, promoted.text)
    lines = [f"wrote {case} with {plural(promoted.assertions, 'assertion')}{'; it passes' * (promoted.failures == [])}"]
    say("\n  ".join([*lines, *map(one_line, promoted.remarks), f"To run it: retape test {shlex.quote(case)}"]))
    for failure in promoted.failures or ():
        warn(f"the case fails as things stand: {failure}")


def _shard(_context: object, _option: object, given: str | None) -> tuple[int, int] | None:
    if given is None:
        return None
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", given)
    if found is None or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter("write I/N with I from 1 to N, such as 2/4")
    return int(found[1]), int(found[2])


@click.command()
@click.argument("paths", metavar="DIR...", nargs=-1, required=True, type=click.Path(readable=False))
@options.report
@options.junit
@options.html
@options.verbose
@options.names
@options.tags
@options.skipped
@options.timeout
@click.option("-j", "--jobs", metavar="N", type=click.IntRange(1), help="Run N cases at once. By default, one a CPU.")
@click.option("--shard", metavar="I/N", callback=_shard, help="Run part I of N. `retape merge` joins the reports.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, as in tcp://HOST:8786.")
@click.option("--update", is_flag=True, help="Update the cassettes of the cases that diverge. The model is LIVE.")
@click.option("--missing", is_flag=True, help="Record the cases that have no cassette. Everything is LIVE.")
@click.option("--accept", is_flag=True, help="Keep the old model answers for today's prompts, offline.")
@live_options.allow
@live_options.max_live_calls
@live_options.allow_remote_tools
@options.upstream_ca
@options.client_certs
@options.sign_key
@options.isolate
@options.local
@options.trust
@options.identity
def test_command(
    paths: tuple[str, ...],
    report: str | None,
    junit: str | None,
    html: str | None,
    verbose: bool,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    skipped: tuple[str, ...],
    timeout: float | None,
    jobs: int | None,
    shard: tuple[int, int] | None,
    scheduler: str | None,
    update: bool,
    missing: bool,
    accept: bool,
    allow: tuple[str, ...],
    max_live_calls: int,
    allow_remote_tools: bool,
    **flags: object,
) -> int:
    """Replay regression cases, and group the failures by cause.

    DIR is a folder of cases, or one case. A case names a command, which this runs: read cases as you read code.
    Exits 1 if any case fails.

    \b
    Examples:
      retape test cases
      retape test cases --tag incident --junit junit.xml --html report.html
      retape test cases --shard 2/4 --report shard-2.json
      retape test cases --update
    """
    if accept and (update or missing):
        raise click.UsageError("--accept is offline. Run --update or --missing apart from it.")
    if (allow or allow_remote_tools) and not update:
        raise click.UsageError("--allow and --allow-remote-tools go with --update. A replay sends nothing.")
    rules = read_rules(allow)
    check_outputs(report, junit, html)
    suite = find_cases(paths)
    cases = chosen(suite, names, tags, skipped)
    run = partial(
        run_cases, cases, flags, suite_warnings(suite), timeout=timeout, jobs=jobs, shard=shard, scheduler=scheduler
    )
    live_calls = 0
    if missing:
        from retape.regression.testing.live_mending import record_missing  # only these flags load what dials

        live_calls += record_missing(cases[shard[0] - 1 :: shard[1]] if shard else cases, flags)
    document = run()
    if (update or accept) and (stale := stale_cases(cases, document, accepted=update)):
        if accept:
            accept_cases(stale, flags)
        else:
            from retape.regression.testing.live_mending import update_cases

            live_calls += update_cases(stale, flags, rules, max_live_calls, allow_remote_tools)
        document = run()
    document["liveCalls"] += live_calls
    return _publish(document, report, junit, html, verbose)


@click.command()
@click.argument("parts", metavar="REPORT...", nargs=-1, required=True, type=click.Path(readable=False))
@options.report
@options.junit
@options.html
@options.verbose
def merge_command(
    parts: tuple[str, ...], report: str | None, junit: str | None, html: str | None, verbose: bool
) -> int:
    """Join the reports of `retape test --shard` into one.

    Failures are grouped across shards. Exits 1 if any case failed, and 125 if a shard is missing.

    \b
    Examples:
      retape merge shard-*.json --report all.json --junit junit.xml
    """
    check_outputs(report, junit, html)
    return _publish(merge(parts), report, junit, html, verbose)


def _publish(document: dict[str, Any], report: str | None, junit: str | None, html: str | None, verbose: bool) -> int:
    """Write a test report in every form that was asked for, print it, and return the exit code."""
    if report is not None:
        write_json(report, document)
    if junit is not None:
        write_text(junit, as_junit(document))
    if html is not None:
        write_page(html, suite_page(document, story_of_case))
    print_report(document, Screen(), verbose=verbose)
    return 1 if document["failed"] else 0
