"""`retape fork`."""

import os
import re
import shlex
from typing import BinaryIO

import click

from retape.cli import options
from retape.jsontext.paths import JsonPath
from retape.regression.forks.change import AnswerChange
from retape.regression.forks.fork import fork
from retape.settings.loading import load_settings
from retape.store.reader import open_for_replay, warn_if_unsealed
from retape.terminal import one_line, say

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "": 1}
_LISTED = 8


def _fields(_context: object, _option: object, given: tuple[str, ...]) -> list[tuple[JsonPath, str]]:
    try:
        return [(JsonPath(path), value) for path, value in (text.split("=", 1) for text in given)]
    except ValueError:
        raise click.BadParameter("write PATH=VALUE, such as flights[0].seats=0") from None


def _headers(_context: object, _option: object, given: tuple[str, ...]) -> list[tuple[str, str]]:
    found = [re.fullmatch(r"([\w-]+): *([^\r\n]*)", text, re.ASCII) for text in given]
    if None in found:
        raise click.BadParameter("write 'NAME: VALUE', such as 'retry-after: 1'")
    return [(each[1], each[2]) for each in found if each]


def _delay(_context: object, _option: object, given: str | None) -> float:
    found = re.fullmatch(r"(\d{0,6}\.?\d{1,6})(ms|s|m|)", given or "0")
    if found is None:
        raise click.BadParameter("write a time such as 5, 2.5s or 300ms")
    return float(found[1]) * _UNITS[found[2]]


def _cut(_context: object, _option: object, given: str | None) -> str | None:
    if given is not None and not re.fullmatch(r"[0-9]{1,9}|[0-9]{1,2}%", given):
        raise click.BadParameter("write a number of chunks, or a share below 100% such as 50%")
    return given


@click.command()
@options.tape
@click.argument("new", type=click.Path(readable=False))
@click.option("--at", "seq", metavar="SEQ", type=int, required=True, help="The step to change, as `show` numbers it.")
@click.option("--reason", metavar="TEXT", required=True, help="What the fork is for. It is kept in the fork.")
@click.option("--status", metavar="N", type=click.IntRange(200, 599), help="Answer with this status.")
@click.option("--header", "headers", metavar="'NAME: VALUE'", multiple=True, callback=_headers, help="Set a header.")
@click.option("--body", metavar="TEXT", help="Answer with this body.")
@click.option("--body-file", metavar="FILE", type=click.File("rb"), help="The same, from a file, or - for stdin.")
@click.option("--set", "fields", metavar="PATH=VALUE", multiple=True, callback=_fields, help="Change one JSON field.")
@click.option("--delay", metavar="TIME", callback=_delay, help="Hold the answer back, as in 5s or 300ms.")
@click.option("--cut", metavar="N|N%", callback=_cut, help="Hang up after N chunks, or N% of the bytes.")
@click.option("--reset", is_flag=True, help="Reset the connection: at once, or where --cut says.")
@options.force
@options.fork_access
def command(
    tape: str,
    new: str,
    seq: int,
    reason: str,
    status: int | None,
    headers: list[tuple[str, str]],
    body: str | None,
    body_file: BinaryIO | None,
    fields: list[tuple[JsonPath, str]],
    delay: float,
    cut: str | None,
    reset: bool,
    force: bool,
    plaintext: bool,
    **flags: object,
) -> None:
    """Copy a cassette with one answer changed.

    TAPE is never touched. NEW has a run id of its own, and names TAPE as its parent.

    \b
    Examples:
      retape fork trip.tape down.tape --at 2 --status 503 --reason "search is down"
      retape fork trip.tape full.tape --at 2 --set 'flights[0].seats=0' --reason "sold out"
      retape fork trip.tape cut.tape --at 1 --cut 3 --reason "the stream breaks off"
    """
    if body is not None and body_file is not None:
        raise click.UsageError("Give --body or --body-file, not both.")
    data = body_file.read() if body_file else None if body is None else os.fsencode(body)
    change = AnswerChange(status, headers, data, fields, delay, cut, reset)
    if change == AnswerChange():
        raise click.UsageError("Say what to change: --status, --header, --body, --set, --delay, --cut or --reset.")
    settings = load_settings(flags)
    parent = open_for_replay(tape, settings.access)
    warn_if_unsealed(parent)
    forked = fork(parent, new, seq, change, reason, settings, force=force, plaintext=plaintext)
    lines = [f"forked {tape} to {new}, with step {seq} changed: {forked.event.kind} {one_line(forked.event.operation)}"]
    if forked.dependants:
        steps = ", ".join(str(entry.seq) for entry in forked.dependants[:_LISTED])
        lines.append(f"Later steps that quote the old answer: {steps}{', …' * (len(forked.dependants) > _LISTED)}")
    lines.append(f"To see the consequences: retape replay {shlex.quote(new)} -- CMD...")
    say("\n  ".join(lines))
