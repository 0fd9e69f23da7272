"""Computing the keys by which a redacted request is looked up, under a run's rules."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from retape.jsontext.canonical import History, canonical
from retape.matching.headers import HeaderPolicy
from retape.matching.housekeeping import local_answer
from retape.matching.noise import Masker, Noise, Slots, may_hold_noise
from retape.matching.normalise import VERSION, Form, normalise
from retape.matching.rules import BackgroundRule, IgnoreRule, KindRule, OptionalRule
from retape.matching.standards import standard_for
from retape.redaction.placeholders import without_credentials
from retape.store.commands import is_setup
from retape.store.events import Event, Keys, Origin, Request, Response, Role
from retape.store.framing import NEW_FORMAT

if TYPE_CHECKING:
    from retape.dialects.identify import Identity

_BLOCK = 16 << 10
_LONGEST_HINT = 16


class Reading(NamedTuple):
    """A request's normalised form, the noise in it, and its keys."""

    form: Form
    slots: Slots
    keys: Keys
    other_headers: dict[str, str]
    """Those that are compared, but are no part of the keys."""
    text: bytes
    """The form as canonical JSON."""


@functools.cache
def built_in_ignore(format_: int) -> tuple[IgnoreRule, ...]:
    return tuple(IgnoreRule.read(table, "a built-in rule") for table in standard_for(format_).ignore)


@functools.cache
def tool_output_rules(format_: int) -> tuple[IgnoreRule, ...]:
    return tuple(IgnoreRule.read(table, "a built-in rule") for table in standard_for(format_).tool_output)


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
        self._history = History()
        self._masker = Masker(self._history)
        self._search_again = functools.lru_cache(512)(self._search)
        self.background_at = functools.lru_cache(256)(self._background_at)
        self._background_by_origin: dict[Origin, list[BackgroundRule]] = {}
        tables = [*(rule.table for rule in self._ignore), *standard.ignore, *(rule.table for rule in self._background)]
        meaning = [[pair for pair in sorted(table.items()) if pair[0] != "reason"] for table in tables]
        assigned = [(rule.scope.host, rule.scope.path, rule.scope.method, str(rule.kind)) for rule in kinds]
        counted = sorted({*standard.counted_headers, *self.headers.named})
        digest = hashlib.sha256(ascii((meaning, assigned, counted)).encode())
        self.name = f"{VERSION}:{digest.hexdigest()[:16]}"
        """Equal for two keyers only if they give every request the same keys."""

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
        form, text, masked, slots = self._masked(request)
        normal = _digest(text)
        shape = _digest(canonical(masked)) if slots else normal
        binds = any(slot.noise not in (Noise.CLOCK, Noise.PRESENT) for slot in slots.values())
        keys = Keys(normal, self.raw(request) if raw is None else raw, shape, binds)
        return Reading(form, slots, keys, self.headers.others(request.headers), text)

    def slots(self, request: Request) -> Slots:
        return self._masked(request)[3]

    def keys(self, request: Request) -> Keys:
        return self.read(request).keys

    def identify(self, request: Request) -> Identity:
        from retape.dialects.identify import identify  # a replay that matches does not need the dialects

        identity = identify(request)
        assigned = next((rule.kind for rule in self._kinds if rule.scope.covers(request)), None)
        return identity._replace(kind=assigned) if assigned else identity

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

    def _masked(self, request: Request) -> tuple[Form, bytes, Form, Slots]:
        form = normalise(request, self.headers, self._history.parse, unpacks=self.standard.unpacks)
        text = canonical(form)
        # Block by block, since the blocks of a chat's history have been searched before.
        blocks = [text[at : at + _BLOCK + self._overlap] for at in range(0, len(text), _BLOCK)]
        sightings = [*map(self._search_again, blocks[:-1]), self._search(blocks[-1])]
        needles = {needle for found, _ in sightings for needle in found}
        rules = [rule for rule in self._rules if rule.needle in needles and self._applies(rule, request)]
        if not rules and not any(noisy for _, noisy in sightings):
            return form, text, form, {}
        return form, text, *self._masker.mask(form, rules)

    def _search(self, block: bytes) -> tuple[list[bytes], bool]:
        return [needle for needle in self._needles if needle in block], may_hold_noise(block)

    @functools.cached_property
    def _rules(self) -> tuple[IgnoreRule, ...]:
        return (*self._ignore, *built_in_ignore(self.format))

    @functools.cached_property
    def _needles(self) -> set[bytes]:
        return {rule.needle for rule in self._rules}

    @functools.cached_property
    def _overlap(self) -> int:
        return max(_LONGEST_HINT, *map(len, self._needles))

    def _applies(self, rule: IgnoreRule, request: Request) -> bool:
        return rule.scope.covers(request) and (rule.kind is None or rule.kind is self.identify(request).kind)


def _digest(text: bytes) -> bytes:
    return hashlib.sha256(without_credentials(text)).digest()
