"""Encryption to age recipients.

age itself encrypts in 64 KB chunks and cannot flush, so a killed recorder would lose its last events. Here age
wraps a random key, and that key seals each flush of the stream as a block of its own.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from retape.errors import CassetteError, InputError
from retape.store.access import is_private, key_lines, read_key_file, ssh_private_key
from retape.store.framing import Damage, Front

try:
    import pyrage
except ImportError:
    raise CassetteError("encrypted cassettes need pyrage. Install it with: pip install 'retape[age]'") from None

_BLOCK = 1 << 20
_TAG = 16


def public_keys(recipients: Iterable[str]) -> list[str]:
    """Each recipient as a key without its comment, with files of keys read."""
    keys = []
    for given in recipients:
        if given.startswith(("age1", "ssh-")) and not os.path.exists(given):
            lines, where = [given], f"the recipient {given[:70]}"
        elif is_private(text := read_key_file(given, "--recipient")):
            raise InputError(f"{given} is a private key. --recipient takes the public one: age1... or a .pub file.")
        else:
            lines, where = key_lines(text) or [""], f"a line of {given}"
        for line in lines:
            keys.append(" ".join(line.split()[: 2 if line.startswith("ssh-") else 1]))
            _recipient(keys[-1], where)
    return list(dict.fromkeys(keys))


def encrypt(data: bytes, keys: Iterable[str]) -> bytes:
    recipients = [_recipient(key, "a recipient of the cassette") for key in keys]
    try:
        encrypted: bytes = pyrage.encrypt(data, recipients)
    except pyrage.EncryptError as error:
        raise InputError(f"cannot encrypt to these recipients: {error}. Check --recipient.") from None
    return encrypted


class Identities:
    def __init__(self, paths: Iterable[str]) -> None:
        self._identities = [identity for path in paths for identity in _identities(path)]

    def decrypt(self, data: bytes) -> bytes | None:
        """None if it was not encrypted to any of them."""
        try:
            decrypted: bytes = pyrage.decrypt(data, self._identities)
        except (pyrage.DecryptError, OSError):
            return None
        return decrypted


class Blocks:
    """The encrypted stream: numbered blocks, each after its length, and a length of 0 at the end."""

    END = bytes(4)

    def __init__(self, key: bytes, front: Front) -> None:
        self._cipher, self._bound_to, self._count = ChaCha20Poly1305(key), front.digest, 0

    def seal(self, data: bytes) -> bytes:
        parts = []
        for start in range(0, len(data), _BLOCK):
            sealed = self._cipher.encrypt(self._nonce(), data[start : start + _BLOCK], self._bound_to)
            parts += [len(sealed).to_bytes(4), sealed]
        return b"".join(parts)

    def open(self, read: Callable[[int], bytes]) -> Iterator[bytes]:
        """A last block that was cut is left out."""
        while len(prefix := read(4)) == 4 and (size := int.from_bytes(prefix)):
            if size > _BLOCK + _TAG:
                raise Damage(f"an encrypted block claims {size:,} bytes")
            if len(sealed := read(size)) < size:
                return
            try:
                yield self._cipher.decrypt(self._nonce(), sealed, self._bound_to)
            except InvalidTag:
                raise Damage("an encrypted block was changed") from None

    def _nonce(self) -> bytes:
        self._count += 1
        return self._count.to_bytes(12)


def _recipient(key: str, where: str) -> Any:
    try:
        return (pyrage.ssh if key.startswith("ssh-") else pyrage.x25519).Recipient.from_str(key)
    except (pyrage.RecipientError, UnicodeError):
        raise InputError(
            f"{where} is not a public key that age can use. Give an age1..., ssh-ed25519 or ssh-rsa key."
        ) from None


def _identities(path: str) -> Sequence[Any]:
    text = read_key_file(path, "--identity")
    try:
        if "OPENSSH PRIVATE KEY" in text:
            text = (
                ssh_private_key(text, path).private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
            )
        if "PRIVATE KEY-----" in text:
            return [pyrage.ssh.Identity.from_buffer(text.encode())]
        return [pyrage.x25519.Identity.from_str(line) for line in key_lines(text) or [""]]
    except pyrage.IdentityError:
        raise InputError(
            f"{path} is not an age identity, nor an ed25519 or RSA private key. "
            "--identity takes the private key, as age-keygen or ssh-keygen wrote it."
        ) from None
