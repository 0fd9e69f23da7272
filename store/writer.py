"""Writing a cassette, record by record."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from retape.errors import CassetteError
from retape.store.access import NO_KEYS, Access
from retape.store.body import Chunk
from retape.store.cassette import Header, Seal
from retape.store.events import Event, Message
from retape.store.framing import RecordWriter
from retape.store.records import (
    Record,
    chunks_record,
    ending_fields,
    event_record,
    message_record,
    plain_record,
)

SEGMENT = 1 << 20
"""A body above this size goes in `part` records of about this size."""


class CassetteWriter:
    """A new cassette. With `force`, an old one stays in place until `seal` replaces it."""

    def __init__(
        self, location: str, header: Header, access: Access = NO_KEYS, *, force: bool = False
    ) -> None:
        self.header = header
        self._target = self._path = Path(location)
        if os.path.lexists(self._target):
            if self._target.is_dir():
                raise CassetteError(f"{location} is a folder. Name a file, such as {location}/run.tape")
            if not force:
                raise CassetteError(f"{location} already exists. Choose another name, or pass --force.")
            self._path = self._target.with_name(f"{self._target.stem[:200]}.{header.run_id[:8]}.tape")
        with self._writing():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = open(self._path, "xb", buffering=0, opener=_private)  # noqa: SIM115 (until the seal)
        try:
            with self._writing():
                self._records = RecordWriter(self._file)
            self._write(plain_record(header))
        except CassetteError:
            self.discard()
            raise

    def add(self, event: Event) -> None:
        """Write an event that is over."""
        response = event.response
        if event.messages or (response is not None and response.body.size > SEGMENT):
            self.begin(event)
            self.end(event)
        else:
            self._write(
                self._opening(event, response.body.chunks() if response else ()) | ending_fields(event)
            )

    def begin(self, event: Event) -> None:
        """Write what there is of an event that goes on, so that a killed recorder keeps it."""
        self._write(self._opening(event, ()))
        if event.response is not None:
            self.add_chunks(event.seq, event.response.body.chunks())
        for message in event.messages:
            self.add_message(event.seq, message)

    def add_chunks(self, seq: int, chunks: Iterable[Chunk]) -> None:
        for segment in _segments(chunks):
            self._write(chunks_record(seq, "response", segment))

    def add_message(self, seq: int, message: Message) -> None:
        self._write(message_record(seq, message))

    def end(self, event: Event) -> None:
        self._write({"type": "end", "seq": event.seq} | ending_fields(event))

    def seal(self, seal: Seal, *, replace: bool = True) -> str:
        """Finish the file and say where it is: beside an old cassette if that is not to be replaced."""
        self._write(plain_record(seal))
        with self._writing(), self._file:
            self._records.finish()
            os.fsync(self._file.fileno())
        if replace and self._path != self._target:
            with self._writing():
                self._path = self._path.replace(self._target)
        return str(self._path)

    def close(self) -> str:
        """Leave the file unsealed, as a killed recorder would, and say where it is."""
        self._file.close()
        return str(self._path)

    def discard(self) -> None:
        self._file.close()
        self._path.unlink(missing_ok=True)

    def _opening(self, event: Event, response_chunks: Iterable[Chunk]) -> Record:
        body = event.request.body
        if body.size <= SEGMENT:
            return event_record(event, [Chunk(body.read())] if body.size else (), response_chunks)
        for segment in _segments(body.chunks()):
            self._write(chunks_record(event.seq, "request", [Chunk(b"".join(data for data, _ in segment))]))
        return event_record(event, (), response_chunks)

    def _write(self, record: Record) -> None:
        with self._writing():
            self._records.write(record)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CassetteError(
                f"cannot write {self._path}: {error.strerror}. Free some space, or choose another path."
            ) from None


def write_cassette(
    location: str,
    header: Header,
    events: Iterable[Event],
    seal: Seal,
    access: Access = NO_KEYS,
    *,
    force: bool = False,
) -> None:
    """Write a whole cassette, or nothing."""
    writer = CassetteWriter(location, header, access, force=force)
    try:
        for event in events:
            writer.add(event)
    except BaseException:
        writer.discard()
        raise
    writer.seal(seal)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _segments(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    segment: list[Chunk] = []
    size = 0
    for data, at in chunks:
        for start in range(0, len(data), SEGMENT):
            segment.append(Chunk(data[start : start + SEGMENT], at))
            size += len(segment[-1].data)
            if size >= SEGMENT:
                yield segment
                segment, size = [], 0
    if segment:
        yield segment
