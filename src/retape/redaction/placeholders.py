"""What stands for a secret. It has the secret's prefix and length, and needs no escaping anywhere.

    sk-proj-RetapeSecretC00018xxxxxxxx    prefix, stem, series, number, the prefix's length, filler
    RtpA0002xx                            the same, where there is less room

What an answer issued, and what a variable holds, is handed to the agent, which may parse it. So there
hexadecimal stays hexadecimal and a UUID a UUID, and in an answer digits stay digits.

Format 1 has one form: a known prefix, RetapeSecret, and four characters of which the first is 0, 1 or V.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from retape.jsontext.edits import Edit, edited
from retape.redaction.names import is_secret_variable
from retape.redaction.values import JWT, UUID, public_prefix


class Series(StrEnum):
    ISSUED = "A"
    """It came in an answer. It is compared as it stands, so one such secret never passes for another."""
    CERTAIN = "C"
    """A credential of the agent's own. Its value does not count."""
    VARIABLE = "E"
    """The value of a secret variable, which does not count either."""
    GUESSED = "G"
    """What seems a secret of the agent's own. The number is a fingerprint, by which a change is noticed."""
    FORMAT_1 = "1"


class Placeholder(NamedTuple):
    start: int
    end: int
    series: Series
    signs_jwt: bool = False


STEM = b"RetapeSecret"
FILLER = b"x"
NUMBERS = 36**4
_SHORT, _HEX = b"Rtp", b"7e7a9e5e"
OWN_STEMS = (STEM, b"RtpC", b"RtpE", b"RtpG", _HEX)
"""One of these is in each placeholder for a secret of the agent's own."""
STEMS = (*OWN_STEMS, b"RtpA")

# The JWT is {"alg":"none"} with an expiry in 2100.
_FORMAT_1_JWT = b"eyJhbGciOiJub25lIn0.eyJleHAiOjQxMDI0NDQ4MDB9."
_FORMAT_1_PREFIXES = (_FORMAT_1_JWT, *b"sk-ant-oat sk-ant- sk-proj- sk- sk_live_ sk_test_ xoxb- xoxp- xapp-".split())

_DIGITS = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_AFTER_JWT = 35
"""In place of a prefix's length."""
_FORMS = {
    STEM: STEM + rb"(?:([ACEG])[0-9A-Z]{4}([0-9A-Z])|[0-9A-Z]{4})x*",
    _SHORT: _SHORT + rb"([ACEG])[0-9A-Z]{4}([1-9A-Z]?)x*+(?![0-9A-Za-z])",
    _HEX: _HEX + rb"(?:-(?=.000-4000-8000-))?([ae])(?:000-4000-8000-[0-9a-f]{12}|[0-9a-f]{7}0*)()",
}
_PREFIX = re.compile(rb"(?:[A-Za-z0-9][\w.-]*)?")
_VARIABLE = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_STEERS_PROGRAMS = re.compile(
    r"^(LD|DYLD|PYTHON|NODE|GIT|RETAPE|PERL|RUBY|JAVA|BASH|ZSH|NPM|PIP|UV)|^(IFS|PS4)$"
    r"|(PATH|OPTIONS|OPTS|ENV|HOME|PROXY|COMMAND|SHELL|DIR|FILE|CONFIG|CONF|RC|EDITOR|PAGER|BUNDLE|ASKPASS)$"
)


def placeholder(series: Series, number: int, secret: bytes, *, chosen: bool = False, signs_jwt: bool = False) -> bytes:
    """`chosen`: a person may have made the secret up, so no part of it is a public prefix."""
    size, letter = len(secret), series.lower().encode()
    if series in (Series.ISSUED, Series.VARIABLE) and not signs_jwt:
        if series is Series.ISSUED and secret.isdigit():
            return b"970%0*d" % (size - 3, number % 10 ** min(size - 3, 5))
        if series is Series.ISSUED and size < 8:
            return b"Rq" + _base36(number, size - 2)
        if UUID.fullmatch(secret):
            return b"%b-%b000-4000-8000-%012x" % (_HEX, letter, number % NUMBERS)
        if re.fullmatch(rb"[0-9a-fA-F]{16,}", secret):
            return (b"%b%b%07x" % (_HEX, letter, number % NUMBERS)).ljust(size, b"0")
    prefix = b"" if chosen or signs_jwt else public_prefix(secret)
    name, length = series.encode() + _base36(number, 4), _base36(_AFTER_JWT if signs_jwt else len(prefix), 1)
    long = prefix + STEM + name + length
    return (long if len(long) <= size else prefix + _SHORT + name + length.strip(b"0")).ljust(size, FILLER)


def format_1_placeholder(series: str, number: int, secret: bytes) -> bytes:
    is_jwt = secret.startswith(b"eyJ") and secret.count(b".") == 2
    prefix = _FORMAT_1_JWT if is_jwt else next((each for each in _FORMAT_1_PREFIXES if secret.startswith(each)), b"")
    return prefix + STEM + series.encode() + _base36(number, 3)


def _base36(number: int, width: int) -> bytes:
    return "".join(_DIGITS[number // 36**power % 36] for power in reversed(range(width))).encode()


def for_variable(name: str, secret: bytes = b"", format_: int = 2) -> str:
    """Its number depends on the name alone, not on which other variables a machine has."""
    number = zlib.crc32(name.encode(errors="replace"))
    if format_ == 1:
        return format_1_placeholder("V", number, secret).decode()
    if jwt := JWT.fullmatch(secret):
        return (secret[: jwt.start(2)] + placeholder(Series.VARIABLE, number, jwt[2], signs_jwt=True)).decode()
    bare, padding = unpadded(secret or FILLER * 32)
    return (placeholder(Series.VARIABLE, number, bare, chosen="PASS" in name.upper()) + padding).decode()


def unpadded(secret: bytes) -> tuple[bytes, bytes]:
    """Split off the padding of base64, which is no secret, and without which it would decode to another length."""
    bare = secret.removesuffix(b"=").removesuffix(b"=") if len(secret) >= 16 else secret
    return bare, secret[len(bare) :]


def placeholders(data: bytes) -> Iterator[Placeholder]:
    """All but the smallest of those that an answer issued, which cannot be told from other text."""
    matches = [found for stem, form in _FORMS.items() if stem in data for found in re.finditer(form, data)]
    place = 0
    for found in sorted(matches, key=lambda found: found.start()):
        start = found.start()
        if start < place:
            continue
        if found[1] is None:
            prefix = next((each for each in _FORMAT_1_PREFIXES if data.endswith(each, place, start)), b"")
            yield Placeholder(start - len(prefix), found.end(), Series.FORMAT_1)
        else:
            length = int(found[2] or b"0", 36)
            if length != _AFTER_JWT and start - length >= place and _PREFIX.fullmatch(data, start - length, start):
                start -= length
            yield Placeholder(start, found.end(), Series(found[1].upper().decode()), length == _AFTER_JWT)
        place = found.end()


def own_placeholders(data: bytes) -> list[tuple[bytes, Series]]:
    """Those of format 2 that stand for secrets of the agent's own, in order."""
    others = (Series.ISSUED, Series.FORMAT_1)
    return [(data[start:end], series) for start, end, series, _ in placeholders(data) if series not in others]


def holds_placeholder(data: bytes) -> bool:
    return next(placeholders(data), None) is not None


def holds_issued(text: str) -> bool:
    return any(each.series is Series.ISSUED for each in placeholders(text.encode(errors="replace")))


def is_placeholder(value: bytes) -> bool:
    first = next(placeholders(value), None)
    return first is not None and _extent(value, first, 0) == (0, len(value))


def may_be_placeholder(value: bytes) -> bool:
    """Whether this is one of the smallest, or the start of one. A real secret may look so by chance."""
    rest = value[max(value.rfind(b"-R"), value.rfind(b"_R"), value.rfind(b".R")) + 1 :]
    small = rb"Rq[0-9A-Z]{2,5}|9700*\d{1,5}|(?:RetapeSecret|Rtp)A[0-9A-Z]{0,4}|7e7a9e5e[\da-f-]*"
    return STEM.startswith(rest) or _HEX.startswith(value) or re.fullmatch(small, rest) is not None


def without_credentials(data: bytes) -> bytes:
    """`data` with the placeholders for the agent's own secrets made alike, since it may hold other values."""
    edits: list[Edit] = []
    place = 0
    for found in placeholders(data):
        if found.series is not Series.ISSUED:
            edits.append(Edit(*_extent(data, found, place), STEM + b"0000"))
        place = edits[-1].end if edits else 0
    return edited(data, edits)


def _extent(data: bytes, found: Placeholder, earliest: int) -> tuple[int, int]:
    """With what was kept of the secret around it: a JWT's claims, or padding."""
    start, end = max(found.start, earliest), found.end
    if found.signs_jwt:
        head = data.rfind(b"eyJ", earliest, max(data.rfind(b".", earliest, max(start - 1, 0)), 0))
        return head if head >= 0 and JWT.fullmatch(data, head, end) else start, end
    while found.series is not Series.FORMAT_1 and end < found.end + 2 and data[end : end + 1] == b"=":
        end += 1
    return start, end


def is_safe_variable(name: object, value: object) -> bool:
    """A cassette may hand the agent placeholders for its keys. It may not steer what the agent runs."""
    return (
        isinstance(name, str)
        and isinstance(value, str)
        and _VARIABLE.fullmatch(name) is not None
        and is_placeholder(value.encode(errors="replace"))
        and (is_secret_variable(name) or not _STEERS_PROGRAMS.search(name.upper()))
    )
