"""A mail as what its reader sees: headers and decoded parts, without the date, id, boundaries or encodings."""

from __future__ import annotations

import hashlib
from email import message_from_bytes, policy
from email.errors import MessageError
from email.message import Message
from email.utils import collapse_rfc2231_value
from typing import Any

from retape.proxy.protocols.calls import UNREADABLE, Items

_NOT_COMPARED = frozenset(
    ("date", "message-id", "mime-version", "content-transfer-encoding", "content-type", "dkim-signature")
)
"""The type is compared apart. A signature covers the date and the id."""

_DEPTH_LIMIT = 30
_KEPT_BYTES = 4 << 10


def read_mail(data: bytes) -> Items:
    try:
        return _part(message_from_bytes(data, policy=policy.default), 0)
    except (*UNREADABLE, MessageError, RecursionError):
        return {"unparsed": data.decode("latin-1")}


def _part(part: Message, depth: int) -> Items:
    if depth > _DEPTH_LIMIT:
        raise ValueError("too deep")
    headers: dict[str, list[str]] = {}
    for name, value in part.items():
        if name.lower() not in _NOT_COMPARED:
            headers.setdefault(_text(name.lower()), []).append(_text(str(value)))
    found: Items = {"headers": {name: each[0] if len(each) == 1 else each for name, each in headers.items()}}
    found["type"] = _text(part.get_content_type())
    parameters = (part.get_params() or [])[1:]
    if rest := {
        _text(name): _text(collapse_rfc2231_value(value))
        for name, value in parameters
        if name not in ("boundary", "charset")
    }:
        found["parameters"] = rest
    payload: Any = part.get_payload()
    if part.is_multipart():
        return found | {"parts": [_part(each, depth + 1) for each in payload]}
    content = part.get_payload(decode=True)
    return found | _content(content if isinstance(content, bytes) else b"", part)


def _content(content: bytes, part: Message) -> Items:
    try:
        text = content.decode(part.get_content_charset() or "utf-8")
        text.encode()
    except (UnicodeError, LookupError):
        if len(content) > _KEPT_BYTES:
            return {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        return {"bytes": content.decode("latin-1")}
    return {"text": text.replace("\r\n", "\n") if part.get_content_maintype() == "text" else text}


def _text(parsed: str) -> str:
    """The parser keeps bytes outside ASCII as surrogates."""
    return parsed.encode(errors="surrogateescape").decode(errors="backslashreplace")
