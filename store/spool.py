"""Room for more bytes than memory should hold.

What spills goes to a nameless temporary file under a key that lives only in this process, so
neither a secret awaiting redaction nor the content of an encrypted cassette is ever on disk in
the clear.
"""

from __future__ import annotations

import os
import weakref
from typing import NamedTuple

from retape.errors import CassetteError
from retape.store.framing import write_all

_PAGE = 1 << 15
"""Small items are written together, in pages of about this size."""


class Spilled(NamedTuple):
    page: _Page
    start: int
    stop: int


type Kept = bytes | Spilled


def fetch(kept: Kept) -> bytes:
    return kept if isinstance(kept, bytes) else kept.page.read()[kept.start : kept.stop]


class Spool:
    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._page: _Page | None = None

    def keep(self, data: bytes) -> Kept:
        """`data` itself while the memory budget lasts; after that, a reference to it."""
        if len(data) <= self._budget:
            self._budget -= len(data)
            return data
        try:
            page = self._page = self._page or _Page(_Vault())
            if page.size + len(data) > _PAGE and page.size:
                page.write()
                page = self._page = _Page(page.vault)
        except OSError as error:
            raise CassetteError(
                f"cannot hold a large body in the temporary folder: {error.strerror}. "
                "Free some space there, or set TMPDIR."
            ) from None
        page.items.append(data)
        page.size += len(data)
        return Spilled(page, page.size - len(data), page.size)


class _Page:
    __slots__ = ("items", "offset", "size", "vault")

    def __init__(self, vault: _Vault) -> None:
        self.vault, self.size = vault, 0
        self.items: list[bytes] = []
        self.offset: int | None = None

    def write(self) -> None:
        self.offset, self.items = self.vault.append(b"".join(self.items)), []

    def read(self) -> bytes:
        return b"".join(self.items) if self.offset is None else self.vault.read(self.offset, self.size)


class _Vault:
    def __init__(self) -> None:
        import tempfile
        import threading

        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._cipher = AESGCM(os.urandom(16))
        self._file = tempfile.TemporaryFile(prefix="retape-", buffering=0)  # noqa: SIM115 (lives as long as the vault)
        weakref.finalize(self, self._file.close)
        self._last = (-1, b"")
        self._lock = threading.Lock()

    def append(self, data: bytes) -> int:
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            write_all(self._file, self._cipher.encrypt(offset.to_bytes(12), data, None))
            return offset

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            if self._last[0] != offset:
                self._file.seek(offset)
                self._last = offset, self._cipher.decrypt(offset.to_bytes(12), self._file.read(size + 16), None)
            return self._last[1]
