"""Text files as editors save them: with or without a byte-order mark, in UTF-8 or UTF-16."""

import json
from pathlib import Path

from retape.errors import InputError


def decode_text(data: bytes, name: str) -> str:
    try:
        # UTF-32 is left out, so that binary files full of zeros are not taken for text.
        return data.decode(json.detect_encoding(data).replace("32", "16"))
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 or UTF-16 text (byte {error.start}). Save it as UTF-8.") from None


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
