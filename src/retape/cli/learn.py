"""`retape learn`."""

from pathlib import Path

import click

from retape.cli import options
from retape.learn.learning import learn
from retape.learn.rulefile import add_rules, spelled
from retape.matching.report import Reason
from retape.matching.wording import counts, describe, summary
from retape.settings.loading import FILE_NAME, load_settings
from retape.store.reader import open_for_replay
from retape.terminal import plural, printable, say


@click.command()
@options.tape
@click.option("--dry-run", is_flag=True, help="Print the rules, and leave retape.toml as it is.")
@options.isolate
@options.local
@options.publish
@options.trust
@options.identity
@options.wrapped_command
def command(tape: str, argv: tuple[str, ...], dry_run: bool, **flags: object) -> int:
    """Find the values that CMD makes anew each run, and ignore them.

    Replays several times, with no network, and throws away what CMD writes. For each value that differs
    between the replays it adds the narrowest rule to retape.toml, and prints it. Polls and side calls get an
    [[optional]] rule. Exits 1 if a difference remains that is not noise.

    \b
    Examples:
      retape learn refund.tape -- python agent.py
      retape learn refund.tape --dry-run -- python agent.py
    """

    def progress(replays: int, rules: int) -> None:
        say(f"{plural(rules, 'rule')} after {plural(replays, 'replay')}; replaying again")

    settings = load_settings(flags)
    learned = learn(open_for_replay(tape, settings.access), argv, settings, progress)
    count, (ignore, optional) = learned.rules.size, learned.rules
    tables = {
        "ignore": [table | {"reason": "learned: new in every run"} for table in ignore],
        "optional": [table | {"reason": "learned: how often it comes changes nothing else"} for table in optional],
    }
    file, report = settings.file or Path(FILE_NAME), learned.last.report
    if count:
        if not dry_run:
            add_rules(file, tables)
        say(f"{'would add' if dry_run else 'added'} {plural(count, 'rule')} to {file}")
        click.echo(printable(spelled(tables)), nl=False)
    if not report.divergences:
        say(summary(report) if count else f"nothing to learn: {plural(learned.replays, 'replay')} matched")
        return 0
    first = describe(report.divergences[0], report.events)
    say(f"a difference remains that is not noise\n  {first}\n  {counts(report)}")
    if learned.doubtful:
        rule = printable(spelled({"optional": learned.doubtful})).rstrip()
        say(f"all else matches, but that call may be a real action. If it is not needed, add to {file}:\n{rule}")
    elif report.divergences[0].reason is Reason.UNCONSUMED and (code := learned.last.command_exit_code):
        say(f"the command exited {code} before it got there. `retape replay` shows its output.")
    return 1
