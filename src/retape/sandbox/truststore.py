"""A PEM bundle as a Java key store, written directly: `keytool` takes a JVM's start-up per certificate."""

import binascii
import os
import re
import struct
import zlib
from pathlib import Path

_CERTIFICATE = rb"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----"
_MAGIC, _VERSION, _TRUSTED_CERTIFICATE = 0xFEEDFEED, 2, 2
_DIGEST_SALT = b"Mighty Aphrodite"


def java_trust_store(bundle: Path, folder: Path) -> Path:
    """A JKS file in `folder`, with an empty password, that trusts each certificate of `bundle`."""
    pem = bundle.read_bytes()
    path = folder / f"java-{zlib.crc32(pem):08x}.jks"
    if not path.exists():
        publish_file(path, _key_store(pem))
    return path


def publish_file(path: Path, content: bytes) -> None:
    """Write `path` so that a parallel run sees all of it or none."""
    draft = path.with_name(f"{path.name}.{os.urandom(6).hex()}")
    draft.write_bytes(content)
    draft.chmod(0o644)
    draft.replace(path)


def _key_store(pem: bytes) -> bytes:
    import hashlib

    certificates = [binascii.a2b_base64(text) for text in re.findall(_CERTIFICATE, pem, re.DOTALL)]
    store = bytearray(struct.pack(">III", _MAGIC, _VERSION, len(certificates)))
    for number, der in enumerate(certificates):
        store += struct.pack(">I", _TRUSTED_CERTIFICATE) + _text(f"ca{number}") + struct.pack(">Q", 0)
        store += _text("X.509") + struct.pack(">I", len(der)) + der
    return bytes(store) + hashlib.sha1(_DIGEST_SALT + store, usedforsecurity=False).digest()


def _text(value: str) -> bytes:
    return struct.pack(">H", len(value)) + value.encode()
