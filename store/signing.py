"""Ed25519 signatures over what OpenSSH's SSHSIG signs, so that `ssh-keygen -Y verify` can check them too."""

from __future__ import annotations

import binascii
import hashlib
import re
from collections.abc import Iterable

from retape.errors import InputError
from retape.store.access import is_private, key_lines, read_key_file, ssh_private_key
from retape.store.framing import Damage, Front
from retape.store.records import Record

CASSETTE = b"retape-cassette"
MARK = b"retape-mark"
"""SSHSIG namespaces: a signature made for one purpose is worth nothing for another."""

# A line of a .pub file, or of an allowed-signers file that has no options to honour.
_PUBLIC_KEY = re.compile(r"(?:[^\s=]+\s+)?ssh-ed25519\s+(AAAAC3NzaC1lZDI1NTE5AAAAI[A-Za-z0-9+/]{43})(?:\s|$)")


class Signer:
    def __init__(self, path: str) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        text = read_key_file(path, "--sign-key")
        if text.startswith("ssh-"):
            raise InputError(f"{path} is a public key. --sign-key takes the private one: the file without .pub")
        key = ssh_private_key(text, path)
        if not isinstance(key, Ed25519PrivateKey):
            raise InputError(f"{path} is not an ed25519 key. Make one with: ssh-keygen -t ed25519")
        self._key = key

    def fields(self, namespace: bytes, digest: bytes) -> Record:
        signature = self._key.sign(_signed(namespace, digest))
        return {"signer": self._key.public_key().public_bytes_raw(), "signature": signature}


def verified_signer(frame: Record, namespace: bytes, digest: bytes) -> str | None:
    """The fingerprint of the key that signed `digest`, or None if the frame has no signature."""
    if "signer" not in frame:
        return None
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        Ed25519PublicKey.from_public_bytes(frame["signer"]).verify(frame["signature"], _signed(namespace, digest))
    except InvalidSignature:
        raise Damage("a signature does not match what it covers, so it was edited") from None
    return _fingerprint(_strings(b"ssh-ed25519", frame["signer"]))


def mark_digest(front: Front, mark: bytes) -> bytes:
    return hashlib.sha256(front.digest + mark).digest()


def trusted_signers(trust: Iterable[str]) -> frozenset[str]:
    """The fingerprints of the keys in these files. Each file must hold at least one."""
    fingerprints = set()
    for path in trust:
        text = path if path.startswith("ssh-") and " " in path else read_key_file(path, "--trust")
        if is_private(text):
            raise InputError(f"{path} is a private key. --trust takes the public one, such as {path}.pub")
        keys = [found[1] for line in key_lines(text) if (found := _PUBLIC_KEY.match(line))]
        if not keys:
            raise InputError(f"{path} holds no line of the form 'ssh-ed25519 AAAA...'. Give --trust a .pub file.")
        fingerprints |= {_fingerprint(binascii.a2b_base64(key)) for key in keys}
    return frozenset(fingerprints)


def _signed(namespace: bytes, digest: bytes) -> bytes:
    return b"SSHSIG" + _strings(namespace, b"", b"sha256", digest)


def _strings(*values: bytes) -> bytes:
    return b"".join(len(value).to_bytes(4) + value for value in values)


def _fingerprint(key: bytes) -> str:
    return "SHA256:" + binascii.b2a_base64(hashlib.sha256(key).digest()).decode().rstrip("=\n")
