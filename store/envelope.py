"""What can be read and checked with no key: the cover, the checksum, the signature and the marks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from retape.errors import CassetteError
from retape.store import signing
from retape.store.framing import FINISH, FORMATS, MAGIC, MARK, PREAMBLE_SIZE, Damage, Front, UnsoundError, digest_of
from retape.store.metadata import Cover, Mark
from retape.store.records import MALFORMED, Record, from_plain_record, typed, unpack


class Envelope(NamedTuple):
    front: Front
    cover: Cover
    stream_end: int
    checksum: bytes | None
    """SHA-256 of everything up to `stream_end`. None if no writer finished the file."""
    signer: str | None
    marks: list[Mark]
    """Without the data and private reasons that `mark_contents` holds."""
    mark_contents: list[bytes]
    """For each mark: JSON, an age file that holds JSON, or nothing."""
    end: int
    """Where the next mark goes."""
    torn_mark: bool


def read_envelope(file: IO[bytes], name: str) -> Envelope:
    front, cover = read_cover(file, name)
    with explaining_damage(name):
        stream_end = front.find_tail(file)
        tail = front.read_tail(file, stream_end)
        checksum = signer = None
        marks, mark_contents = [], []
        for index, (type_, payload) in enumerate(tail.frames):
            if type_ == FINISH:
                finish, checksum = unpack(payload), digest_of(file, stream_end)
                if index or finish["sha256"] != checksum:
                    raise Damage("its checksum does not match its content")
                signer = signing.verified_signer(finish, signing.CASSETTE, checksum)
            elif type_ == MARK:
                mark, content = read_mark(front, payload)
                marks.append(mark)
                mark_contents.append(content)
        torn_mark = tail.torn not in (None, FINISH)
        return Envelope(front, cover, stream_end, checksum, signer, marks, mark_contents, tail.end, torn_mark)


def read_cover(file: IO[bytes], name: str) -> tuple[Front, Cover]:
    file.seek(0)
    _check_preamble(file.read(64), name)
    with explaining_damage(name):
        front = Front.read(file)
        return front, from_plain_record(Cover, unpack(front.cover))


def read_mark(front: Front, payload: bytes) -> tuple[Mark, bytes]:
    frame = unpack(payload)
    signer = signing.verified_signer(frame, signing.MARK, signing.mark_digest(front, frame["mark"]))
    fields: Record = unpack(frame["mark"])
    return from_plain_record(Mark, fields | {"data": {}, "signer": signer}), typed(fields.get("content", b""), bytes)


def check_trust(envelope: Envelope, name: str, trusted: frozenset[str]) -> None:
    if not trusted or envelope.signer in trusted:
        return
    if envelope.checksum is None:
        problem = "it has no seal and so no signature: it was cut short, or its recorder was killed"
    elif envelope.signer is None:
        problem = "it is not signed"
    else:
        problem = f"it is signed by {envelope.signer}, which is not a trusted key"
    raise UnsoundError(f"{name} is untrusted: {problem}. Get the signed original, or record again with --sign-key.")


@contextlib.contextmanager
def explaining_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (Damage, *MALFORMED) as error:
        cause = error if isinstance(error, Damage) else "a record is malformed"
        raise UnsoundError(
            f"{name} is damaged: {cause}. Restore it from a good copy, or record the run again."
        ) from None
    except MemoryError:
        raise CassetteError(f"there is not enough memory to open {name}. Raise the limit, if you trust it.") from None


def _check_preamble(start: bytes, name: str) -> None:
    number = int.from_bytes(start[len(MAGIC) : PREAMBLE_SIZE])
    if len(start) >= PREAMBLE_SIZE and start.startswith(MAGIC) and number in FORMATS:
        return
    text = start.replace(b"\0", b"")
    if not start:
        problem = "is empty. Record the run again."
    elif b"version https://git-lfs" in text:
        problem = "is a Git LFS pointer, not the cassette itself. Fetch it with: git lfs pull"
    elif len(start) < PREAMBLE_SIZE and MAGIC.startswith(start[: len(MAGIC)]):
        problem = "is damaged: it is cut short. Restore it from a good copy, or record the run again."
    elif not start.startswith(MAGIC) and b"RETAPE" in text[:12] and not text.startswith(b"RETAPE_"):
        problem = (
            "is damaged: its line endings or encoding were changed, as git or an editor does to text. "
            "Add '*.tape binary' to .gitattributes and restore the original file."
        )
    elif not start.startswith(MAGIC):
        problem = "is not a Retape cassette. For a HAR, vcrpy, mitmproxy or OTLP file, use: retape import"
    elif number > max(FORMATS):
        problem = f"has cassette format {number}, newer than this Retape reads ({max(FORMATS)}). Upgrade Retape."
    else:
        problem = "is damaged: its format number is unknown. Restore it from a good copy."
    raise UnsoundError(f"{name} {problem}")
