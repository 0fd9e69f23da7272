"""Reading the reports and cassettes that a page shows, and writing the page."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from retape.analysis.story import Story, read_story
from retape.errors import InputError, RetapeError
from retape.jsontext.values import Object, obj, parse, string
from retape.store.cassette import Cassette
from retape.store.reader import open_cassette
from retape.terminal import warn
from retape.textfile import read_text


def read_report(path: str, cassette: Cassette) -> Object:
    report = obj(parse(read_text(Path(path))))
    if report.get("verdict") not in ("matched", "diverged") or not isinstance(report.get("divergences"), list):
        raise InputError(
            f"{path} is not a replay's report. Make one: retape replay {cassette.name} --report FILE -- CMD"
        )
    if report.get("runId") != cassette.header.run_id:
        warn(f"{path} is the report of another run than {cassette.name}, so its steps may not line up")
    return report


def story_of_case(case: Object) -> Story | str:
    """The recording of a case in a test report, or why a page cannot show it. Nothing is fetched or decrypted."""
    path = string(case, "details", "cassette")
    if not path:
        return "the case did not run, or its cassette is encrypted"
    if "://" in path or not os.path.isfile(path):
        return f"{path} is not a file on this machine"
    try:
        cassette = open_cassette(path)
        return read_story(cassette) if cassette.header.run_id == case.get("runId") else f"{path} is another run now"
    except RetapeError as error:
        return str(error)


def write_page(path: str, page: bytes, keep: Iterable[str] = ()) -> None:
    """Write a page that only its owner can read. Refuse to overwrite a cassette or a file in `keep`."""
    target = Path(path)
    try:
        if target.is_file():
            with target.open("rb") as file:
                is_input = file.read(16).find(b"RETAPE") >= 0 or target.suffix == ".tape"
            if is_input or any(target.samefile(other) for other in keep):
                raise InputError(f"the page would overwrite {path}. Choose another name, such as run.html")
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(target, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as out:
            if target.is_file():  # It may have been there, with a wider mode.
                target.chmod(0o600)
            out.write(page)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another path.") from None
