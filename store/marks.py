"""Appending a mark. The events, the seal and the signature stay as they are."""

from __future__ import annotations

import getpass
import json
import os
import platform
import time
from typing import IO, Any

from retape.errors import InputError
from retape.store import signing
from retape.store.access import NO_KEYS, Access
from retape.store.envelope import read_envelope, read_mark
from retape.store.files import is_remote, locked, opened
from retape.store.framing import MARK, write_all
from retape.store.metadata import CUSTODY_MARKS, Mark, standing_hold
from retape.store.records import Record, is_json, pack


def add_mark(
    location: str,
    name: str,
    reason: str = "",
    data: dict[str, Any] | None = None,
    access: Access = NO_KEYS,
    *,
    by: str | None = None,
) -> Mark:
    """Append a mark. An encrypted cassette encrypts `data`, and `reason` too unless it is a custody mark."""
    signer = signing.Signer(access.sign_key) if access.sign_key else None
    with opened(location) if is_remote(location) else locked(location, "r+b") as file:
        envelope = read_envelope(file, location)
        fields: Record = {"name": name, "who": by or _user(), "when": time.time(), "reason": reason}
        try:
            mark = pack(_stored(fields, data or {}, envelope.cover.recipients))
            signature = signer.fields(signing.MARK, signing.mark_digest(envelope.front, mark)) if signer else {}
            payload = pack({"mark": mark} | signature)
        except ValueError as error:
            raise InputError(f"cannot mark {location}: {error}. Shorten what the mark holds.") from None
        frame = envelope.front.frame(MARK, payload)
        if is_remote(location):
            from retape.store.s3 import put_mark

            put_mark(location, envelope.front, name, frame)
        else:
            _append(file, envelope.end, frame)
    return Mark(**fields, data=data or {}, signer=read_mark(envelope.front, payload)[0].signer)


def is_held(location: str) -> bool:
    """Whether the cassette is held, or ends in a truncated mark that may have been a hold."""
    with opened(location) as file:
        envelope = read_envelope(file, location)
    return envelope.torn_mark or standing_hold(envelope.marks) is not None


def _stored(fields: Record, data: dict[str, Any], recipients: list[str]) -> Record:
    private = {"reason": fields["reason"]} if recipients and fields["name"] not in CUSTODY_MARKS else {}
    if not (private or data):
        return fields
    content = json.dumps(private | {"data": data}).encode()
    if not is_json(json.loads(content)["data"]):
        raise ValueError("its data is nested too deeply")
    if recipients:
        from retape.store.encryption import encrypt

        content = encrypt(content, recipients)
    return fields | dict.fromkeys(private, "") | {"content": content}


def _append(file: IO[bytes], end: int, frame: bytes) -> None:
    """Append the whole frame or nothing. A truncated frame after `end` is dropped."""
    file.truncate(file.seek(end))
    try:
        write_all(file, frame)
        os.fsync(file.fileno())
    except BaseException:
        file.truncate(end)
        raise


def _user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "unknown"
    return f"{user}@{platform.node()}"
