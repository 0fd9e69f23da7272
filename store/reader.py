"""Opens a cassette, and checks all of it before any of it is used."""

from __future__ import annotations

import contextlib
import gc
import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import IO, TYPE_CHECKING

from retape import terminal
from retape.errors import CassetteError
from retape.store.access import NO_KEYS, Access
from retape.store.cassette import Cassette
from retape.store.entry import Contents
from retape.store.envelope import Envelope, check_trust, explaining_damage, read_envelope
from retape.store.files import opened
from retape.store.framing import Damage
from retape.store.metadata import CUSTODY_MARKS, Mark
from retape.store.records import from_plain_record
from retape.store.signing import trusted_signers
from retape.store.stream import StreamReader

if TYPE_CHECKING:
    from retape.store.encryption import Identities


class LockedError(CassetteError):
    """The cassette is encrypted, and no identity at hand opens it."""


def open_cassette(location: str, access: Access = NO_KEYS) -> Cassette:
    with opened(location) as file:
        return read_cassette(file, location, access)


def open_for_replay(location: str, access: Access = NO_KEYS) -> Cassette:
    """As `open_cassette`, for a cassette that is about to answer requests."""
    with opened(location, apart=True) as file:
        return check_replayable(read_cassette(file, location, access))


def cassette_bytes(location: str) -> bytes:
    """The file with its marks, for `read_cassette` to open elsewhere."""
    with opened(location) as file:
        return file.read()


def check_replayable(cassette: Cassette) -> Cassette:
    if mark := cassette.invalidated:
        raise CassetteError(f"{cassette.name} was invalidated {mark}\n  Record the run again.")
    if cassette.torn_mark:
        raise CassetteError(
            f"{cassette.name} is cut short within a mark, which may have invalidated it. "
            "Restore it from a good copy, or make that mark again."
        )
    return cassette


def warn_if_unsealed(cassette: Cassette, warn: Callable[[str], None] = terminal.warn) -> None:
    if cassette.seal is None:
        warn(
            f"{cassette.name} has no seal: its recorder was killed, or the file was cut short. "
            f"It holds {terminal.plural(len(cassette.entries), 'event')}, and the run may have had more."
        )


def read_cassette(file: IO[bytes], name: str, access: Access = NO_KEYS) -> Cassette:
    return read_inside(file, name, read_envelope(file, name), access)


def read_inside(file: IO[bytes], name: str, envelope: Envelope, access: Access) -> Cassette:
    check_trust(envelope, name, trusted := trusted_signers(access.trust))
    front, cover, finished = envelope.front, envelope.cover, envelope.checksum is not None
    source = _Source(file, envelope)
    stream, contents = StreamReader(front.digest, source.left), Contents(front.format)
    with explaining_damage(name), _no_collection():
        if (cover.key is None) != (not cover.recipients):
            raise Damage("its cover is malformed")
        identities, blocks = _decrypted(source, name, envelope, access) if cover.key else (None, source.blocks())
        for record in stream.records(blocks):
            contents.add(record)
        if (header := contents.header) is None:
            raise Damage("it is cut short before its header ends")
        parent = header.parent and header.parent.run_id
        copied = cover.run_id, cover.time, cover.expires, cover.parent
        if (header.run_id, header.time, header.expires, parent) != copied:
            raise Damage("its cover is not that of its header")
        if finished and not (stream.whole and contents.seal):
            raise Damage("its end is missing")
        if finished and source.digest() != envelope.checksum:
            raise Damage("it changed while it was being read")
        marks = [
            _completed(mark, content, identities)
            for mark, content in zip(envelope.marks, envelope.mark_contents, strict=True)
            # Anyone who can write the file can append to it. An untrusted mark may only restrict its use.
            if not trusted or mark.signer in trusted or mark.name in CUSTODY_MARKS
        ]
        seal, digest = contents.seal if finished else None, f"sha256:{stream.chain.hex()}"
        recipients = tuple(cover.recipients)
        return Cassette(
            name, header, contents.entries(), seal, marks, digest, envelope.signer, recipients, envelope.torn_mark
        )


class _Source:
    """The stream's bytes, hashed as they are read: what is served must be what was checked."""

    def __init__(self, file: IO[bytes], envelope: Envelope) -> None:
        self._file, self._hash = file, hashlib.sha256(envelope.front.data)
        self.left = envelope.stream_end - file.seek(len(envelope.front.data))

    def read(self, size: int) -> bytes:
        data = self._file.read(min(size, self.left))
        self.left -= len(data)
        self._hash.update(data)
        return data

    def blocks(self) -> Iterator[bytes]:
        while block := self.read(1 << 18):
            yield block

    def digest(self) -> bytes:
        for _ in self.blocks():
            pass
        return self._hash.digest()


def _decrypted(source: _Source, name: str, envelope: Envelope, access: Access) -> tuple[Identities, Iterator[bytes]]:
    readers = terminal.one_line(", ".join(envelope.cover.recipients)[:400])
    if not access.identity:
        raise LockedError(f"{name} is encrypted. Pass --identity with the private key for one of: {readers}")
    from retape.store.encryption import Blocks, Identities

    identities = Identities(access.identity)
    if (key := identities.decrypt(envelope.cover.key or b"")) is None:
        raise LockedError(
            f"{name} is encrypted, and no identity given opens it. It needs the key for one of: {readers}"
        )
    return identities, Blocks(key, envelope.front).open(source.read)


def _completed(mark: Mark, content: bytes | None, identities: Identities | None) -> Mark:
    if content and identities:
        content = identities.decrypt(content)
    if not content:
        return mark
    added = {name: value for name, value in json.loads(content).items() if name in ("reason", "data")}
    return from_plain_record(Mark, asdict(mark) | added)


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Entries hold no cycles, and the collector would walk them again and again as they pile up."""
    if enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
