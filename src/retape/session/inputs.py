"""Inputs: files, variables and stdin that a run began with. A replay does not supply them; it says if they differ."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import io
import json
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any
from urllib.parse import quote

from retape.errors import InputError
from retape.paths import relative_path
from retape.redaction.placeholders import without_credentials
from retape.redaction.policy import Author
from retape.redaction.redactor import Redactor
from retape.session.spec import SessionSpec
from retape.store.body import Body
from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import BOUNDARY, Kind, Request, Response, Role
from retape.terminal import one_line
from retape.textfile import decode_text

TEXT_LIMIT = 8 << 20
"""Of a larger file, as of a binary one, only the size and digest are kept."""

_FILE, _VARIABLE, _STDIN = "file/", "variable/", "stdin"
_JSON = [("content-type", "application/json")]


@dataclass(slots=True)
class Inputs:
    values: dict[str, Any] = field(default_factory=dict)
    """By the name of the event. None for one that is missing."""
    stdin: IO[bytes] | None = None
    """A copy for the command, if Retape has had to read its own."""
    recorded: list[Entry] = field(default_factory=list)

    @classmethod
    def to_keep(cls, spec: SessionSpec) -> Inputs:
        inputs, settings = cls(), spec.settings
        for pattern in settings.input_files:
            for path in _files(pattern):
                try:
                    with open(path, "rb") as file:
                        inputs.values[_FILE + relative_path(path, spec.cwd)] = _content(file)
                except OSError as error:
                    raise InputError(
                        f"cannot read the input {path}: {error.strerror}. Check its permissions."
                    ) from None
        for name in settings.input_variables:
            inputs.values[_VARIABLE + name] = {name: spec.environ.get(name)}
        if settings.input_stdin and spec.shares_stdin:
            if not has_piped_stdin():
                raise InputError("stdin can be kept as an input only if it is a file or a pipe. Redirect it.")
            inputs._take_stdin()
        return inputs

    @classmethod
    def to_compare(cls, cassette: Cassette, spec: SessionSpec, environ: Mapping[str, str]) -> Inputs:
        """Today's values of the cassette's inputs. An agent elsewhere has them here only if the settings say so."""
        inputs = cls()
        if not (spec.shares_files or spec.settings.input_files or spec.settings.input_variables):
            return inputs
        for entry in cassette.entries:
            if entry.kind is not Kind.INPUT or entry.role is not Role.KEPT or entry.within is not None:
                continue
            name = entry.operation
            if name.startswith(_FILE):
                inputs.values[name] = None
                if os.path.isfile(path := os.path.join(spec.cwd or "", name.removeprefix(_FILE))):
                    with contextlib.suppress(OSError), open(path, "rb") as file:
                        inputs.values[name] = _content(file)
            elif name.startswith(_VARIABLE):
                variable = name.removeprefix(_VARIABLE)
                inputs.values[name] = {variable: environ.get(variable)}
            elif name == _STDIN and spec.shares_stdin and has_piped_stdin():
                inputs._take_stdin()
            if name in inputs.values:
                inputs.recorded.append(entry)
        return inputs

    def events(self) -> Iterator[tuple[Request, Response]]:
        asked = json.dumps({"kind": Kind.INPUT, "arguments": {}}).encode()
        for name, value in self.values.items():
            request = Request("CALL", BOUNDARY, f"/{quote(name, errors='replace')}", _JSON, Body.of(asked))
            yield request, _answer(value)

    def differences(self, redactor: Redactor) -> Iterator[str]:
        """A warning for each input that differs. A cassette may name any file, so today's content is not shown."""
        for entry in self.recorded:
            response, value = entry.response(), self.values[entry.operation]
            today = redactor.response(_answer(value), Author.MACHINE)
            old, new = _read(response.body.read() if response else b""), _read(today.body.read())
            if old != new:
                name = one_line(entry.operation.replace("/", " ", 1))
                yield f"the input {name} {_how(old, new)}. Step {entry.seq} of the cassette has what was recorded."

    def _take_stdin(self) -> None:
        data = sys.stdin.buffer.read()
        self.values[_STDIN], self.stdin = _content(io.BytesIO(data)), as_stdin(data)


def has_piped_stdin() -> bool:
    return sys.stdin is not None and not sys.stdin.isatty()


def as_stdin(data: bytes) -> IO[bytes]:
    """`data` is not redacted, so it never touches a disk."""
    if hasattr(os, "memfd_create"):
        memory = os.fdopen(os.memfd_create("stdin"), "w+b")
        memory.write(data)
        memory.seek(0)
        return memory
    reading, writing = os.pipe()

    def feed() -> None:
        with contextlib.suppress(OSError), os.fdopen(writing, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=feed, daemon=True).start()
    return os.fdopen(reading, "rb")


def _files(pattern: str) -> list[str]:
    whole = os.path.join(glob.escape(pattern), "**") if os.path.isdir(pattern) else pattern
    found = [pattern] if os.path.isfile(pattern) else filter(os.path.isfile, sorted(glob.glob(whole, recursive=True)))
    if files := list(found):
        return files
    raise InputError(f"the input {pattern} is no file, and matches none. Check the path.")


def _content(file: IO[bytes]) -> Any:
    data = file.read(TEXT_LIMIT + 1)
    with contextlib.suppress(InputError):
        if len(data) <= TEXT_LIMIT and "\0" not in (text := decode_text(data, "")):
            # Redaction knows a credential field by its name, which it can read only in a document.
            with contextlib.suppress(ValueError, RecursionError):
                if text.lstrip().startswith(("{", "[")):
                    return json.loads(text, parse_constant=str)
            return text
    digest, size = hashlib.sha256(data), len(data)
    while data := file.read(1 << 20):
        digest.update(data)
        size += len(data)
    return {"bytes": size, "sha256": digest.hexdigest()}


def _answer(value: Any) -> Response:
    return Response(200, _JSON, Body.of(json.dumps({"result": value}).encode()))


def _read(body: bytes) -> Any:
    try:
        return json.loads(without_credentials(body))["result"]
    except (ValueError, LookupError, TypeError):
        return body


def _how(old: Any, new: Any) -> str:
    if new is None:
        return "is missing"
    if isinstance(old, str) and isinstance(new, str):
        if old.splitlines() == new.splitlines():
            return "differs in its line ends"
        return f"differs, from line {os.path.commonprefix([old, new]).count('\n') + 1}"
    return "differs"
