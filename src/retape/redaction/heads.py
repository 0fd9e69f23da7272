"""Redacting headers, and keeping those that describe a body true to it."""

from __future__ import annotations

import re

from retape.jsontext.edits import edited
from retape.jsontext.tokens import is_document
from retape.redaction.contents import ContentRedactor
from retape.redaction.finder import Finder
from retape.store.events import Headers

_COOKIE = re.compile(rb'(^|;\s*)([^=;]*)=("?)([^;"]+)')
_DIGEST = re.compile(
    r"(?i)content-md5|(?:content-|repr-)?digest|x-amz-(?:crc32|content-sha256|checksum-.*)|x-goog-hash|x-ms-content-crc64"
)


def wire_bytes(text: str) -> bytes:
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def credential_header(finder: Finder, name: str, value: str) -> str | None:
    """The value without its credentials. None if the header is not one that carries them."""
    defaults, vault = finder.defaults, finder.vault
    if defaults is None:
        return None
    if (lower := name.lower()) in ("cookie", "set-cookie"):

        def without_value(cookie: re.Match[bytes]) -> bytes:
            label = defaults.cookie(cookie[2].decode("latin-1"), cookie[4])
            if label is None:
                return edited(cookie[0], finder.text(cookie[0]))
            hunted = label.hunted and (vault.own or not vault.is_exposed(cookie[4]))
            return cookie[0][: -len(cookie[4])] + finder.secret(cookie[4], label._replace(hunted=hunted))

        return _COOKIE.sub(without_value, wire_bytes(value), count=lower != "cookie").decode("latin-1")
    label = defaults.header(name, data := wire_bytes(value))
    return label and finder.credential(data, label).decode("latin-1")


def redacted_headers(contents: ContentRedactor, headers: Headers) -> Headers:
    finder = contents.finder
    credentials = [credential_header(finder, name, value) for name, value in headers]
    others = "\n".join([pair[1] for pair, new in zip(headers, credentials, strict=True) if new is None])
    if not finder.rules and not finder.suspects(wire_bytes(others)):
        return [(name, value if new is None else new) for (name, value), new in zip(headers, credentials, strict=True)]
    redacted = []
    for (name, value), new in zip(headers, credentials, strict=True):
        rules = [rule for rule in finder.rules if rule.header == name.lower()]
        data = wire_bytes(value if new is None else new)
        if rules or not is_document(data):
            changed = edited(data, finder.text(data, rules) if name.lower() != "host" else ())
        else:
            changed = contents.redacted(data)
        if any(rule.removes_place for rule in rules):
            continue
        new = changed.decode("latin-1") if changed != data else new
        redacted.append((name, value if new is None else new))
    return redacted


def for_changed_body(headers: Headers, size: int) -> Headers:
    """A client that checks a digest would refuse the body, and a digest helps to guess what was there."""
    return [
        (name, str(size) if name.lower() == "content-length" else value)
        for name, value in headers
        if not _DIGEST.fullmatch(name)
    ]
