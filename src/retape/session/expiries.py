"""Moves the expiries of cookies and tokens forward, for an agent that sees the real time and not the recorded one.

Each keeps the life that it had left when it was recorded. Only answers that issue a credential are touched, since
any other date is data that the agent may send on. Every edit keeps its length.
"""

from __future__ import annotations

import base64
import re
import time
from dataclasses import replace

from retape.store.body import Body, Chunk
from retape.store.events import Response

_LARGEST = 256 << 10
_TOKEN = re.compile(rb'(?i)(?:"|<)(?:\w*_?token|jwt|secret_?access_?key|client_?secret)(?:"\s*:\s*["{]|>)')
_TOKEN_WORDS = (b"token", b"jwt", b"secret")
_FIELD = re.compile(
    rb'(?i)((?:"|<)(?:\w*expir(?:es?|y|ation)(?:_?(?:at|on|time|date))?|exp|ext_expires_on)(?:"\s*:\s*"?|>))'
    rb"(?:(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)|(\d{10})(?=\d{3}\b|\b)|(\d\.\d{6,12})E9)"
)
_JWT = re.compile(rb"(?<=\.)eyJ[\w-]{8,}(?=\.)")
_COOKIE_DATE = re.compile(r"(?i)(;\s*expires=)([^;]+)")


def has_token(response: Response) -> bool:
    data = response.body.read() if response.body.size <= _LARGEST else b""
    return max(map(data.lower().find, _TOKEN_WORDS)) >= 0 and _TOKEN.search(data) is not None


def with_expiries_shifted(response: Response, recorded: float, now: float) -> Response:
    """`recorded` is when this answer came. One that has hardly aged stays as it is."""
    shift = _Shift(recorded, now)
    headers = [
        (name, shift.cookie(value) if name.lower() == "set-cookie" else value) for name, value in response.headers
    ]
    body = response.body
    if has_token(response) and (data := shift.document(body.read())) != body.read():
        chunks, start = [], 0
        for chunk in body.chunks():
            chunks.append(Chunk(data[start : (start := start + len(chunk.data))], chunk.at))
        body = Body(chunks)
    is_same = body is response.body and headers == response.headers
    return response if is_same else replace(response, headers=headers, body=body)


class _Shift:
    def __init__(self, recorded: float, now: float) -> None:
        self._recorded, self._age = recorded, now - recorded

    def moment(self, expiry: float) -> int:
        """One that had passed stays: that is how a server deletes a cookie."""
        life = expiry - self._recorded
        return int(expiry + self._age if life > 0 and self._age > life / 100 and expiry < 4e9 else expiry)

    def cookie(self, value: str) -> str:
        value = _JWT.sub(self._claims, value.encode("latin-1", "replace")).decode("latin-1")
        return _COOKIE_DATE.sub(self._cookie_date, value)

    def document(self, data: bytes) -> bytes:
        return _FIELD.sub(self._field, _JWT.sub(self._claims, data))

    def _cookie_date(self, found: re.Match[str]) -> str:
        from email.utils import formatdate, mktime_tz, parsedate_tz  # Slow to load, and few answers need it.

        try:
            old = mktime_tz(parsed) if (parsed := parsedate_tz(found[2])) else 0
        except (ValueError, OverflowError):
            return found[0]
        return found[0] if (new := self.moment(old)) == old else found[1] + formatdate(new, usegmt=True)

    def _field(self, found: re.Match[bytes]) -> bytes:
        name, date, seconds, billions = found.groups()
        if seconds:
            new = b"%d" % self.moment(int(seconds))
        elif billions:
            new = b"%.*fE9" % (len(billions) - 2, self.moment(float(billions) * 1e9) / 1e9)
        else:
            from datetime import UTC, datetime

            try:
                old = datetime.fromisoformat(date.decode()).replace(tzinfo=UTC).timestamp()
                new = time.strftime(f"%Y-%m-%d{chr(date[10])}%H:%M:%S", time.gmtime(self.moment(old))).encode()
            except (ValueError, OverflowError, OSError):
                return found[0]
        return name + new if len(name + new) == len(found[0]) else found[0]

    def _claims(self, found: re.Match[bytes]) -> bytes:
        try:
            claims = base64.urlsafe_b64decode(found[0] + b"==")
        except ValueError:
            return found[0]
        new = _FIELD.sub(self._field, claims)
        return found[0] if new == claims else base64.urlsafe_b64encode(new).rstrip(b"=")
