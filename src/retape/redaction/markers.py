"""What stands for personal data: a numbered value of the same shape, from a range that nobody uses.

A marker's number has six digits. The first is 1 if the agent sent the value before any answer
held it, and 2 if an answer came first. Replay meets only the former as real values, so they are
counted apart.
"""

from __future__ import annotations

import functools
import re

from retape.redaction.detectors import iban_remainder, kind_of, luhn_sum
from retape.redaction.policy import Detect

MASK = b"****"

_SPELLINGS = (
    r"person-{s}\d{{5}}@example\.com",
    r"(?<=\+)15550{s}\d{{5}}",
    r"555-0{s}\d-\d{{4}}",
    r"400000000{s}\d{{6}}",
    r"GB\d\dRTAP00000000{s}\d{{5}}",
    r"24{s}(?:\.\d{{1,3}}){{3}}",
    r"2001:db8:7e7a::{s}\d:\d{{4}}",
    r"00000000-0000-4000-8000-000000{s}\d{{5}}",
    r"1{s}\d\d-\d\d-\d\d",
    r"9870{s}\d{{5}}",
    r"redacted-{s}\d{{5}}",
)


@functools.cache
def marker_pattern(series: str = "[12]") -> re.Pattern[str]:
    return re.compile(rf"(?<!\d)(?:{'|'.join(_SPELLINGS).format(s=series)})(?!\d)")


def is_marker(value: str) -> bool:
    return marker_pattern().fullmatch(value.removesuffix("T00:00:00Z"), value.startswith("+")) is not None


def identity(value: str) -> str:
    """Equal for two spellings of one address or number."""
    kind = kind_of(value)
    if kind in (Detect.PHONE, Detect.CARD, Detect.IBAN):
        return re.sub(r"[ .()/-]", "", value)
    return value.lower() if kind else value


def marker(value: str, *, own: bool, count: int) -> str:
    count %= 100_000
    series = 1 if own else 2
    number = f"{series}{count:05}"
    match kind_of(value):
        case Detect.EMAIL:
            return f"person-{number}@example.com"
        case Detect.PHONE:
            return f"+15550{number}" if value.startswith("+") else f"555-0{number[:2]}-{number[2:]}"
        case Detect.CARD:
            return f"400000000{number}{-luhn_sum(f'400000000{number}0') % 10}"
        case Detect.IBAN:
            return f"GB{98 - iban_remainder(f'GB00RTAP00000000{number}'):02}RTAP00000000{number}"
        case Detect.IP if ":" in value:
            return f"2001:db8:7e7a::{number[:2]}:{number[2:]}"
        case Detect.IP:
            return f"24{series}.{count >> 16}.{count >> 8 & 255}.{count & 255}"
    if re.fullmatch(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", value):
        return f"00000000-0000-4000-8000-000000{number}"
    if dated := re.fullmatch(r"\d{4}-\d\d-\d\d(T[\d:.+Z-]+)?", value):
        from datetime import date, timedelta

        return f"{date(1000 + 100 * series, 1, 1) + timedelta(count % 36_000)}{'T00:00:00Z' if dated[1] else ''}"
    return f"9870{number}" if re.fullmatch(r"-?\d+(\.\d+)?([eE][+-]?\d+)?", value) else f"redacted-{number}"
