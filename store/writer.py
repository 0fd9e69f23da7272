"""Writes a cassette record by record. An old cassette is replaced only once the new one is complete."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from retape.errors import CassetteError
from retape.home import home
from retape.store import signing
from retape.store.access import NO_KEYS, Access
from retape.store.body import Chunk
from retape.store.entry import Contents
from retape.store.envelope import read_envelope
from retape.store.events import Event, Message
from retape.store.files import is_remote, opened, private, refuse_other_urls, try_lock, unlock
from retape.store.framing import FINISH, FORMATS, Front, UnsoundError, write_all
from retape.store.items import ItemWriter
from retape.store.metadata import Cover, Header, Seal, standing_hold
from retape.store.records import (
    LAST_MOMENT,
    MALFORMED,
    SEGMENT,
    SEGMENT_CHUNKS,
    Record,
    chunks_record,
    ending_fields,
    event_record,
    message_records,
    pack,
    plain_record,
    unpack,
)
from retape.store.stream import StreamWriter

if TYPE_CHECKING:
    from retape.store.encryption import Blocks


class CassetteWriter:
    """A new cassette, in the format that its header names. With `force`, an old one stays until `seal` replaces it.

    Each method returns once the kernel has its records, so they outlive a killed process.
    """

    def __init__(self, location: str, header: Header, access: Access = NO_KEYS, *, force: bool = False) -> None:
        self.header = header = replace(header, expires=header.expires and min(header.expires, LAST_MOMENT))
        self._location = location
        self._failure: CassetteError | None = None
        self._signer = signing.Signer(access.sign_key) if access.sign_key else None
        self._checksum = hashlib.sha256()
        with self._writing():
            if header.format not in FORMATS:
                raise ValueError(f"there is no format {header.format}")
            Contents(header.format).add(unpack(pack(plain_record(header))))  # as a reader would check it
            self._front, self._blocks = _front(header, access)
            self._destination = Destination(location, force=force)
        self._stream: StreamWriter | None = StreamWriter(self._front.digest)
        self._items = ItemWriter(self._write) if header.format > 1 else None
        try:
            with self._writing():
                self._put(self._front.data)
            self._write(plain_record(header))
        except BaseException:
            self.discard()
            raise

    @property
    def path(self) -> str:
        """Where the file is now, which may not be where it will end up."""
        return str(self._destination.path)

    def add(self, event: Event) -> None:
        """Write a finished event."""
        response = event.response
        if event.messages or (
            response and (response.body.size > SEGMENT or response.body.chunk_count > SEGMENT_CHUNKS)
        ):
            self.begin(event)
            self.end(event)
            return
        with self._writing():
            self._write(self._opening(event, response.body.chunks() if response else ()) | ending_fields(event))

    def begin(self, event: Event) -> None:
        """Write an unfinished event as it is so far, so that it survives a killed recorder."""
        with self._writing():
            self._write(self._opening(event, ()))
        if event.response is not None:
            self.add_chunks(event.seq, event.response.body.chunks())
        for message in event.messages:
            self.add_message(event.seq, message)

    def add_chunks(self, seq: int, chunks: Iterable[Chunk]) -> None:
        for segment in _segments(chunks):
            self._write(chunks_record(seq, "response", segment))

    def add_message(self, seq: int, message: Message) -> None:
        for record in message_records(seq, message):
            self._write(record)

    def end(self, event: Event) -> None:
        with self._writing():
            self._write({"type": "end", "seq": event.seq} | ending_fields(event))

    def seal(self, seal: Seal, *, replace: bool = True) -> str:
        """Finish the file and return its location. Without `replace`, it stays beside an old cassette."""
        self._finish(seal)
        return self._destination.publish() if replace or is_remote(self._location) else str(self._destination.path)

    def close(self) -> str:
        """Close the file without a seal, and return its path."""
        self._stream = self._items = None  # They take megabytes.
        self._destination.close()
        return str(self._destination.path)

    def discard(self) -> None:
        self.close()
        self._destination.path.unlink(missing_ok=True)

    def _finish(self, seal: Seal) -> None:
        try:
            self._write(plain_record(seal))
            assert self._stream is not None
            with self._writing():
                last = self._stream.finish()
                self._put(self._blocks.seal(last) + self._blocks.END if self._blocks else last)
                checksum = self._checksum.digest()
                signature = self._signer.fields(signing.CASSETTE, checksum) if self._signer else {}
                self._put(self._front.frame(FINISH, pack({"sha256": checksum} | signature)))
                os.fsync(self._destination.file.fileno())
        finally:
            self.close()

    def _opening(self, event: Event, response_chunks: Iterable[Chunk]) -> Record:
        body = event.request.body
        if self._items and (pieces := self._items.pieces(body)):
            return event_record(event, (), response_chunks, pieces)
        if body.size <= SEGMENT:
            return event_record(event, [Chunk(body.read())] if body.size else (), response_chunks)
        for segment in _segments(body.chunks()):
            self._write(chunks_record(event.seq, "request", [Chunk(b"".join(data for data, _ in segment))]))
        return event_record(event, (), response_chunks)

    def _write(self, record: Record) -> None:
        # After a write that failed partway, any more would turn a file that is merely cut into a damaged one.
        if self._failure or self._stream is None:
            raise self._failure or CassetteError(f"cannot write {self._location}: its recording is over.")
        try:
            data = self._stream.encode(record)
            self._put(self._blocks.seal(data) if self._blocks else data)
        except (OSError, *MALFORMED) as error:
            raise self._fail(error) from None

    def _put(self, data: bytes) -> None:
        self._checksum.update(data)
        write_all(self._destination.file, data)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, *MALFORMED) as error:
            raise self._fail(error) from None

    def _fail(self, error: BaseException) -> CassetteError:
        if isinstance(error, OSError):
            cause = f"{error.strerror}. Free some space, or choose another path."
        else:
            cause = f"the run holds what a cassette cannot ({error})."
        self._failure = CassetteError(f"cannot write {self._location}: {cause}")
        return self._failure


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
        writer._finish(seal)
    except BaseException:
        writer.discard()
        raise
    writer._destination.publish()


def _front(header: Header, access: Access) -> tuple[Front, Blocks | None]:
    parent = header.parent.run_id if header.parent else None
    cover = Cover(header.run_id, header.time, header.expires, parent, salt=os.urandom(16))
    if not access.recipients:
        return Front(pack(cover), header.format), None
    from retape.store.encryption import Blocks, encrypt, public_keys

    key, recipients = os.urandom(32), public_keys(access.recipients)
    front = Front(pack(replace(cover, recipients=recipients, key=encrypt(key, recipients))), header.format)
    return front, Blocks(key, front)


def _segments(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    segment: list[Chunk] = []
    size = 0
    for data, at in chunks:
        for start in range(0, len(data), SEGMENT):
            segment.append(Chunk(data[start : start + SEGMENT], at))
            size += len(segment[-1].data)
            if size >= SEGMENT or len(segment) == SEGMENT_CHUNKS:
                yield segment
                segment, size = [], 0
    if segment:
        yield segment


class Destination:
    """The file being written, and the path or URL that it moves to when it is complete."""

    def __init__(self, location: str, *, force: bool) -> None:
        """Raises OSError if the file cannot be made."""
        refuse_other_urls(location)
        self._location = location
        self._target = self.path = Path(location)
        if is_remote(location):
            from retape.store.s3 import check_vacant

            check_vacant(location)
            self.path = _unique(home() / "outbox" / self._target.name)
        elif self._target.is_dir() or location.endswith("/"):
            raise CassetteError(f"{location} is a folder. Name a file, such as {self._target / 'run.tape'}")
        elif os.path.lexists(self._target):
            if not force:
                raise _in_the_way(location)
            _check_replaceable(location)
            self._target = Path(os.path.realpath(location)) if self._target.is_symlink() else self._target
            self.path = _unique(self._target)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except FileExistsError:
            raise CassetteError(f"cannot write {location}: {self.path.parent} is not a folder.") from None
        try:
            self.file = open(self.path, "xb", buffering=0, opener=private)  # noqa: SIM115 (until `close`)
        except FileExistsError:
            raise _in_the_way(location) from None
        try_lock(self.file)

    def close(self) -> None:
        if not self.file.closed:
            unlock(self.file)
            self.file.close()

    def publish(self) -> str:
        """Put the finished file where it was asked for. If that fails, it stays at `path`."""
        try:
            if is_remote(self._location):
                from retape.store.s3 import put

                put(self._location, self.path)
                self.path.unlink()
                return self._location
            if self.path != self._target:
                _check_replaceable(self._location)
                self.path = self.path.replace(self._target)
        except (CassetteError, OSError) as error:
            cause = f"cannot replace {self._location}: {error.strerror}." if isinstance(error, OSError) else error
            raise CassetteError(f"{cause}\n  The new cassette is whole, and kept at {self.path}") from None
        _sync_folder(self.path.parent)
        return self._location


def _in_the_way(location: str) -> CassetteError:
    return CassetteError(f"{location} already exists. Choose another name, or pass --force.")


def _check_replaceable(location: str) -> None:
    if not os.path.exists(location):
        return
    if not os.path.isfile(location):
        raise CassetteError(f"{location} is a device or a pipe, which --force does not replace. Name a file.")
    with contextlib.suppress(UnsoundError), opened(location) as file:
        if hold := standing_hold(read_envelope(file, location).marks):
            raise CassetteError(
                f"{location} is held {hold}\n  Choose another name, or first: retape hold {location} --release"
            )


def _unique(path: Path) -> Path:
    stem = os.fsencode(path.stem)[:200].decode(errors="ignore")
    return path.with_name(f"{stem}.{os.urandom(4).hex()}.tape")


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Not every file system can.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
