"""The keys that sign, encrypt, decrypt and verify cassettes. No message quotes a key file: it may be private."""

from __future__ import annotations

import functools
import os
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from retape.errors import CassetteError, InputError
from retape.store.cassette import Cassette
from retape.textfile import decode_text

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.serialization import SSHPrivateKeyTypes

_SIZE_LIMIT = 1 << 20


@dataclass(frozen=True, slots=True)
class Access:
    sign_key: str | None = None
    """Path of an OpenSSH ed25519 private key."""
    recipients: tuple[str, ...] = ()
    """age or SSH public keys, or paths of files that list them."""
    identity: tuple[str, ...] = ()
    """Paths of age or SSH private keys."""
    trust: tuple[str, ...] = ()
    """Paths of OpenSSH public keys. If any is given, a cassette must be signed by one of them."""


NO_KEYS = Access()


def check_plaintext(cassette: Cassette, plaintext: bool, output: str) -> None:
    """Call before any of the cassette's content goes to `output`, a file that is not encrypted."""
    if cassette.encrypted and not plaintext:
        raise CassetteError(
            f"{cassette.name} is encrypted, and {output} would hold its content in the clear. "
            "Pass --plaintext if you mean that."
        )


def access_for_copy(parent: Cassette, access: Access, plaintext: bool = False) -> Access:
    """The keys for writing a copy of `parent`. By default it is encrypted to the same recipients."""
    if plaintext:
        return replace(access, recipients=())
    if parent.encrypted and not access.recipients:
        return replace(access, recipients=parent.recipients)
    return access


def read_key_file(path: str, flag: str) -> str:
    if "PRIVATE KEY" in path or "AGE-SECRET-KEY-" in path.upper():
        raise InputError(f"{flag} was given a private key itself. Put the key in a file, and give the path.")
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return decode_text(file.read(_SIZE_LIMIT), path).replace("\r\n", "\n").strip() + "\n"
    except OSError as error:
        raise InputError(f"cannot read {path} for {flag}: {error.strerror}. Give the path of a key file.") from None


def key_lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]


def is_private(text: str) -> bool:
    return "PRIVATE KEY-----" in text or "AGE-SECRET-KEY-" in text


@functools.lru_cache(maxsize=16)
def ssh_private_key(text: str, path: str) -> SSHPrivateKeyTypes:
    """Asks once for the passphrase, if the key has one."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_ssh_private_key

    try:
        return load_ssh_private_key(text.encode(), None)
    except TypeError:
        pass
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(
            f"{path} is not an OpenSSH private key that Retape can use. Make one with: ssh-keygen -t ed25519"
        ) from None
    if sys.stdin is None or not sys.stdin.isatty():
        raise InputError(f"{path} has a passphrase, and there is no terminal to ask for it. Use a key without one.")
    from getpass import getpass

    try:
        return load_ssh_private_key(text.encode(), getpass(f"Passphrase for {path}: ").encode())
    except (TypeError, ValueError, EOFError, UnsupportedAlgorithm):
        raise InputError(f"that is not the passphrase of {path}. Try again.") from None
