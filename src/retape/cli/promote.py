"""`retape promote`."""

import shlex
from pathlib import Path

import click

from retape.cli import options, suite_options
from retape.cli.custody_options import plaintext
from retape.errors import InputError
from retape.terminal import one_line, plural, say, warn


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
@suite_options.timeout
@options.isolate
@options.trust
@options.identity
@options.sign_key
@plaintext
@options.wrapped_command
def command(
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
    from retape.cli.output import check_writable, write_text
    from retape.regression.cases.case import BASELINE, INCIDENT
    from retape.regression.cases.discovery import is_case_name
    from retape.regression.cases.promoting import Wishes, promote
    from retape.settings.loading import load_settings
    from retape.store.access import check_plaintext
    from retape.store.reader import open_for_replay
    from retape.textfile import read_text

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
    wishes = Wishes(tagged, behaviour, never, env, text, timeout, not no_run, strip, force)
    promoted = promote(cassette, path, argv, wishes, settings)
    write_text(case, promoted.text)
    lines = [f"wrote {case} with {plural(promoted.assertions, 'assertion')}{'; it passes' * (promoted.failures == [])}"]
    say("\n  ".join([*lines, *map(one_line, promoted.remarks), f"To run it: retape test {shlex.quote(case)}"]))
    for failure in promoted.failures or ():
        warn(f"the case fails as things stand: {failure}")
