"""`retape show` and `retape diff`."""

from __future__ import annotations

import codecs
import json
import sys
from dataclasses import replace

import click

from retape.analysis import show_json, show_text
from retape.analysis.diff import diff_stories
from retape.analysis.diff_text import diff_json, print_diff
from retape.analysis.page import files, pages
from retape.analysis.screen import Screen
from retape.analysis.story import read_story
from retape.cli import options
from retape.dialects.reading import TurnReader
from retape.errors import InputError
from retape.settings.loading import load_settings
from retape.store.access import check_plaintext
from retape.store.cassette import Cassette
from retape.store.reader import open_cassette
from retape.terminal import printable


@click.command()
@options.tape
@click.argument("seq", type=click.IntRange(min=1), required=False)
@click.option("--json", "as_json", is_flag=True, help="Print the run, or step SEQ alone, as JSON.")
@click.option("--html", metavar="FILE", type=click.Path(), help="Write the run as one self-contained page.")
@click.option("--report", metavar="FILE", type=click.Path(), help="With --html: lay a replay's report over it.")
@options.plaintext
@click.option("--brief", is_flag=True, help="One line for each step, without what was said.")
@click.option("--all", "history", is_flag=True, help="With SEQ: also the history that a chat turn repeats.")
@click.option(
    "--body", type=click.Choice(["request", "response"]), help="With SEQ: write that body's bytes, and no more."
)
@click.option("--stable", is_flag=True, help="Leave out times, ids and costs, for git's textconv.")
@options.identity
def show_command(
    tape: str,
    seq: int | None,
    as_json: bool,
    html: str | None,
    report: str | None,
    plaintext: bool,
    brief: bool,
    history: bool,
    body: str | None,
    stable: bool,
    identity: tuple[str, ...],
) -> None:
    """Show a run as a timeline, or step SEQ in full.

    \b
    Examples:
      retape show refund.tape
      retape show refund.tape 2
      retape show refund.tape --json
      retape show refund.tape --html refund.html --report report.json
    """
    forms = {"--json": as_json, "--html": html is not None, "--body": body}
    forms |= {"--brief": brief, "--stable": stable, "--all": history}
    _check_usage([flag for flag, given in forms.items() if given], seq, report)

    cassette = open_cassette(tape, load_settings({"identity": identity}).access)
    at = None if seq is None else _place_of(seq, cassette)
    if html is not None:
        _write_page(cassette, html, report, plaintext)
    elif at is not None and body:
        _write_body(cassette, at, body)
    elif as_json:
        story = read_story(cassette)
        show_json.write_json(story, story.steps if at is None else [story.steps[at]], sys.stdout)
    elif at is not None:
        so_far = read_story(replace(cassette, entries=cassette.entries[: at + 1]))
        show_text.print_step(so_far, Screen(), history=history)
    elif stable:
        show_text.print_stable(read_story(cassette), Screen())
    else:
        show_text.print_timeline(read_story(cassette), Screen(), brief=brief)


def _check_usage(forms: list[str], seq: int | None, report: str | None) -> None:
    if len(forms) > 1:
        raise click.UsageError(f"{' and '.join(forms)} do not go together. Choose one.")
    if report is not None and forms != ["--html"]:
        raise click.UsageError("--report is shown on a page. Add --html FILE.")
    if seq is None and forms in (["--body"], ["--all"]):
        raise click.UsageError(f"{forms[0]} is about one step. Give its number: retape show TAPE SEQ")
    if seq is not None and forms in (["--html"], ["--brief"], ["--stable"]):
        raise click.UsageError(f"{forms[0]} is about the whole run. Leave out the step number.")


def _place_of(seq: int, cassette: Cassette) -> int:
    numbers = [entry.seq for entry in cassette.entries]
    if seq not in numbers:
        held = f"Its steps run from {numbers[0]} to {numbers[-1]}" if numbers else "It has no steps"
        raise InputError(f"{cassette.name} has no step {seq}. {held}; see: retape show {cassette.name}")
    return numbers.index(seq)


def _write_page(cassette: Cassette, path: str, report: str | None, plaintext: bool) -> None:
    check_plaintext(cassette, plaintext, path)
    replayed = None if report is None else files.read_report(report, cassette)
    story = read_story(cassette)
    page = pages.run_page(story) if replayed is None else pages.replay_page(story, replayed)
    files.write_page(path, page, keep=[report] if report else [])


def _write_body(cassette: Cassette, at: int, side: str) -> None:
    entry = cassette.entries[at]
    message = entry.request() if side == "request" else entry.response()
    if message is None:
        raise InputError(f"step {entry.seq} got no answer. See why: retape show {cassette.name} {entry.seq}")
    if not sys.stdout.isatty():
        sys.stdout.buffer.writelines(data for data, _ in message.body.chunks())
        return

    for text in codecs.iterdecode((data for data, _ in message.body.chunks()), "utf-8", "backslashreplace"):
        sys.stdout.write(printable(text))
    sys.stdout.write("\n")


@click.command()
@click.argument("a", type=click.Path(readable=False))
@click.argument("b", type=click.Path(readable=False))
@click.option("--json", "as_json", is_flag=True, help="Print the differences as JSON.")
@click.option("--html", metavar="FILE", type=click.Path(), help="Also write them as one self-contained page.")
@options.plaintext
@click.option("--ignore-answer", is_flag=True, help="Do not compare the final answers.")
@options.identity
def diff_command(
    a: str, b: str, as_json: bool, html: str | None, plaintext: bool, ignore_answer: bool, identity: tuple[str, ...]
) -> int:
    """Compare the decisions of two runs; exit 1 if they differ.

    Decisions are the tools called, their arguments and order, what was retrieved, and the final answer.

    \b
    Examples:
      retape diff before.tape after.tape
      retape diff before.tape after.tape --html diff.html
    """
    settings = load_settings({"identity": identity})
    turns = TurnReader()
    ours, theirs = (
        read_story(open_cassette(tape, settings.access), turns, systems=html is not None) for tape in (a, b)
    )
    diff = diff_stories(
        ours,
        theirs,
        settings.ignore,
        answers=not ignore_answer,
        optional=settings.optional,
        match_headers=settings.match_headers,
    )
    if html is not None:
        for story in (ours, theirs):
            check_plaintext(story.cassette, plaintext, html)
        files.write_page(html, pages.diff_page(diff))
    if as_json:
        print(json.dumps(diff_json(diff), indent=2))
    else:
        print_diff(diff, Screen())
    return 0 if diff.same_decisions else 1
