"""The names that announce a credential: of headers, fields and variables. Only whole names count."""

from __future__ import annotations

import functools
import re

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

ENDINGS = (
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

# Test set-ups use these as passwords, and prompts use them as words.
_STOCK = re.compile(
    rb"(?i)password|postgres(?:ql)?|changeme|placeholder|undefined|required|optional|redacted|scrubbed|anything"
    rb"|localhost|minioadmin|rabbitmq|(?:not|no)[ _-]?(?:needed|used|required|set)|your[ _-].*|<.*>|\$?\{.*\}|[*x.\d-]*"
)


@functools.lru_cache(4096)
def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower()) if len(name) < 100 else ""


def is_credential(name: str, value: bytes, *, in_url: bool) -> bool:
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


@functools.lru_cache(4096)
def is_credential_header(name: str) -> bool:
    return _HEADER.search(name := name.lower()) is not None and not _DATA_HEADER.search(name)


def is_secret_variable(name: str) -> bool:
    return _SECRET_WORD.search(name := name.upper()) is not None and not _ABOUT_A_SECRET.search(name)


def is_setting(value: str) -> bool:
    """Whether the value of a secret-named variable is plainly no secret: a switch, a number or a path."""
    return _SETTING.fullmatch(value) is not None


def is_distinctive(secret: bytes) -> bool:
    """Whether text that equals `secret` must be that secret. Only then is it replaced wherever it appears."""
    if len(secret) >= 16 and secret.isdigit():
        return True
    return (len(secret) >= 8 or (len(secret) >= 6 and not secret.isalpha())) and not _STOCK.fullmatch(secret)


def looks_issued(value: bytes) -> bool:
    """Whether a value in running text is a credential, and not an example of one."""
    return len(value) >= 12 and is_distinctive(value) and re.search(rb"\d|[a-z][A-Z]", value) is not None
