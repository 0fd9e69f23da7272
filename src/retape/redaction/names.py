"""What the name of a field, header or variable says of its value."""

from __future__ import annotations

import functools
import re
from enum import Enum


class Hint(Enum):
    PASSWORD = "a password, whatever it looks like"
    CREDENTIAL = "a key or token, whatever it looks like"
    MAYBE_PASSWORD = "a password, unless it is words"
    TOKEN = "a secret, if it looks like one"
    AMBIGUOUS = "data, unless a machine made it up"
    DOUBTFUL = "data nearly always"


KEYWORDS = (
    "key", "keys", "keyId", "token", "secret", "password", "passwd", "passphrase", "passcode", "pass", "pwd", "pw",
    "assertion", "verifier", "signature", "sig", "credential", "credentials", "cookie", "authorization", "auth", "jwt",
    "appid", "pat", "sessionId", "session", "psk",
)  # fmt: skip
"""Every name that gives a hint ends in one of these, or goes on with one of `QUALIFIERS`."""
QUALIFIERS = (
    "base", "value", "string", "b64", "base64", "hex", "prod", "production", "staging", "dev", "test", "live", "old",
    "new", "confirmation", "confirm", "data", "1", "2", "3",
)  # fmt: skip

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_CREDENTIAL = (
    "apikey", "apikeys", "apitoken", "apisecret", "accesstoken", "refreshtoken", "idtoken", "authtoken", "bearertoken",
    "sessiontoken", "securitytoken", "authorizationtoken", "bottoken", "privatetoken", "subjecttoken", "actortoken",
    "identitytoken", "tokensecret", "clientsecret", "appsecret", "consumersecret", "webhooksecret", "signingsecret",
    "clientassertion", "codeverifier", "privatekey", "secretkey", "secretaccesskey", "accountkey", "subscriptionkey",
    "xamzsignature", "xamzcredential", "xgoogsignature", "xgoogcredential", "awsaccesskeyid", "oauthsignature",
)  # fmt: skip
_SECRET_KEYS = (
    "access", "signing", "encryption", "master", "license", "licence", "app", "application", "auth", "client",
    "consumer", "service", "admin", "write", "shared", "session", "hmac", "routing", "integration", "deploy", "webhook",
    "server", "role", "unseal", "recovery", "ssh", "tls", "aes", "jwt", "functions", "storage",
)  # fmt: skip
_ABOUT_DATA = (
    "page", "next", "prev", "previous", "continuation", "continue", "pagination", "paging", "cursor", "sync", "delta",
    "resume", "start", "starting", "forward", "backward", "scroll", "offset", "marker", "sequence", "change", "lock",
    "idempotency", "request", "progress", "resumption", "cancellation", "eos", "bos", "pad", "stop", "unk", "valid",
    "paid", "grid", "websocket", "partition", "cache", "surrogate", "object", "public", "sort", "row", "foreign",
    "issue", "project", "dedup", "deduplication", "publishable", "site",
)  # fmt: skip

_SECRET_WORD = re.compile(
    r"(?:^|_)(?:[A-Z]*(?:TOKEN|SECRET|PASSWORD|PASSWD|APIKEY)|PASSPHRASE|CREDENTIALS?|(?:API|ACCESS|PRIVATE)_KEYS?)(?:_|$)"
    r"|_(?:KEY(?:_\d+)?|PASS|PWD|PAT|AUTH|JWT)$"
)
_ABOUT_A_SECRET = re.compile(
    r"_(?:FILE|PATH|DIR|URL|URI|ENDPOINT|HOST|NAME|TYPE|HEADER|LIMIT|COUNT|BUDGET|TTL|EXPIRY|EXPIRATION|ARN|ENV|VAR"
    r"|MODE|PREFIX|HELPER|PROVIDER|SOURCE|STORE|BACKEND|MANAGER|VARIABLES|SCOPES?|(?<!KEY_)(?<!SECRET_)ID)$"
    r"|(?:^|_)(?:SORT|PARTITION|PRIMARY|FOREIGN|CACHE|PUBLIC|IDEMPOTENCY|OBJECT|PROJECT|ISSUE|SPACE|ROUTING|CONFIG"
    r"|RETAPE_SIGN)_KEY(?:_\d+)?$|^GPG_KEY$|(?:^|_)(?:EOS|BOS|PAD|STOP|UNK|PAGE)_TOKEN$"
)
_SETTING = re.compile(
    r"(?i:true|false|yes|no|on|off)|[\d.+-]{0,15}|(?:~|\.\.?)?/[^+=]*\.\w+|(?:~|\.\.?)?(?:/[A-Z]?[a-z\d._-]+)+"
)
"""A key in base64 may begin with a slash too. Unlike a path's names, it has capitals anywhere."""


@functools.lru_cache(4096)
def hint(name: str) -> Hint | None:
    words = [word.lower() for word in _WORD.findall(re.sub("(?i)[_.-]?(base|b)64$", "", name[-100:]))]
    while len(words) > 1 and words[-1] in QUALIFIERS:
        words.pop()
    whole = "".join(words)
    if whole.endswith(("password", "passwd", "passphrase", "passcode", "bindpw", "rootpw")):
        return Hint.PASSWORD
    if whole.endswith(_CREDENTIAL) and not whole.endswith(("validtoken", "paidtoken", "gridtoken")):
        return Hint.CREDENTIAL
    if not words or whole.removesuffix("token").removesuffix("key").endswith(_ABOUT_DATA):
        return None
    if words[-1] in ("pass", "pwd", "pw", "psk") or (whole.endswith("secret") and whole != "secret"):
        return Hint.MAYBE_PASSWORD
    if whole in ("token", "jwt", "auth", "sessionid") or words[-1] == "pat":
        return Hint.DOUBTFUL if whole == "sessionid" else Hint.AMBIGUOUS
    if whole.endswith(("token", "secret", "credential", "credentials", "authorization", "cookie")):
        return Hint.TOKEN
    if whole.endswith("key"):
        is_secret = whole[:-3].endswith(_SECRET_KEYS) or (name.isupper() and is_secret_variable(name))
        return Hint.TOKEN if is_secret else Hint.DOUBTFUL
    return Hint.AMBIGUOUS if words[-1] in ("auth", "jwt") else None


@functools.lru_cache(4096)
def header_hint(name: str) -> Hint | None:
    """Headers are where credentials travel, so a name says more here."""
    found = hint(name)
    if re.search(r"(?i)(?:authorization|authentication|(?:^|[-_])(?:auth|signature|jwt|assertion))$", name):
        return Hint.CREDENTIAL
    if found in (None, Hint.PASSWORD, Hint.CREDENTIAL):
        return found
    return None if re.search(r"(?i)(?:cookie|session.?id|client.?token|routing.?key)$", name) else Hint.MAYBE_PASSWORD


def is_credential_header(name: str) -> bool:
    return header_hint(name) is not None


def is_secret_variable(name: str) -> bool:
    return _SECRET_WORD.search(name := name.upper()) is not None and not _ABOUT_A_SECRET.search(name)


def is_setting(value: str) -> bool:
    """Whether the value of a secret-named variable is plainly no secret: a switch, a number or a path."""
    return _SETTING.fullmatch(value) is not None
