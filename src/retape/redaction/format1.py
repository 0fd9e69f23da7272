"""The defaults under which format 1 was recorded. Its requests must be redacted so for ever: change nothing here."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from retape.redaction.assignments import Assignment
from retape.redaction.defaults import Defaults, Place
from retape.redaction.shapes import FORMAT_1_SHAPES
from retape.redaction.values import is_distinctive
from retape.redaction.vault import Label

_ALWAYS = (
    "apikey", "apitoken", "apisecret", "accesstoken", "refreshtoken", "idtoken", "authtoken", "bearertoken",
    "sessiontoken", "securitytoken", "authorizationtoken", "bottoken", "tokensecret", "clientsecret", "appsecret",
    "consumersecret", "webhooksecret", "signingsecret", "clientassertion", "codeverifier", "password", "passwd",
    "passphrase", "privatekey", "secretkey", "secretaccesskey", "accountkey", "subscriptionkey",
)  # fmt: skip
"""A name that ends in one of these, as `openai_api_key` does."""

_NEVER = ("validtoken", "paidtoken", "gridtoken", "invalidtoken")
_IN_URLS = ("xamzsignature", "xamzcredential", "xgoogsignature", "xgoogcredential", "awsaccesskeyid", "oauthsignature")

# These also name data, so the value decides: it must be this long, and not a word or a phrase.
_PERHAPS = {"token": 8, "secret": 8, "jwt": 8, "accesskey": 8, "credential": 12, "credentials": 12, "cookie": 12}
_PERHAPS |= {"authorization": 16}
_PERHAPS_IN_URLS = _PERHAPS | {"key": 12, "auth": 12, "sig": 12, "signature": 12, "assertion": 32, "appid": 32}
_DATA = re.compile(rb"[A-Z]?[a-z]{0,14}|[\W_\d]{0,15}|0x[0-9a-fA-F]{40}")

_ENDINGS = (
    "key", "keyId", "token", "secret", "password", "passwd", "passphrase", "assertion", "verifier", "signature", "sig",
    "credential", "credentials", "cookie", "authorization", "auth", "jwt", "appid",
)  # fmt: skip
"""Every name above ends in one of these."""

_HEADER = re.compile(
    r"(?:^|[-_])(?:authorization|authentication|auth|apikey|key|token|secret|password|signature|jwt|assertion)$"
)
_DATA_HEADER = re.compile(
    r"(?:idempotency|websocket|partition|cache|surrogate|routing|object|continuation|page|next|sync|cursor|client)"
    r"[-_](?:key|token)$"
)

_SESSION = re.compile(r"(?i)sess|auth|token|sid|jwt|csrf|secret|key")
_NAMED = re.compile(
    rb'[?&;]([\w.-]{3,40}+)=([^\s&;"\'<>#\\)\]]++)|<(\w{3,40}+)>([^\s<]++)(?=</)|"([\w.-]{3,40}+)" ?: ?"([^\s"\\]++)"'
)


class Format1Defaults(Defaults):
    """A name alone decides, and every secret is taken for a credential."""

    shapes = FORMAT_1_SHAPES

    def triggers(self) -> Iterator[bytes]:
        for ending in _ENDINGS:
            for spelled in {ending.lower(), ending[0].upper() + ending[1:], ending.upper()}:
                yield from (spelled.encode() + after for after in (b'"', b"\\", b"=", b">", b"]", b"%5D"))

    def field(self, name: str, value: bytes, place: Place) -> Label | None:
        return Label(f"field {name}") if _is_credential(name, value, in_url=place is Place.URL) else None

    def header(self, name: str, value: bytes) -> Label | None:
        is_credential = _HEADER.search(name := name.lower()) is not None and not _DATA_HEADER.search(name)
        return Label(f"header {name}", hunted=not name.endswith("signature")) if is_credential else None

    def cookie(self, name: str, value: bytes) -> Label | None:
        return Label("cookie", hunted=len(value) >= 20 or _SESSION.search(name) is not None)

    def assignments(self, data: bytes, places: list[int]) -> Iterator[Assignment]:
        for found in _NAMED.finditer(data):
            group = found.lastindex or 0
            name, in_url = found[group - 1].decode(), group == 2
            value = unquote_to_bytes(found[group]) if in_url else found[group]
            looks_issued = len(value) >= 12 and is_distinctive(value) and re.search(rb"\d|[a-z][A-Z]", value)
            if looks_issued and _is_credential(name, value, in_url=in_url):
                yield Assignment(*found.span(group), value, Label(f"field {name}"))


FORMAT_1_DEFAULTS = Format1Defaults()


@functools.lru_cache(4096)
def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower()) if len(name) < 100 else ""


def _is_credential(name: str, value: bytes, *, in_url: bool) -> bool:
    """For a JSON field, or with `in_url`, for a query or form field."""
    folded = _folded(name)
    if (folded.endswith(_ALWAYS) and not folded.endswith(_NEVER)) or (in_url and folded in _IN_URLS):
        return bool(value)
    least = (_PERHAPS_IN_URLS if in_url else _PERHAPS).get(folded)
    if least is None or len(value) < least or _DATA.fullmatch(value):
        return False
    if folded == "key":
        return re.search(rb"[\s/:.@]", value) is None
    spaces = len(value.split()) - 1
    return not spaces or folded == "cookie" or (folded == "authorization" and spaces == 1)
