"""`retape merge`."""

import click

from retape.cli import options, suite_options


@click.command()
@click.argument("parts", metavar="REPORT...", nargs=-1, required=True, type=click.Path(readable=False))
@options.report
@suite_options.junit
@suite_options.html
@suite_options.verbose
def command(parts: tuple[str, ...], report: str | None, junit: str | None, html: str | None, verbose: bool) -> int:
    """Join the reports of `retape test --shard` into one.

    Failures are grouped across shards. Exits 1 if any case failed, and 125 if a shard is missing.

    \b
    Examples:
      retape merge shard-*.json --report all.json --junit junit.xml
    """
    from retape.regression.testing.merging import merge

    suite_options.check_outputs(report, junit, html)
    return suite_options.publish(merge(parts), report, junit, html, verbose)
