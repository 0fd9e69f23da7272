"""The flags of a per-request recording, which `retape record` and `retape serve` share."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from retape.production.spec import PerRequestSpec, Published


def flags[F: Callable[..., object]](command: F) -> F:
    options = (
        click.option("--per-request", is_flag=True, help="Write a cassette for each request that a server is sent."),
        click.option(
            "--sample", metavar="SHARE", help="Keep this share of healthy requests, from 0 to 1 (the default)."
        ),
        click.option(
            "--label-header",
            "label_headers",
            metavar="NAME",
            multiple=True,
            help="Label each request's cassette with this header of the request.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def read(
    given: dict[str, Any], location: str, published: Sequence[str], dependent: Mapping[str, object]
) -> PerRequestSpec | None:
    """Take these flags out of `given`. None without --per-request, which the `dependent` flags need too."""
    sample, headers = given.pop("sample"), given.pop("label_headers")
    if not given.pop("per_request"):
        for flag, value in {"--sample": sample, "--label-header": headers, **dependent}.items():
            if value:
                raise click.UsageError(f"{flag} is for a server that is recorded with --per-request.")
        return None
    if given.get("snapshot") or given.get("input_stdin"):
        raise click.UsageError("--snapshot and --input-stdin belong to a whole run. Leave them out with --per-request.")
    if not published:
        raise click.UsageError("--per-request needs the server's port, as in --publish 8000.")
    return PerRequestSpec(location, Published.read(published[0]), 1.0 if sample is None else _share(sample), headers)


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise click.BadParameter("give a share from 0 to 1, such as 0.01, or 1%.", param_hint="--sample")
    return share
