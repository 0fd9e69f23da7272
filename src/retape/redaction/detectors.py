"""What `detect = "…"` finds. Each pattern is bounded, so time is linear in the text."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator

from retape.redaction.policy import Detect, RedactRule


def luhn_sum(digits: str) -> int:
    return sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits)))


def iban_remainder(iban: str) -> int:
    return int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _is_card(text: str) -> bool:
    return 13 <= len(_digits(text)) <= 19 and luhn_sum(_digits(text)) % 10 == 0


def _is_iban(text: str) -> bool:
    return 15 <= len(compact := text.replace(" ", "")) <= 34 and iban_remainder(compact) == 1


def _is_phone(text: str) -> bool:
    return 9 <= len(_digits(text)) <= 15 and not re.match(r"\d\d[./-]\d\d[./-]\d{4}", text)


def _is_ip(text: str) -> bool:
    import ipaddress

    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    # `a::b` is more often C++ than IPv6, and 120.0.0.0 is a browser's version.
    return not (address.is_loopback or text.endswith(".0.0")) and len(re.findall(r"\d", text)) >= 3


_AROUND = 150
_START, _END = r"(?<![\w+])(?<!\d[.,:-])", r"(?![^\W_]|[.,:-]\d)"
_DETECTORS: dict[Detect, tuple[str, Callable[[str], bool]]] = {
    Detect.EMAIL: (r"(?<![\w.+%-])\w[\w.+%'-]{0,63}+@(?:[^\W_][\w-]{0,62}+\.){1,8}[^\W\d_]{2,24}(?![^\W_])", bool),
    Detect.PHONE: (
        rf"{_START}(?:\+[1-9](?:[ .()-]{{0,2}}[0-9]){{7,14}}|(?:1[ .-])?(?:\([0-9]{{3}}\) ?|[0-9]{{3}}[ .-])"
        rf"[0-9]{{3}}[ .-][0-9]{{4}}|\(?0[1-9][0-9]{{0,3}}\)?(?:[ /-][0-9]{{2,8}}){{1,4}}){_END}",
        _is_phone,
    ),
    Detect.CARD: (
        r"(?<![\w+])(?<!\d[.-])[2-6][0-9]{3}(?:[0-9]{9,15}|([ -])[0-9]{6}\1[0-9]{4,5}"
        r"|([ -])[0-9]{4}\2[0-9]{4}\2[0-9]{1,4})(?![^\W_]|[.-]\d)",
        _is_card,
    ),
    Detect.IBAN: (r"\b[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b", _is_iban),
    Detect.IP: (
        r"(?<![\w.])[0-9]{1,3}(?:\.[0-9]{1,3}){3}(?!\w|\.\d)"
        r"|(?<![\w:])[0-9A-Fa-f]{1,4}(?::[0-9A-Fa-f]{0,4}){1,6}:[0-9A-Fa-f]{1,4}(?![\w:]|\.\d)",
        _is_ip,
    ),
}


def detected(detect: Detect, text: str) -> Iterator[tuple[int, int]]:
    if detect is Detect.EMAIL and "@" not in text:
        return
    pattern, holds = _DETECTORS[detect]
    for found in re.finditer(pattern, text):
        value = found[0]
        # A word in capitals after an IBAN looks like one more group of it.
        while detect is Detect.IBAN and " " in value and not holds(value):
            value = value.rpartition(" ")[0]
        if holds(value):
            yield found.start(), found.start() + len(value)


def kind_of(value: str) -> Detect | None:
    """What all of `value` is, if anything."""
    return next((kind for kind in Detect if (0, len(value)) in detected(kind, value[:400])), None)


@functools.lru_cache(1)  # for the next rule
def _around_long_words(text: str) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for word in re.finditer(r"[A-Za-z0-9_-]{24,}", text):
        start = max(word.start() - _AROUND, 0)
        ranges.append((ranges.pop()[0] if ranges and start <= ranges[-1][1] else start, word.end() + _AROUND))
    return ranges


def chosen_spans(rule: RedactRule, text: str) -> Iterator[tuple[int, int]]:
    if rule.detect is not None:
        yield from detected(rule.detect, text)
    elif rule.pattern is not None:
        for start, end in _around_long_words(text) if rule.finds_long_word else [(0, len(text))]:
            spans = (found.span(min(rule.pattern.groups, 1)) for found in rule.pattern.finditer(text, start, end))
            yield from (span for span in spans if span[0] < span[1])
    elif text:
        yield 0, len(text)
