"""Redacting a command line. Nothing is matched against it, so even short secrets go."""

from __future__ import annotations

import re
from collections.abc import Sequence

from retape.redaction import names
from retape.redaction.contents import ContentRedactor
from retape.redaction.escapes import to_bytes, to_text

_FLAG = re.compile(rb"--?[\w-]+")
_ASSIGNMENT = re.compile(rb"""(?<![\w-])([\w-]{1,60}+)(=|: ?)((?:Bearer |Basic )?[^\s"'&;]+)""")
_SHORTEST = 3


def redacted_command(contents: ContentRedactor, command: Sequence[str]) -> list[str]:
    finder = contents.finder
    arguments = [to_bytes(argument) for argument in command]
    for flag, argument in zip([b"", *arguments], arguments, strict=False):
        named = [(found[1], found[3], found[2]) for found in _ASSIGNMENT.finditer(argument)]
        if _FLAG.fullmatch(flag) and not _FLAG.fullmatch(argument):
            named.append((flag, argument, b"="))
        for spelled, value, sign in named:
            name = to_text(spelled).lstrip("-")
            if (
                names.is_credential(name, value, in_url=False)
                or (sign == b"=" and name.isupper() and names.is_secret_variable(name))
                or (sign != b"=" and "-" in name and names.is_credential_header(name))
            ) and not (names.is_setting(to_text(value)) or value.startswith(b"$")):
                finder.credential(value, f"argument {name}")
    return [to_text(_without_any(contents.redacted(argument), finder.vault.secrets)) for argument in arguments]


def _without_any(argument: bytes, secrets: dict[bytes, bytes]) -> bytes:
    for secret, placeholder in secrets.items():
        if len(secret) >= _SHORTEST and secret in argument:
            argument = re.sub(rb"(?<![^\W_])%b(?![^\W_])" % re.escape(secret), placeholder, argument)
    return argument
