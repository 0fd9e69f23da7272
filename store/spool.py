"""Room for more bytes than memory should hold.

What spills goes to a nameless temporary file under a key that lives only in this process, so
neither a secret awaiting redaction nor the content of an encrypted cassette is ever on disk in
the clear.
"""

from __future__ import annotations

import os
import weakref
from typing import IO, NamedTuple

from retape.errors import CassetteError


class Spilled(NamedTuple):
    spool: Spool
    offset: int
    size: int


type Kept = bytes | Spilled


def fetch(kept: Kept) -> bytes:
    return kept if isinstance(kept, bytes) else kept.spool.read(kept)


class Spool:
    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._file: IO[bytes] | None = None
        self._end = 0

    def keep(self, data: bytes) -> Kept:
        """`data` itself while the memory budget lasts; after that, a reference to it."""
        if len(data) <= self._budget:
            self._budget -= len(data)
            return data
        try:
            file = self._file or self._open()
            sealed = self._cipher.encrypt(self._end.to_bytes(12), data, None)
            file.seek(self._end)
            file.write(sealed)
            file.flush()
        except OSError as error:
            raise CassetteError(
                f"cannot hold a large body in the temporary folder: {error.strerror}. "
                "Free some space there, or set TMPDIR."
            ) from None
        spilled = Spilled(self, self._end, len(sealed))
        self._end += len(sealed)
        return spilled

    def read(self, spilled: Spilled) -> bytes:
        assert self._file is not None
        self._file.seek(spilled.offset)
        return self._cipher.decrypt(spilled.offset.to_bytes(12), self._file.read(spilled.size), None)

    def _open(self) -> IO[bytes]:
        import tempfile

        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._cipher = AESGCM(os.urandom(16))
        self._file = tempfile.TemporaryFile(prefix="retape-")  # noqa: SIM115 (lives as long as the spool)
        weakref.finalize(self, self._file.close)
        return self._file
