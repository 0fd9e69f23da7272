"""`retape replay`."""

import gc
from functools import partial

import click

from retape.cli import options
from retape.terminal import say


@click.command()
@options.tape
@options.report
@click.option("--html", metavar="FILE", type=click.Path(), help="Write the outcome as one self-contained page.")
@click.option("--pace", metavar="X", help="Keep the recorded timing, times X. 0, the default, answers at once.")
@click.option("--order", type=click.Choice(["strict", "any"]), help="With any, steps may come in any order.")
@click.option("--save-result", is_flag=True, help="Append what this replay observed to TAPE, which must be a fork.")
@click.option(
    "--break-at",
    "breakpoints",
    metavar="SEQ",
    type=int,
    multiple=True,
    help="Hold this step's answer until you continue, and print the pid to attach a debugger to.",
)
@click.option("--fail-fast", is_flag=True, help="Stop CMD at the first divergence.")
@click.option(
    "--files",
    type=click.Choice(["discard", "real"]),
    help="Throw away what CMD writes, or let it all through. A cassette with a snapshot discards by default.",
)
@click.option(
    "--save-files",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Throw away what CMD writes, but keep a copy of those files here.",
)
@click.option("--clock", type=click.Choice(["recorded", "real"]), help="The time that CMD sees. recorded by default.")
@options.isolate
@options.local
@options.publish
@options.trust
@options.identity
@options.sign_key
@options.plaintext
@options.wrapped_command
def command(
    tape: str,
    argv: tuple[str, ...],
    report: str | None,
    html: str | None,
    plaintext: bool,
    save_result: bool,
    save_files: str | None,
    breakpoints: tuple[int, ...],
    fail_fast: bool,
    **flags: object,
) -> int:
    """Run CMD against the cassette alone, with no network.

    Exits 123 if the run diverged, and otherwise as CMD did.

    \b
    Examples:
      retape replay refund.tape -- python agent.py
      retape replay refund.tape --report report.json --pace 1 -- python agent.py
    """
    # What loads until the first request lives as long as the process, so the collector has nothing to find in it.
    gc.set_threshold(200_000)
    from retape.cli.output import check_writable, write_json
    from retape.runner.replay import replay
    from retape.sandbox.child import Spare
    from retape.sandbox.spec import Stdio
    from retape.session.spec import SessionSpec
    from retape.settings.loading import load_settings
    from retape.store.access import check_plaintext
    from retape.store.reader import open_for_replay

    settings = load_settings(flags)
    check_writable(report, not_over=tape)
    check_writable(html, not_over=tape)
    spare = Spare()
    cassette = open_for_replay(tape, settings.access)
    if html is not None:
        check_plaintext(cassette, plaintext, html)
    if save_result:
        from retape.regression.forks.consequences import check_takes_result

        check_takes_result(cassette)
    open_session = None
    if breakpoints or fail_fast:
        from retape.session.debugging import DebugSession, check_breakpoints

        check_breakpoints(cassette, breakpoints)
        open_session = partial(DebugSession, breakpoints=breakpoints, fail_fast=fail_fast)
    spec = SessionSpec(settings, shares_stdin=True)
    tail = None
    if html is not None:
        from retape.runner.stderr_tail import StderrTail

        tail = StderrTail()
    replayed = replay(
        cassette,
        argv,
        spec,
        Stdio(stderr=tail.descriptor if tail else None),
        confine=not (save_result and "://" in tape),
        spare=spare,
        save_files=save_files,
        open_session=open_session,
        on_start=tail.start if tail else None,
    )
    stderr = tail.finish() if tail else None
    document = replayed.report.to_json() if report is not None or html is not None else {}
    if document and (plaintext or not cassette.encrypted):
        from retape.runner.details import details

        document["details"] = details(replayed.session, replayed.report.divergences, {"stderr": stderr})
    if cassette.header.parent is None:
        from retape.runner.verdict import verdict

        say(verdict(replayed, argv))
    else:
        from retape.regression.forks.consequences import append_result, fork_json, fork_verdict

        say(fork_verdict(replayed, argv))
        document["fork"] = fork_json(replayed)
        if save_result and not replayed.interrupted:
            append_result(replayed, settings.access)
    if report is not None:
        write_json(report, document)
    if html is not None:
        from retape.analysis.page import files, pages
        from retape.analysis.story import read_story

        page = pages.replay_page(read_story(cassette), document)
        files.write_page(html, page, keep=[report] if report else [])
    return replayed.exit_code
