"""Flags and output that `test`, `merge`, `trial` and `promote` share."""

from __future__ import annotations

import math
from typing import Any

import click

from retape.cli.output import check_writable, write_json, write_text


def _seconds(_context: object, _option: object, given: float | None) -> float | None:
    if given is not None and not 0 < given < math.inf:
        raise click.BadParameter("give a number of seconds, above 0")
    return given


timeout = click.option(
    "--timeout", metavar="SECONDS", type=float, callback=_seconds, help="Stop a run of the command after this long."
)
names = click.option(
    "-k",
    "--name",
    "names",
    metavar="TEXT",
    multiple=True,
    help="Only cases whose name has this text, or fits this glob.",
)
tags = click.option("--tag", "tags", metavar="TAG", multiple=True, help="Only cases with this tag.")
skipped = click.option("--skip-tag", "skipped", metavar="TAG", multiple=True, help="Leave out cases with this tag.")
junit = click.option("--junit", metavar="FILE", type=click.Path(), help="Write the report here, as JUnit XML.")
html = click.option("--html", metavar="FILE", type=click.Path(), help="Write the report here, as a page.")
verbose = click.option("-v", "--verbose", is_flag=True, help="List every case.")


def check_outputs(*paths: str | None) -> None:
    for path in paths:
        check_writable(path)
        if path is not None and path.endswith((".tape", ".toml")):
            raise click.UsageError(f"{path} is named like a cassette or a case. Give the report another name.")


def publish(document: dict[str, Any], report: str | None, junit: str | None, html: str | None, verbose: bool) -> int:
    """Write a test report in every form that was asked for, print it, and give the exit code."""
    from retape.analysis.screen import Screen
    from retape.regression.testing.text import print_report

    if report is not None:
        write_json(report, document)
    if junit is not None:
        from retape.regression.testing.junit import junit as as_junit

        write_text(junit, as_junit(document))
    if html is not None:
        from retape.analysis.page.pages import suite_page

        write_text(html, suite_page(document))
    print_report(document, Screen(), verbose=verbose)
    return 1 if document["failed"] else 0
