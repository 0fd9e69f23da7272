"""What a value says of itself: whether a machine made it, a person wrote it, or it only stands for one."""

from __future__ import annotations

import re

JWT = re.compile(rb"eyJ[\w-]{4,2000}+\.([\w-]{3,}+)\.([\w-]*+)")
"""Its groups are the claims and the signature."""
UUID = re.compile(rb"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")

# Test set-ups use these as passwords, and prompts use them as words.
_STOCK = (
    rb"(?i)password|postgres(?:ql)?|changeme|placeholder|undefined|required|optional|redacted|scrubbed|anything"
    rb"|localhost|minioadmin|rabbitmq|(?:not|no)[ _-]?(?:needed|used|required|set)|your[ _-].*|<.*>|\$?\{.*\}|[*x.\d-]*"
)
_STAND_IN = (
    rb"(?is)true|false|yes|no|on|off|null|none|nil|n/a|(?:en|dis)abled|string|str|text|bool(?:ean)?|int(?:eger)?|bytes"
    rb"|number|object|varchar|pass(?:wd)?|secret|token|hidden|masked|missing|invalid|incorrect|expired|default|example"
    rb"|dummy|x-oauth-basic|todo|empty|change[ _-]me"
    rb"|(?:my|the|some|insert|enter|replace|example)[ _-]?[a-z_ -]*(?:here|me|key|token)"
    rb"|\[.*\]|%\(?\w+(?:%|\)s)?|\$\(.*|\$?\{[{\w].*\}.*|\$[a-z_]+|(?-i:\$[A-Z_\d]+)"
    rb"|.*(?:\*\*\*|\.\.\.|\xe2\x80[\xa2\xa6]).*"
    rb"|[a-z_-]{0,12}(?:x{6,}|0{12,})|(?-i:[A-Z]+(?:_[A-Z]+)+)|(?:[a-z][a-z+]*://|arn:|(?:~|\.\.?)/).*"
    rb"|(?-i:(?:/[a-z._-]+)+)"
)
# What a translated form calls its field.
_PASSWORD_LABEL = (
    "passwort|kennwort|contraseña|clave|senha|palavra-passe|wachtwoord|hasło|heslo|lösenord|adgangskode|passord"
    "|salasana|jelszó|parola|şifre|пароль|密码|密碼|パスワード|비밀번호"
)
_SPOKEN = rb"(?i)(?!.*[^aeiouy]{5})(?=.*[aeiouy]).{3,24}|by|id|of|to|in|on|is|at|db|str|src|cfg|https?|x?html|xml|sql"
_SYLLABLES = rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])"


def is_distinctive(secret: bytes) -> bool:
    """Whether text that equals `secret` must be that secret. Only then is it replaced wherever it appears."""
    if len(secret) >= 16 and secret.isdigit():
        return True
    return (len(secret) >= 8 or (len(secret) >= 6 and not secret.isalpha())) and not re.fullmatch(_STOCK, secret)


def is_stand_in(value: bytes) -> bool:
    """Whether a value is a switch, a type, a reference, a template or a mask, where a secret might have been."""
    return not value.isdigit() and bool(re.fullmatch(_STOCK, value) or re.fullmatch(_STAND_IN, value))


def is_label(value: bytes) -> bool:
    """Whether a value is a mask, or the word for a password or key in some language."""
    text = value.decode(errors="replace").lower().rstrip(":")
    return (
        re.fullmatch(rf"{_PASSWORD_LABEL}|api[ -][^\W\d]{{3,12}}|.{{0,12}}(?:[*•]{{3,}}|\.\.\.|…)\w{{0,6}}", text)
        is not None
    )


def is_generated(value: bytes) -> bool:
    """Whether a machine made this value up, as opposed to words, numbers and dates with signs between them."""
    if not re.fullmatch(rb"[\w+/=.~|:%!$*-]{8,}", value) or re.fullmatch(rb"0x[0-9a-fA-F]{40}|.*\.[a-z]{2,4}", value):
        return False
    return _random_characters(value) >= 8


def is_unguessable(value: bytes) -> bool:
    """Whether so much of a value is random that a digest of it helps nobody to find it."""
    return _random_characters(value) >= 20 and len(set(value)) >= 12


def is_token(value: bytes) -> bool:
    """A lower bar than `is_generated`, for a value whose name all but says that it is a secret."""
    mixed = re.fullmatch(rb"(?=.*\d)(?=.*[A-Za-z])[\w+=.~!#$%^&*-]{12,}|\d{16,}", value)
    return bool(mixed or is_generated(value)) and not is_stand_in(value)


def is_password(value: bytes) -> bool:
    """For a value under a password's name: whether it is neither a stand-in nor a sentence about one."""
    return len(value) >= 4 and len(value.split()) < 3 and not is_stand_in(value)


def public_prefix(secret: bytes) -> bytes:
    """The start of a key that names its kind, as hf_ and sk-ant-api03- do. Clients check it, or switch on it."""
    for count in (4, 3, 2, 1):
        found = re.match(rb"(?:(?:[a-z]{1,8}\d{0,2}|[a-z]\d[a-z]{0,4}|[A-Z]{2,7})[_.-]){%d}" % count, secret)
        if found and found.end() < 32 and _random_characters(secret[found.end() :]) >= 16:
            return found[0]
    found = re.match(rb"(?:[a-z]{2,4}[_-]|A[KS]IA|AIza)(?=.{9})", secret)
    return found[0] if found else b""


def _random_characters(value: bytes) -> int:
    if UUID.fullmatch(value):
        return 32
    return sum(len(run) for run in re.findall(rb"[A-Za-z0-9]{4,}", value[:400]) if not _reads_as_words(run))


def _reads_as_words(run: bytes) -> bool:
    if run.isdigit():
        return True
    if re.fullmatch(rb"[0-9a-f]{8,}|[0-9A-F]{8,}", run):
        return False
    words = re.findall(_SYLLABLES, run)
    spoken = [word for word in words if re.fullmatch(_SPOKEN, word)]
    letters = sum(map(len, words))
    if len(words) == 1:
        return bool(spoken) and (letters <= 16 or len(re.findall(rb"(?i)[aeiouy]", run)) >= 0.3 * letters)
    numbers = len(re.findall(rb"\d+", run))
    return numbers <= 1 + len(run) // 20 and sum(map(len, spoken)) >= 0.8 * letters and letters >= 2.7 * len(words)
