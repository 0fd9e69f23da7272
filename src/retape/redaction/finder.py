"""Finding what to take out of running text, however it is escaped."""

from __future__ import annotations

import functools
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

from retape.jsontext.edits import Edit
from retape.jsontext.escapes import Bare, json_escaped, to_bytes, to_text
from retape.redaction.assignments import open_lines
from retape.redaction.defaults import Defaults, Place
from retape.redaction.placeholders import STEM, STEMS, holds_placeholder, own_placeholders, placeholders, unpadded
from retape.redaction.policy import RedactRule
from retape.redaction.shapes import IN_LINES, Shape, secret_at
from retape.redaction.sieve import Beginnings, Sieve, last_word, splits_word
from retape.redaction.values import JWT, is_password
from retape.redaction.vault import Label, Spelling, Vault, base64_cores
from retape.redaction.wrappings import GZIP, GZIP_IN_BASE64, base64_runs, rewrapped_base64, rewrapped_claims

_IN_URL = re.compile(rb"""[?&;]([\w.-]{3,40}+)=([^\s&;"'<>#\\)\]]++)""")
_CUT = re.compile(rb"\s*+\Z|\s*+(?:\.\.\.|\xe2\x80\xa6|[\[(<][^\n]{0,20}(?i:truncat|more|cut|omit))|\n\n")
_SCHEME = re.compile(rb"(?i)(bearer|basic|token|bot|key|api-?key|digest|negotiate|ntlm|oauth|dpop|aws4[\w-]+) +")
_OF_OAUTH = re.compile("refresh_token|code_verifier|client_secret|(?:client_)?assertion")
_OPEN_ESCAPE = re.compile(rb"(?:%[0-9A-Fa-f]?|\\(?:u[0-9A-Fa-f]{0,3})?)\Z")
_ENVIRON = re.compile(rb"(?:\w++=[^\0]*+\0){2}")
"""As `env -0` and /proc print it."""
_LINE, _CONTEXT, _LEAD = 1000, 256, 16
_NAME, _BASE64, _OTHER = "name", "base64", "other"


class _Claim(NamedTuple):
    start: int
    end: int
    new: Callable[[], bytes | None]
    """Called only for a claim that stands, since it uses up a number."""


type _Hits = list[tuple[int, Shape | str]]


@functools.cache
def _triggers(defaults: Defaults | None) -> tuple[Sieve[Shape | str], Beginnings]:
    sieve: Sieve[Shape | str] = Sieve()
    beginnings = Beginnings(start_words=True)
    # No client escapes a letter or a digit, unless to hide something.
    for byte in (byte for byte in range(128) if chr(byte).isalnum()):
        for spelled in {b"%%%02x" % byte, b"%%%02X" % byte, b"u00%02x" % byte, b"u00%02X" % byte}:
            sieve.add(spelled, _OTHER)
    sieve.add(b"%25", _OTHER)
    sieve.add(GZIP, _OTHER)
    for needle in (GZIP_IN_BASE64, *(core for stem in STEMS for core in base64_cores(stem))):
        sieve.add(needle, _BASE64)
    if defaults is None:
        return sieve, beginnings
    for shape in defaults.shapes:
        for trigger in shape.triggers.encode().split():
            sieve.add(trigger, shape)
            beginnings.add(trigger)
    beginnings.add(GZIP_IN_BASE64)
    for needle in (b"%3A%2F%2F", b"%3a%2f%2f", b":\\/\\/"):
        sieve.add(needle, _OTHER)
    for needle in set(defaults.triggers()):
        sieve.add(needle, _NAME)
    return sieve, beginnings


class Finder:
    def __init__(self, vault: Vault, rules: Sequence[RedactRule] = (), defaults: Defaults | None = None) -> None:
        """Without `defaults`, it looks only for what is in the vault already."""
        self.vault, self.rules, self.defaults = vault, rules, defaults
        self.anywhere = tuple(rule for rule in rules if not rule.is_placed)
        self.reads_all = any(rule.header is None for rule in rules)
        """A rule may apply to any body, so none can be passed over."""
        self.look_inside: Callable[[bytes], bytes] = lambda data: data
        """Redacts what base64 held."""
        self.authorized = False
        """The request at hand logs in by a header, so a secret in its body is more likely what it acts on."""

    def suspects(self, data: bytes) -> bool:
        """False if `data` is sure to need no change. One quick pass, with nothing parsed or decoded."""
        return self.reads_all or self._catches(data)

    def may_go_on(self, tail: bytes) -> bool:
        """Whether text that ends so may stop in the middle of something to take out."""
        if self.anywhere and not tail.endswith(b"\n") and is_text(tail):
            return True
        if tail.rfind(b"-----BEGIN") > tail.rfind(b"-----END"):
            return True
        # A name or a command gives its meaning to what follows on its line.
        triggers, beginnings = _triggers(self.defaults)
        if self._reads_lines and triggers.catches(open_lines(tail[-_LINE:])):
            return True
        word = last_word(tail)
        if not word and not self.vault.beginnings.spaced and not beginnings.spaced:
            return False
        if self._catches(word) or _OPEN_ESCAPE.search(word[-6:]):
            return True
        # A secret with spaces in it may have escapes in an earlier word.
        escaped = max(len(word), _LINE) if self.vault.beginnings.spaced else len(word)
        bare = tail[: max(len(tail) - escaped, 0)] + Bare(tail[max(len(tail) - escaped, 0) :]).text
        return self.vault.beginnings.may_follow(bare) or beginnings.may_follow(bare)

    def context(self, tail: bytes) -> bytes:
        """How much of text that is done with may bear on what follows it."""
        return open_lines(tail[-_CONTEXT:]) if self._reads_lines else last_word(tail[-_CONTEXT:])

    @property
    def _reads_lines(self) -> bool:
        return self.defaults is not None and self.vault.format > 1

    def field(self, name: str, value: bytes, place: Place) -> Label | None:
        """What a field's whole value is, if it is a secret."""
        label = self.defaults.field(name, value, place) if self.defaults else None
        if label and self.authorized and self.vault.format > 1 and not _OF_OAUTH.fullmatch(name):
            label, place = label._replace(certain=False), Place.CONTENT
        if label is None or label.certain or unpadded(value)[0] in self.vault.secrets:
            return label
        # A replayed agent has placeholders where the recorded one had secrets, and both must be judged alike.
        if holds_placeholder(value) or self._known(value, True)[0]:
            return None
        is_key = any(span == (0, len(value)) for _, span in self._shapes(value, self._hits(value)))
        return label._replace(certain=is_key and place is not Place.CONTENT)

    def credential(self, value: bytes, label: Label) -> bytes:
        """For all of a value that its name declares to be a secret. A scheme such as Bearer stays."""
        scheme = _SCHEME.match(value)
        prefix, secret = value[: scheme.end() if scheme else 0], value[scheme.end() if scheme else 0 :]
        if scheme and scheme[1].lower() == b"basic" and secret not in self.vault.secrets:
            self._learn_basic(secret, label)
        # A signature is new in each request, and worth nothing after it.
        label = label._replace(hunted=False) if b", " in secret else label
        return prefix + self.secret(secret, label) if secret else value

    def secret(self, value: bytes, label: Label) -> bytes:
        """What stands for a secret. A JWT keeps its claims, less what the rules take out of them."""
        jwt = JWT.fullmatch(value) if self.vault.format > 1 else None
        if jwt is None:
            return self.vault.secret(value, label)
        claims = rewrapped_claims(jwt[1], self.look_inside) if self.rules or self.vault.secrets else jwt[1]
        signature = jwt[2] and self.vault.secret(jwt[2], label._replace(chosen=False), signs_jwt=True)
        return b"%b%b.%b" % (value[: jwt.start(1)], claims, signature)

    def text(self, data: bytes, rules: Sequence[RedactRule] = ()) -> list[Edit]:
        """`rules` are those whose place this is."""
        rules = (*rules, *self.anywhere)
        if not rules and not self._catches(data):
            return []
        bare, textual = Bare(data), is_text(data) or (self.vault.format > 1 and bool(_ENVIRON.match(data)))
        hits = raw_hits = self._hits(bare.text)
        claims = [self._outward(claim, bare, data) for claim in self._claims(bare.text, hits, rules, textual)]
        if bare.text is not data:
            raw_hits, known = self._hits(data), self._known(data, textual)[0]
            if self.vault.format == 1:
                claims += known
            else:  # A password is given back as it was spelled, so its spelling is what is kept.
                passwords = [hit for hit in raw_hits if isinstance(hit[1], Shape) and hit[1].holds is is_password]
                claims = [*known, *self._shaped(data, passwords, known), *claims]
            # A replayed agent escapes its placeholder as it did the secret, whose escapes went with it.
            for start, end, *_ in placeholders(bare.text) if self._is_request else ():
                plain = functools.partial(bytes, bare.text[start:end])
                claims.append(_Claim(bare.outward(start), bare.outward(end), plain))
        if self.defaults and textual:
            named = [*self._chosen_in_urls(data), *self._named(data, raw_hits)]
            if self.vault.format > 1:
                if bare.text is not data:
                    named += _clear_of(named, [self._outward(c, bare, data) for c in self._named(bare.text, hits)])
                named = _clear_of(claims, named)
            claims += named
        edits, place = [], 0
        for start, end, make in sorted(claims, key=lambda claim: (claim.start, -claim.end)):
            if start >= place and (new := make()) is not None:
                place = end
                if new != data[start:end]:
                    edits.append(Edit(start, end, new))
        return edits

    def _hits(self, data: bytes) -> _Hits:
        return sorted(_triggers(self.defaults)[0].hits(data), key=lambda hit: hit[0])

    def _catches(self, data: bytes) -> bool:
        return _triggers(self.defaults)[0].catches(data) or self.vault.sieve.catches(data)

    def _claims(self, data: bytes, hits: _Hits, rules: Sequence[RedactRule], textual: bool) -> Iterator[_Claim]:
        if rules and textual:
            yield from self._chosen(data, rules)
        known, in_base64 = self._known(data, textual)
        yield from known
        yield from self._shaped(data, hits, known)
        for start, end in base64_runs(data, [*in_base64, *(start for start, meaning in hits if meaning is _BASE64)]):
            rewrap = functools.partial(rewrapped_base64, data[start:end], self.look_inside, plainly=self._is_request)
            yield _Claim(start, end, rewrap)

    def _shapes(self, data: bytes, hits: _Hits) -> Iterator[tuple[Shape, tuple[int, int]]]:
        covered = range(0)
        for start, shape in hits:
            if isinstance(shape, Shape) and start not in covered and (span := secret_at(shape, data, start)):
                covered = range(span[0] if self.vault.format > 1 else 0, span[1])
                if self.vault.format > 1 and shape.name in IN_LINES:
                    lines = re.compile(rb"[\w+/]{8,}+=*|[\w+/]+=*$").finditer(data, *span)
                    yield from ((shape, line.span()) for line in lines)
                else:
                    yield shape, span

    def _shaped(self, data: bytes, hits: _Hits, known: list[_Claim]) -> Iterator[_Claim]:
        known_starts = {claim.start for claim in known}
        for shape, (start, end) in self._shapes(data, hits):
            if start not in known_starts:
                label = Label(shape.name, certain=False, chosen=shape.holds is is_password, in_text=True)
                yield from self._in_text(data, start, end, data[start:end], label)

    def _in_text(self, data: bytes, start: int, end: int, value: bytes, label: Label) -> Iterator[_Claim]:
        vault = self.vault

        def new() -> bytes:
            generation, made = len(vault.secrets), self.secret(value, label)
            if vault.format > 1 and vault.in_answer and len(vault.secrets) > generation:
                vault.expect_cut(data[max(start - _LEAD, 0) : start], value, made)
            return data[start:end] if made == value and vault.format > 1 else made

        if vault.format == 1 or JWT.fullmatch(value) or not holds_placeholder(value):
            yield _Claim(start, end, new)

    @property
    def _is_request(self) -> bool:
        return self.defaults is not None and self.vault.own

    def _known(self, data: bytes, textual: bool) -> tuple[list[_Claim], list[int]]:
        """The vault's values, and the places where base64 may hold one."""
        claims: list[_Claim] = []
        in_base64 = []
        for place, spelling in self.vault.sieve.hits(data):
            if spelling is None:
                in_base64.append(place)
                continue
            start = place - spelling.offset
            end = start + len(spelling.text)
            if spelling.lead:
                claims += _cut_short(data, start, spelling) if start >= 0 and self.vault.own else ()
                continue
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
            skipped = rule.skipped(text) if rule.skipped else 0
            for start, end in sorted((a + skipped, b + skipped) for a, b in chosen_spans(rule, text[skipped:])):
                character, byte = start, byte + len(to_bytes(text[character:start]))
                value = to_bytes(text[start:end])
                yield _Claim(byte, byte + len(value), functools.partial(self.vault.personal, value, rule))

    def _chosen_in_urls(self, data: bytes) -> Iterator[_Claim]:
        """The fields that rules name, in a URL that the text quotes."""
        rules = {rule.query: rule for rule in reversed(self.rules) if rule.query and rule.takes_all}
        for found in _IN_URL.finditer(data) if rules else ():
            if rule := rules.get(found[1].decode()):
                personal = functools.partial(self.vault.personal, unquote_to_bytes(found[2]), rule)
                yield _Claim(*found.span(2), _quoted(personal))

    def _named(self, data: bytes, hits: _Hits) -> Iterator[_Claim]:
        places = [start for start, meaning in hits if meaning is _NAME]
        for assignment in self.defaults.assignments(data, places) if self.defaults else ():
            yield from self._in_text(data, *assignment)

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
                quoted = quote_from_bytes(made, safe="").encode()
                # One escape in the placeholder tells a replay to escape the value that it gives back.
                is_echo = (
                    self.defaults is not None
                    and self.vault.in_answer
                    and own_placeholders(made)
                    and made in self.vault.values
                )
                return quoted.replace(b"R", b"%52", 1) if is_echo else quoted
            return json_escaped(made) if b"\\" in raw[start:end] else made

        return _Claim(start, end, new)

    def _learn_basic(self, encoded: bytes, label: Label) -> None:
        import binascii

        try:
            user, colon, password = binascii.a2b_base64(encoded, strict_mode=True).partition(b":")
        except binascii.Error:
            return
        if colon and STEM not in encoded and (password or user):
            # Some services take the key as the user, with a token password or none.
            self.vault.secret(user if len(password) < 2 else password, label._replace(chosen=len(password) >= 2))


def is_text(data: bytes) -> bool:
    """A character may be cut at either end."""
    sample = data[:4096]
    return b"\0" not in sample and (
        sample.isascii() or sample.decode(errors="replace")[3:-1].count("\ufffd") <= len(sample) // 10
    )


def _quoted(make: Callable[[], bytes]) -> Callable[[], bytes]:
    return lambda: quote_from_bytes(make(), safe="").encode()


def _clear_of(standing: list[_Claim], claims: list[_Claim]) -> list[_Claim]:
    """Those of `claims` that overlap none of `standing`."""
    starts, ends = sorted(claim.start for claim in standing), sorted(claim.end for claim in standing)
    return [claim for claim in claims if bisect_left(starts, claim.end) == bisect_left(ends, claim.start + 1)]


def _cut_short(data: bytes, start: int, spelling: Spelling) -> list[_Claim]:
    end = start + len(os.path.commonprefix([data[start : start + len(spelling.text)], spelling.text]))
    kept = end - start - spelling.lead
    if 0 < kept < len(spelling.new) and _CUT.match(data, end):
        return [_Claim(end - kept, end, functools.partial(bytes, spelling.new[:kept]))]
    return []
