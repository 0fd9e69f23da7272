"""What is a secret by default. The name, the value and the place decide together."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum

from retape.redaction import assignments, names, stores
from retape.redaction.assignments import Assignment, Syntax
from retape.redaction.names import Hint
from retape.redaction.shapes import SHAPES, Shape
from retape.redaction.values import JWT, UUID, is_generated, is_label, is_password, is_stand_in, is_token
from retape.redaction.vault import Label


class Place(Enum):
    URL = "a field of a query or form"
    FIELD = "a member of a JSON body"
    CONTENT = "a member of JSON that is in a list or a string, where it is more likely handed on than logged in with"


_IN_URLS = {"key": Hint.AMBIGUOUS, "appid": Hint.AMBIGUOUS}
_SIGNATURES = ("sig", "signature", "assertion")
_SESSION = re.compile(r"(?i)sess|auth|token|sid|jwt|csrf|xsrf|secret|key|login|remember")
_CODE = re.compile(rb"[A-Za-z_]\w*(?:(?:\.|->|::|\?\.)[A-Za-z_]\w*)*(?:[(\[<].*|[!?])?|[{(\[&*!|>@#=].{0,2}|[(\[{].*")
_EXPRESSION = re.compile(
    rb"""[A-Za-z_][\w.]*[(\[]\\*["'].*"""
    rb"|(?:self|this|args|os|process|env|config|cfg|conf|settings|opts|options|req|request|ctx|var|local)\.[A-Za-z_][\w.]*"
)
"""Code beyond doubt, even where a setting's value could stand."""
_KEY_FILE = re.compile(rb"[\w./~-]+\.(?:pem|key|json|p8|p12|pfx|jks|txt)")
_TO_BE_SET = re.compile(r"(?i)(?:^|[\W_])new|confirm")
_NEAR_A_NAME = re.compile(rb"(?i)pass(?:word|wd|phrase)|secret|credential|api.?key")
_RUN = re.compile(rb"(?<![\w+/.-])[A-Za-z\d][\w+-]{15,200}+(?![\w/.]\w)")
_NEAR = 80


class Defaults:
    """Each method gives a label for a secret, and None for data."""

    shapes: tuple[Shape, ...] = SHAPES

    def triggers(self) -> Iterator[bytes]:
        """One of these is in any text that holds a name which matters."""
        yield from assignments.triggers()
        yield from stores.SIGNS

    def field(self, name: str, value: bytes, place: Place) -> Label | None:
        hint = names.hint(name)
        if place is Place.URL:
            if name.lower() in _SIGNATURES and len(value) >= 12 and is_generated(value):
                return Label(f"field {name}")
            hint = _IN_URLS.get(name.lower(), hint)
        if hint is None or b"-----BEGIN" in value or not self._fits(hint, value, name):
            return None
        if name == "ClientToken" or (name == "clientToken" and place is not Place.CONTENT):
            return None  # AWS's word for an idempotency key
        certain = place is not Place.CONTENT and (hint in (Hint.PASSWORD, Hint.CREDENTIAL) or _is_jwt(value))
        certain = certain and not _TO_BE_SET.search(name)
        return Label(f"field {name}", certain, _may_be_chosen(hint, name))

    def header(self, name: str, value: bytes) -> Label | None:
        if (hint := names.header_hint(name)) is None:
            return None
        name, certain = name.lower(), hint is not Hint.MAYBE_PASSWORD
        is_words = not certain and re.fullmatch(rb"[A-Za-z_ .-]*|\d{0,5}", value) and not is_generated(value)
        if is_words and not name.endswith(("secret", "pass", "pwd")):
            return None
        return Label(f"header {name}", certain, hint is Hint.PASSWORD, hunted=not name.endswith("signature"))

    def cookie(self, name: str, value: bytes) -> Label | None:
        if is_session := _SESSION.search(name) is not None:
            is_secret = len(value) >= 6 and not is_stand_in(value)
        else:
            is_secret = len(value) >= 32 or (len(value) >= 16 and is_generated(value))
        return Label("cookie", certain=is_session) if is_secret else None

    def assignments(self, data: bytes, places: list[int]) -> Iterator[Assignment]:
        """The secrets that running text gives a name. `places` are where its triggers start."""
        for name, start, end, syntax in assignments.find(data, places):
            value, hint = data[start:end], names.hint(name)
            if name.lower() in ("cookie", "set-cookie"):
                for pair in re.compile(rb"([\w.-]+)=([^\s;\"'\\]+)").finditer(data, start, end):
                    if self.cookie(pair[1].decode(), pair[2]):
                        yield Assignment(*pair.span(2), pair[2], Label("cookie", certain=False, in_text=True))
                continue
            if syntax is Syntax.QUERY:
                hint = Hint.AMBIGUOUS if name.lower() in _SIGNATURES else _IN_URLS.get(name.lower(), hint)
            if hint is not None and name != "ClientToken" and self._fits_in_text(hint, value, name, syntax):
                label = Label(f"value of {name}", False, _may_be_chosen(hint, name), in_text=True)
                yield Assignment(start, end, value, label)

    def _fits(self, hint: Hint, value: bytes, name: str) -> bool:
        if _is_jwt(value):
            return True
        match hint:
            case Hint.PASSWORD | Hint.CREDENTIAL:
                is_switch = re.fullmatch(rb"(?i)true|false|yes|no|on|off|null|none|\d{0,3}|-\d+|-?\d*\.\d+|\*+", value)
                if is_switch or (hint is Hint.CREDENTIAL and _KEY_FILE.fullmatch(value) and not is_generated(value)):
                    return False
                return len(value.split()) < 3 or "phrase" in name.lower() or b"\n" in value
            case Hint.MAYBE_PASSWORD:
                if name.lower() == "pwd" and re.fullmatch(rb"(?:/[\w.-]+)+/?", value):
                    return False
                return len(value) >= 6 and is_password(value) and not re.fullmatch(rb"[A-Za-z_ .-]{,15}|[\d.-]+", value)
            case Hint.TOKEN:
                return is_token(value.split(b" ", 1)[-1]) or ("cookie" in name.lower() and b"=" in value[1:-8])
            case Hint.AMBIGUOUS:
                says_so = re.search(rb"(?i)secret|tok", value) and is_token(value)
                return bool(says_so) or (len(value) >= 12 and is_generated(value) and not is_stand_in(value))
        return False

    def _fits_in_text(self, hint: Hint, value: bytes, name: str, syntax: Syntax) -> bool:
        """Text is mostly prose and code, in which a name is followed by anything but its value."""
        if is_stand_in(value) or syntax is Syntax.PROSE or value.lower() == name.lower().encode():
            return False
        if is_label(value) or (syntax is not Syntax.QUOTED and _EXPRESSION.fullmatch(value)):
            return False
        if syntax is Syntax.BARE and _CODE.fullmatch(value):
            is_random = is_generated(value.rstrip(b"!?")) and (len(value) >= 20 or re.search(rb"\d", value))
            if not is_random and not (
                hint is Hint.PASSWORD and re.fullmatch(rb"[A-Za-z]+\d{2,}[!?]?|[A-Za-z]+\d[A-Za-z\d]*!?", value)
            ):
                return False
        if hint is Hint.PASSWORD or (syntax is Syntax.SETTING and hint in (Hint.MAYBE_PASSWORD, Hint.CREDENTIAL)):
            if syntax is Syntax.BARE and not re.search(rb"[\d!@#$%^&*]|-.*-|[a-z][A-Z]", value):
                return False
            is_name = syntax is Syntax.QUOTED and re.fullmatch(rb"(?i)[a-z _-]*pass(word|wd)[a-z _:-]*", value)
            is_path = name.upper().endswith("PWD") and value.startswith(b"/")
            return (is_password(value) or (len(value) >= 16 and "phrase" in name.lower())) and not (is_name or is_path)
        return is_token(value) if hint is Hint.CREDENTIAL else self._fits(hint, value, name)


class WaryDefaults(Defaults):
    """For `scan`: also what is too doubtful to redact."""

    def triggers(self) -> Iterator[bytes]:
        yield from super().triggers()
        yield from assignments.prose_triggers()
        for word in (b"password", b"passwd", b"passphrase", b"secret", b"credential", b"api_key", b"api key"):
            yield from (word, word.title(), word.upper())

    def assignments(self, data: bytes, places: list[int]) -> Iterator[Assignment]:
        """Also what a machine made up, near a word for a secret, in whatever syntax."""
        yield from (named := list(super().assignments(data, places)))
        taken = {each.value for each in named}
        for word in _NEAR_A_NAME.finditer(data) if places else ():
            for run in _RUN.finditer(data, max(word.start() - _NEAR, 0), word.end() + _NEAR + 200):
                is_mixed = all(re.search(kind, run[0]) for kind in (rb"[a-z]", rb"[A-Z]", rb"\d"))
                is_near = run.start() < word.end() + _NEAR and run[0] not in taken
                if is_near and is_mixed and is_generated(run[0]) and not UUID.search(run[0]):
                    taken.add(run[0])
                    yield Assignment(*run.span(), run[0], Label(f"value near {word[0].decode('latin-1')}", False))

    def field(self, name: str, value: bytes, place: Place) -> Label | None:
        label, hint = super().field(name, value, place), names.hint(name)
        if label is not None:
            return None if is_stand_in(value) or is_label(value) else label
        return Label(f"field {name}, perhaps", False) if hint and _is_doubtful(hint, value) else None

    def _fits_in_text(self, hint: Hint, value: bytes, name: str, syntax: Syntax) -> bool:
        if syntax is Syntax.PROSE:
            has_digit = re.search(rb"\d", value) and not value.isdigit()
            return is_token(value) or (hint is Hint.PASSWORD and bool(has_digit) and is_password(value))
        return super()._fits_in_text(hint, value, name, syntax) or _is_doubtful(hint, value)


DEFAULTS, WARY_DEFAULTS = Defaults(), WaryDefaults()


def _is_doubtful(hint: Hint, value: bytes) -> bool:
    if hint is Hint.DOUBTFUL:
        return len(value) >= 24 and is_generated(value) and re.fullmatch(rb"[A-Za-z\d+/=_]+", value) is not None
    return is_token(value) and not _CODE.fullmatch(value.replace(b"_", b"."))


def _is_jwt(value: bytes) -> bool:
    return value.startswith(b"eyJ") and JWT.fullmatch(value) is not None


def _may_be_chosen(hint: Hint, name: str) -> bool:
    return hint is Hint.PASSWORD or (hint is Hint.MAYBE_PASSWORD and not name.lower().endswith("secret"))
