"""Opening a cassette: all of it is checked before any of it is used."""

from __future__ import annotations

from typing import IO, Any

from retape.errors import CassetteError
from retape.store.access import NO_KEYS, Access
from retape.store.cassette import Cassette, Header, Mark, Seal
from retape.store.entry import MALFORMED, Entry, Parts
from retape.store.events import Ending, Origin
from retape.store.framing import FORMAT, MAGIC, PREAMBLE, Damage, has_trailer, read_payloads
from retape.store.records import Record, from_plain_record, unpack
from retape.store.spool import Spool

# Replay seldom needs a recorded request, only its keys, so requests leave memory first.
_REQUEST_BUDGET = 8 << 20
_RESPONSE_BUDGET = 32 << 20


def open_cassette(location: str, access: Access = NO_KEYS) -> Cassette:
    try:
        with open(location, "rb") as file:
            return read_cassette(file, location)
    except FileNotFoundError:
        raise CassetteError(
            f"{location} does not exist. Record it first: retape record {location} -- COMMAND"
        ) from None
    except OSError as error:
        raise CassetteError(
            f"cannot read {location}: {error.strerror}. Give the path of a cassette."
        ) from None


def open_for_replay(location: str, access: Access = NO_KEYS) -> Cassette:
    """As `open_cassette`, for a cassette that is about to answer requests."""
    return open_cassette(location, access)


def read_cassette(file: IO[bytes], name: str) -> Cassette:
    _check_preamble(file.read(64), name)
    try:
        finished = has_trailer(file)
        contents = _Contents()
        for payload, chain in read_payloads(file):
            try:
                contents.add(unpack(payload), chain)
            except MALFORMED:
                raise Damage("a record is malformed") from None
        return contents.cassette(name, finished)
    except Damage as damage:
        raise CassetteError(
            f"{name} is damaged: {damage}. Restore it from a good copy, or record the run again."
        ) from None


def _check_preamble(start: bytes, name: str) -> None:
    if not start:
        problem = "is empty. Record the run again."
    elif start.startswith(b"version https://git-lfs"):
        problem = "is a Git LFS pointer, not the cassette itself. Fetch it with: git lfs pull"
    elif PREAMBLE.startswith(start) and start != PREAMBLE:
        problem = "is damaged: it is cut short. Restore it from a good copy, or record the run again."
    elif not start.startswith(MAGIC) and b"RETAPE" in start[:12]:
        problem = (
            "is damaged: its line endings or encoding were changed, as git or an editor does to text. "
            "Add '*.tape binary' to .gitattributes and restore the original file."
        )
    elif not start.startswith(MAGIC):
        problem = "is not a Retape cassette. For a HAR, vcrpy, mitmproxy or OTLP file, use: retape import"
    elif (version := int.from_bytes(start[len(MAGIC) : len(MAGIC) + 2])) > FORMAT:
        problem = f"has cassette format {version}, newer than this Retape reads ({FORMAT}). Upgrade Retape."
    elif not start.startswith(PREAMBLE):
        problem = "is damaged: its preamble is unknown. Restore it from a good copy, or upgrade Retape."
    else:
        return
    raise CassetteError(f"{name} {problem}")


class _Contents:
    """Puts records together. A record of an unknown type is skipped, like an unknown field."""

    def __init__(self) -> None:
        self._header: Header | None = None
        self._seal: Seal | None = None
        self._marks: list[Mark] = []
        self._entries: dict[int, Entry] = {}
        self._parts: dict[int, Parts] = {}
        self._origins: dict[tuple[Any, ...], Origin] = {}
        self._requests = Spool(_REQUEST_BUDGET)
        self._responses = Spool(_RESPONSE_BUDGET)
        self._chain = b""

    def add(self, record: Record, chain: bytes) -> None:
        type_ = record["type"]
        if (self._header is None) != (type_ == "header"):
            raise Damage("its header is out of place")
        if self._seal is None:
            self._chain = chain
        elif type_ in ("event", "part", "end", "seal"):
            raise Damage("events follow its seal")
        match type_:
            case "event":
                self._add_event(record)
            case "part":
                self._parts.setdefault(record["seq"], Parts()).add(record, self._responses)
            case "end":
                self._entries[record["seq"]].close(record)
            case "header":
                self._header = from_plain_record(Header, record)
            case "seal":
                self._seal = from_plain_record(Seal, record)
            case "mark":
                self._marks.append(from_plain_record(Mark, record))

    def _add_event(self, record: Record) -> None:
        spelled = tuple(record["origin"])
        origin = self._origins.get(spelled) or self._origins.setdefault(spelled, Origin(*spelled))
        entry = Entry(record, origin, self._requests, self._responses)
        if self._entries.setdefault(entry.seq, entry) is not entry:
            raise Damage(f"event {entry.seq} appears twice")
        if "end" in record:
            entry.close(record)

    def cassette(self, name: str, finished: bool) -> Cassette:
        if self._header is None:
            raise Damage("it is cut short before its header ends")
        for seq, parts in self._parts.items():
            if entry := self._entries.get(seq):
                entry.parts = parts
                if entry.ending is Ending.INTERRUPTED:
                    entry.end = max(entry.end, entry.start + parts.latest)
        entries = [self._entries[seq] for seq in sorted(self._entries)]
        seal = self._seal if finished else None
        return Cassette(name, self._header, entries, seal, self._marks, f"sha256:{self._chain.hex()}")
