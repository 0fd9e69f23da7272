"""Finding what to take out of running text, however it is escaped."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

from retape.jsontext.edits import Edit
from retape.jsontext.escapes import Bare, json_escaped, to_bytes, to_text
from retape.redaction import names
from retape.redaction.placeholders import STEM, placeholder_spans
from retape.redaction.policy import RedactRule
from retape.redaction.shapes import SHAPES, Shape, secret_at
from retape.redaction.sieve import Beginnings, Sieve, last_word, splits_word
from retape.redaction.vault import Vault, base64_cores
from retape.redaction.wrappings import GZIP, GZIP_IN_BASE64, base64_runs, rewrapped_base64

_NAMED = re.compile(
    rb'[?&;]([\w.-]{3,40}+)=([^\s&;"\'<>#\\)\]]++)|<(\w{3,40}+)>([^\s<]++)(?=</)|"([\w.-]{3,40}+)" ?: ?"([^\s"\\]++)"'
)
_SCHEME = re.compile(rb"(?i)(bearer|basic|token|bot|key|api-?key|digest|negotiate|ntlm|oauth|dpop|aws4[\w-]+) +")
_OPEN_ESCAPE = re.compile(rb"(?:%[0-9A-Fa-f]?|\\(?:u[0-9A-Fa-f]{0,3})?)\Z")
_NAME, _BASE64, _OTHER = "name", "base64", "other"


class _Claim(NamedTuple):
    start: int
    end: int
    new: Callable[[], bytes | None]
    """Called only for a claim that stands, since it uses up a number."""


@functools.cache
def _triggers(defaults: bool) -> tuple[Sieve[Shape | str], Beginnings]:
    sieve: Sieve[Shape | str] = Sieve()
    beginnings = Beginnings(start_words=True)
    # No client escapes a letter or a digit, unless to hide something.
    for byte in (byte for byte in range(128) if chr(byte).isalnum()):
        for spelled in {b"%%%02x" % byte, b"%%%02X" % byte, b"u00%02x" % byte, b"u00%02X" % byte}:
            sieve.add(spelled, _OTHER)
    sieve.add(b"%25", _OTHER)
    sieve.add(GZIP, _OTHER)
    for needle in (GZIP_IN_BASE64, *base64_cores(STEM)):
        sieve.add(needle, _BASE64)
    if not defaults:
        return sieve, beginnings
    for shape in SHAPES:
        for trigger in shape.triggers.encode().split():
            sieve.add(trigger, shape)
            beginnings.add(trigger)
    beginnings.add(GZIP_IN_BASE64)
    for needle in (b"%3A%2F%2F", b"%3a%2f%2f", b":\\/\\/"):
        sieve.add(needle, _OTHER)
    for ending in names.ENDINGS:
        for spelled in {each.encode() for each in (ending.lower(), ending[0].upper() + ending[1:], ending.upper())}:
            for after in (b'"', b"\\", b"=", b">", b"]", b"%5D"):
                sieve.add(spelled + after, _NAME)
    return sieve, beginnings


class Finder:
    def __init__(self, vault: Vault, rules: Sequence[RedactRule] = (), *, defaults: bool = True) -> None:
        """Without `defaults`, it looks only for what is in the vault already."""
        self.vault, self.rules, self.defaults = vault, rules, defaults
        self.anywhere = tuple(rule for rule in rules if not rule.is_placed)
        self.reads_all = any(rule.header is None for rule in rules)
        """A rule may apply to any body, so none can be passed over."""
        self.look_inside: Callable[[bytes], bytes] = lambda data: data
        """Redacts what base64 held."""

    def suspects(self, data: bytes) -> bool:
        """False if `data` is sure to need no change. One quick pass, with nothing parsed or decoded."""
        return self.reads_all or self._catches(data)

    def may_go_on(self, tail: bytes) -> bool:
        """Whether text that ends so may stop in the middle of something to take out."""
        if self.anywhere and not tail.endswith(b"\n") and is_text(tail):
            return True
        if tail.rfind(b"-----BEGIN") > tail.rfind(b"-----END"):
            return True
        word = last_word(tail)
        if self._catches(word) or _OPEN_ESCAPE.search(word[-6:]):
            return True
        bare = tail[: len(tail) - len(word)] + Bare(word).text
        return self.vault.beginnings.may_follow(bare) or _triggers(self.defaults)[1].may_follow(bare)

    def credential(self, value: bytes, what: str, *, hunt: bool = True) -> bytes:
        """For all of a value that its name declares to be a credential. A scheme such as Bearer stays."""
        scheme = _SCHEME.match(value)
        prefix, secret = value[: scheme.end() if scheme else 0], value[scheme.end() if scheme else 0 :]
        if scheme and scheme[1].lower() == b"basic" and secret not in self.vault.secrets:
            self._learn_basic(secret, what)
        # A signature is new in each request, and worth nothing after it.
        return prefix + self.vault.secret(secret, what, hunt=hunt and b", " not in secret) if secret else value

    def text(self, data: bytes, rules: Sequence[RedactRule] = ()) -> list[Edit]:
        """`rules` are those whose place this is."""
        rules = (*rules, *self.anywhere)
        if not rules and not self._catches(data):
            return []
        bare, textual = Bare(data), is_text(data)
        claims = [self._outward(claim, bare, data) for claim in self._claims(bare.text, rules, textual)]
        if bare.text is not data:
            claims += self._known(data, textual)[0]
            # A replayed agent escapes its placeholder as it did the secret, whose escapes went with it.
            for start, end in placeholder_spans(bare.text) if self._is_request else ():
                plain = functools.partial(bytes, bare.text[start:end])
                claims.append(_Claim(bare.outward(start), bare.outward(end), plain))
        if self.defaults and textual:
            claims += self._named(data)
        edits, place = [], 0
        for start, end, make in sorted(claims, key=lambda claim: (claim.start, -claim.end)):
            if start >= place and (new := make()) is not None:
                place = end
                if new != data[start:end]:
                    edits.append(Edit(start, end, new))
        return edits

    def _catches(self, data: bytes) -> bool:
        return _triggers(self.defaults)[0].catches(data) or self.vault.sieve.catches(data)

    def _claims(self, data: bytes, rules: Sequence[RedactRule], textual: bool) -> Iterator[_Claim]:
        if rules and textual:
            yield from self._chosen(data, rules)
        known, in_base64 = self._known(data, textual)
        yield from known
        known_starts = {claim.start for claim in known}
        covered = 0
        for start, meaning in sorted(_triggers(self.defaults)[0].hits(data), key=lambda hit: hit[0]):
            if meaning is _BASE64:
                in_base64.append(start)
            elif isinstance(meaning, Shape) and start >= covered and (span := secret_at(meaning, data, start)):
                covered = span[1]
                if span[0] not in known_starts:
                    yield _Claim(*span, functools.partial(self.vault.secret, data[span[0] : span[1]], meaning.name))
        for start, end in base64_runs(data, in_base64):
            rewrap = functools.partial(rewrapped_base64, data[start:end], self.look_inside, plainly=self._is_request)
            yield _Claim(start, end, rewrap)

    @property
    def _is_request(self) -> bool:
        return self.defaults and self.vault.own

    def _known(self, data: bytes, textual: bool) -> tuple[list[_Claim], list[int]]:
        """The vault's values, and the places where base64 may hold one."""
        claims, in_base64 = [], []
        for place, spelling in self.vault.sieve.hits(data):
            if spelling is None:
                in_base64.append(place)
                continue
            start = place - spelling.offset
            end = start + len(spelling.text)
            if start < 0 or not data.startswith(spelling.text, start) or (not textual and end - start < 8):
                continue
            if not (spelling.bounded and (splits_word(data, start) or splits_word(data, end))):
                claims.append(_Claim(start, end, functools.partial(self.vault.used, spelling.new)))
        return claims, in_base64

    def _chosen(self, data: bytes, rules: Sequence[RedactRule]) -> Iterator[_Claim]:
        from retape.redaction.detectors import chosen_spans

        text = to_text(data)
        for rule in rules:
            character = byte = 0
            for start, end in sorted(chosen_spans(rule, text)):
                character, byte = start, byte + len(to_bytes(text[character:start]))
                value = to_bytes(text[start:end])
                yield _Claim(byte, byte + len(value), functools.partial(self.vault.personal, value, rule))

    def _named(self, data: bytes) -> Iterator[_Claim]:
        """Credential-named fields of a URL, XML or JSON that the text quotes."""
        for found in _NAMED.finditer(data):
            group = found.lastindex or 0
            name, in_url = found[group - 1].decode(), group == 2
            value = unquote_to_bytes(found[group]) if in_url else found[group]
            rule = next((rule for rule in self.rules if in_url and rule.query == name and rule.takes_all), None)
            if rule is not None:
                yield _Claim(*found.span(group), _quoted(functools.partial(self.vault.personal, value, rule)))
            elif names.is_credential(name, value, in_url=in_url) and names.looks_issued(value):
                yield _Claim(*found.span(group), functools.partial(self.vault.secret, value, f"field {name}"))

    def _outward(self, claim: _Claim, bare: Bare, raw: bytes) -> _Claim:
        if bare.text is raw:
            return claim
        start, end = bare.outward(claim.start), bare.outward(claim.end)
        old = bare.text[claim.start : claim.end]

        def new() -> bytes | None:
            made = claim.new()
            if made is None or made == old:
                return made and raw[start:end]
            if raw.count(b"%", start, end) > old.count(b"%"):
                return quote_from_bytes(made, safe="").encode()
            return json_escaped(made) if b"\\" in raw[start:end] else made

        return _Claim(start, end, new)

    def _learn_basic(self, encoded: bytes, what: str) -> None:
        import binascii

        try:
            user, colon, password = binascii.a2b_base64(encoded, strict_mode=True).partition(b":")
        except binascii.Error:
            return
        if colon and STEM not in encoded and (password or user):
            # Some services take the key as the user, with a token password or none.
            self.vault.secret(user if len(password) < 2 else password, what)


def is_text(data: bytes) -> bool:
    """A character may be cut at either end."""
    sample = data[:4096]
    return b"\0" not in sample and (
        sample.isascii() or sample.decode(errors="replace")[3:-1].count("\ufffd") <= len(sample) // 10
    )


def _quoted(make: Callable[[], bytes]) -> Callable[[], bytes]:
    return lambda: quote_from_bytes(make(), safe="").encode()
