"""`retape test`."""

import re

import click

from retape.cli import options, suite_options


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
@suite_options.junit
@suite_options.html
@suite_options.verbose
@suite_options.names
@suite_options.tags
@suite_options.skipped
@suite_options.timeout
@click.option("-j", "--jobs", metavar="N", type=click.IntRange(1), help="Run N cases at once. By default, one a CPU.")
@click.option("--shard", metavar="I/N", callback=_shard, help="Run part I of N. `retape merge` joins the reports.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, as in tcp://HOST:8786.")
@options.isolate
@options.trust
@options.identity
def command(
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
    """
    from retape.regression.cases.discovery import chosen, find_cases
    from retape.regression.testing.report import suite_warnings
    from retape.regression.testing.running import run_cases

    suite_options.check_outputs(report, junit, html)
    suite = find_cases(paths)
    cases = chosen(suite, names, tags, skipped)
    document = run_cases(
        cases, flags, suite_warnings(suite), timeout=timeout, jobs=jobs, shard=shard, scheduler=scheduler
    )
    return suite_options.publish(document, report, junit, html, verbose)
