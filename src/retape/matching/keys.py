"""Computing the keys by which a redacted request is looked up, under a run's rules."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from retape.jsontext.canonical import canonical
from retape.jsontext.history import with_list
from retape.jsontext.values import dig
from retape.matching.headers import HeaderPolicy
from retape.matching.history import CanonicalText, ParsedChat, ParsedHistory, ParsedItem, TextHasher, list_mark
from retape.matching.housekeeping import local_answer
from retape.matching.listings import order_rule
from retape.matching.noise import MaskedRequest, Masker, Noise, Slots, may_hold_noise
from retape.matching.normalise import VERSION, Form, normalise
from retape.matching.rules import BackgroundRule, IgnoreRule, KindRule, OptionalRule
from retape.matching.standards import HINTS, standard_for
from retape.redaction.placeholders import STEMS, Series, own_placeholders
from retape.redaction.sieve import Sieve
from retape.store.body import Body
from retape.store.commands import is_setup
from retape.store.events import Event, Keys, Origin, Request, Response, Role, media_type
from retape.store.framing import NEW_FORMAT
from retape.store.history import LONG, Names

if TYPE_CHECKING:
    from retape.dialects.identify import Identity

_SIEVED_FROM = 1000


class _Normalised(NamedTuple):
    form: Form
    text: CanonicalText
    lists: dict[Names, list[ParsedItem]]
    """The items of a chat's lists, by the names that lead to each from the body."""


class Reading:
    """A request's normalised form, the noise in it, and its keys."""

    def __init__(
        self,
        normalised: _Normalised,
        masked: MaskedRequest | None,
        others: dict[str, str],
        raw: bytes,
        hasher: TextHasher,
    ) -> None:
        self.form, self._text, self._lists = normalised
        self.slots: Slots = masked.slots if masked else {}
        self.other_headers = others
        """Those that are compared, but are no part of the keys."""
        self._masked, self._raw, self._hasher = masked, raw, hasher

    @functools.cached_property
    def keys(self) -> Keys:
        normal, masked = self._hasher.digest(self._text), self._masked
        if masked is None or not masked.slots:
            return Keys(normal, self._raw, normal, False)
        binds = not {id(slot.noise) for slot in masked.slots.values()} <= {id(Noise.CLOCK), id(Noise.PRESENT)}
        return Keys(normal, self._raw, self._hasher.digest(CanonicalText(canonical(masked.form), masked.lists)), binds)

    @property
    def text(self) -> bytes:
        """The form as canonical JSON, with credentials made alike."""
        return b"".join(self._text.pieces()[0])

    @functools.cached_property
    def held(self) -> list[tuple[bytes, Series]]:
        """The placeholders for the agent's own secrets."""
        headers = "\n".join(self.other_headers.values()).encode(errors="replace")
        in_items = [each for items in self._lists.values() for item in items if item.held for each in item.held]
        return [*own_placeholders(self._text.outline), *in_items, *own_placeholders(headers)]

    def holding_secrets(self) -> Form:
        """The form with all its headers, and with None for each of a chat's items that holds no placeholder."""
        form = self.form | {"headers": self.form["headers"] | self.other_headers}
        for steps, items in self._lists.items():
            form = with_list(form, ("body", *steps), [item.value if item.held else None for item in items])
        return form


@functools.cache
def built_in_ignore(format_: int) -> tuple[IgnoreRule, ...]:
    return tuple(IgnoreRule.read(table, "a built-in rule") for table in standard_for(format_).ignore)


@functools.cache
def tool_output_rules(format_: int) -> tuple[IgnoreRule, ...]:
    standard = standard_for(format_)
    rules = (IgnoreRule.read(table, "a built-in rule") for table in standard.tool_output)
    hinted = (replace(rule, hint=re.compile(HINTS[rule.name])) if rule.name in HINTS else rule for rule in rules)
    return (*hinted, *map(order_rule, standard.file_searches))


@functools.cache
def built_in_optional(format_: int) -> tuple[OptionalRule, ...]:
    return tuple(OptionalRule.read(table, "a built-in rule") for table in standard_for(format_).optional)


@functools.cache
def _built_in_background(format_: int) -> tuple[BackgroundRule, ...]:
    return tuple(BackgroundRule.read(table, "a built-in rule") for table in standard_for(format_).background)


class Keyer:
    """Applies a run's rules to requests: computes their keys, and finds their kind and whether they are background."""

    def __init__(
        self,
        ignore: Sequence[IgnoreRule] = (),
        background: Sequence[BackgroundRule] = (),
        kinds: Sequence[KindRule] = (),
        match_headers: Sequence[str] = (),
        markers: re.Pattern[str] | None = None,
        optional: Sequence[OptionalRule] = (),
        format_: int = NEW_FORMAT,
    ) -> None:
        """`markers` finds the redaction markers that are numbered as the agent sends them; they bind like ids."""
        self.format, self.standard = format_, (standard := standard_for(format_))
        self._ignore = list(ignore)
        if markers is not None:
            table = {"pattern": f"({markers.pattern})", "reason": "redaction marker"}
            self._ignore.append(IgnoreRule.read(table, "the redaction policy"))
        self._own_background, self._kinds, self._optional = background, kinds, optional
        self._background = [*background, *_built_in_background(format_)]
        self.headers = HeaderPolicy(
            standard.counted_headers, match_headers, compares_others=standard.compares_other_headers
        )
        self.forget_chats()
        self.background_at = functools.lru_cache(256)(self._background_at)
        self._background_by_origin: dict[Origin, list[BackgroundRule]] = {}
        tables = [*(rule.table for rule in self._ignore), *standard.ignore, *(rule.table for rule in self._background)]
        meaning = [[pair for pair in sorted(table.items()) if pair[0] != "reason"] for table in tables]
        assigned = [(rule.scope.host, rule.scope.path, rule.scope.method, str(rule.kind)) for rule in kinds]
        counted = sorted({*standard.counted_headers, *self.headers.named})
        digest = hashlib.sha256(ascii((meaning, assigned, counted)).encode())
        self.name = f"{VERSION}:{digest.hexdigest()[:16]}"
        """Equal for two keyers only if they give every request the same keys."""

    def forget_chats(self) -> None:
        self._history = ParsedHistory(self._search, unpacks=self.standard.unpacks)
        self._masker, self._hasher = Masker(numeric_dates=self.standard.numeric_dates), TextHasher()
        self._latest_chat: tuple[Body | None, ParsedChat | None] = None, None

    @property
    def optional(self) -> list[OptionalRule]:
        return [*self._optional, *built_in_optional(self.format)]

    def widened(self, rules: Sequence[IgnoreRule]) -> Keyer:
        """This keyer with more ignore rules."""
        named, ignore = [*self.headers.named], [*self._ignore, *rules]
        return Keyer(ignore, self._own_background, self._kinds, named, None, self._optional, self.format)

    def raw(self, request: Request) -> bytes:
        compared = self.headers.compared(request.headers)
        digest = hashlib.sha256(ascii((request.method, *request.origin, request.target, compared)).encode())
        request.body.feed(digest.update)
        return digest.digest()[:16]

    def read(self, request: Request, raw: bytes | None = None) -> Reading:
        normalised = form, text, lists = self._normalised(request)
        # No rule looks in the origin, whose port would pass for a year or a time.
        needles, is_noisy = self._search(text.outline.replace(b'"origin":%b' % canonical(form["origin"]), b"", 1))
        for items in lists.values():
            needles = needles.union(*{item.needles for item in items})
            is_noisy = is_noisy or any([item.is_noisy for item in items])  # noqa: C419 (a list is quicker)
        rules = [rule for rule in self._rules if rule.needle in needles and self._applies(rule, request)]
        masked = None
        if rules or is_noisy:
            masked = self._masker.mask(form, rules, {id(dig(form["body"], *steps)): lists[steps] for steps in lists})
        raw = self.raw(request) if raw is None else raw
        return Reading(normalised, masked, self.headers.others(request.headers), raw, self._hasher)

    def slots(self, request: Request) -> Slots:
        return self.read(request, raw=b"").slots

    def keys(self, request: Request) -> Keys:
        return self.read(request).keys

    def identify(self, request: Request) -> Identity:
        from retape.dialects.identify import identify  # a replay that matches does not need the dialects

        # What identifies a chat's request is never in its messages.
        chat = self._chat(request)
        identity = identify(replace(request, body=Body.of(chat.outline)) if chat else request)
        assigned = next((rule.kind for rule in self._kinds if rule.scope.covers(request)), None)
        return identity._replace(kind=assigned) if assigned else identity

    def may_ignore(self, request: Request, names: Names) -> bool:
        """Whether a rule may ignore all of the member of the body that these names lead to."""
        places = [names[:depth] for depth in range(len(names) + 1)]
        return any(
            rule.pattern is None
            and (rule.field is None or (rule.part == "body" and any(map(rule.field.matches, places))))
            and rule.scope.covers(request)
            for rule in self._rules
        )

    def is_background_host(self, origin: Origin) -> bool:
        return any(rule.scope.host and rule.scope.covers_origin(origin) for rule in self._background)

    def is_optional(self, request: Request) -> bool:
        if is_setup(request):
            return True
        rules = self.background_at(request.method, request.origin, request.target)
        return any(rule.covers_content(request) for rule in rules) or local_answer(request) is not None

    def event(
        self, seq: int, request: Request, response: Response | None, start: float, end: float, **rest: Any
    ) -> Event:
        """An event for a redacted request, with its kind, operation, model, keys and role filled in."""
        kind, operation, model = self.identify(request)
        rest = {"model": model, "role": Role.OPTIONAL if self.is_optional(request) else Role.STEP, **rest}
        return Event(seq, kind, operation, request, response, self.keys(request), start, end, **rest)

    def _background_at(self, method: str, origin: Origin, target: str) -> list[BackgroundRule]:
        """The rules for this address. One with a pattern applies only if it also covers the content."""
        rules = self._background_by_origin.get(origin)
        if rules is None:
            rules = [rule for rule in self._background if rule.scope.covers_origin(origin)]
            self._background_by_origin[origin] = rules = rules if origin.scheme != "retape" else []
        request = Request(method, origin, target)
        return [rule for rule in rules if rule.scope.covers(request)]

    def _chat(self, request: Request) -> ParsedChat | None:
        body = request.body
        if body.size < LONG or body.is_large or media_type(request.headers).startswith("multipart/"):
            return None
        if self._latest_chat[0] is not body:
            self._latest_chat = body, self._history.parse(body)
        return self._latest_chat[1]

    def _normalised(self, request: Request) -> _Normalised:
        unpacks = self.standard.unpacks
        if chat := self._chat(request):
            form = outline = normalise(replace(request, body=Body.of(chat.outline)), self.headers, unpacks=unpacks)
            if form["format"] == "json":
                for number, (steps, items) in enumerate(chat.lists.items()):
                    form = with_list(form, ("body", *steps), [item.value for item in items])
                    outline = with_list(outline, ("body", *steps), list_mark(number))
                pieces = [[item.piece for item in items] for items in chat.lists.values()]
                return _Normalised(form, CanonicalText(canonical(outline), pieces), chat.lists)
        form = normalise(request, self.headers, unpacks=unpacks)
        return _Normalised(form, CanonicalText(canonical(form), []), {})

    def _search(self, text: bytes) -> tuple[frozenset[bytes], bool]:
        if len(text) < _SIEVED_FROM:
            return frozenset([needle for needle in self._needles if needle in text]), may_hold_noise(text)
        return frozenset([b"", *(needle for _, needle in self._sieve.hits(text))]), may_hold_noise(text)

    @functools.cached_property
    def _sieve(self) -> Sieve[bytes]:
        sieve = Sieve[bytes]()
        for needle in filter(None, self._needles):
            sieve.add(needle, needle)
        return sieve

    @functools.cached_property
    def _rules(self) -> tuple[IgnoreRule, ...]:
        return (*self._ignore, *built_in_ignore(self.format))

    @functools.cached_property
    def _needles(self) -> set[bytes]:
        return {*(rule.needle for rule in self._rules), *STEMS}

    def _applies(self, rule: IgnoreRule, request: Request) -> bool:
        return rule.scope.covers(request) and (rule.kind is None or rule.kind is self.identify(request).kind)
