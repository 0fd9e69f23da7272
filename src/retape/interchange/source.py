"""Reads a file to import: its bytes, JSON documents and typed fields, within limits on size and depth."""

from __future__ import annotations

import base64
import contextlib
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any

from retape.errors import InputError, LimitError
from retape.jsontext.values import DEPTH_LIMIT, containers_at
from retape.proxy.codings import decoder

_NAMES: dict[type, str] = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "an object"}
_LARGEST = 1 << 62

FILE_LIMIT = 2 << 30

_GROWTH = 100
_LEAST_ALLOWANCE = 32 << 20
_PIECE = 1 << 20
_COMPRESSED = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x78\xda": "deflate", b"\x78\x9c": "deflate"}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_SPACE = re.compile(r"[\s\ufeff]*")


class Malformed(Exception):
    """Says what is wrong and where. It never quotes the file, which has not been redacted yet."""


class Fields:
    """An object. A member that is missing or null gives the default, and is refused if there is none."""

    def __init__(self, value: Any, path: str = "") -> None:
        if not isinstance(value, dict):
            raise Malformed(f"{path or 'the document'} is not an object")
        self.values: dict[str, Any] = value
        self.path = path

    def __contains__(self, name: str) -> bool:
        return self.values.get(name) is not None

    def place(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def wrong(self, name: str, problem: str) -> Malformed:
        return Malformed(f"{self.place(name)} {problem}")

    def get[T](self, name: str, type_: type[T], default: T | None = None) -> T:
        value = self.values.get(name)
        if value is None and default is not None:
            return default
        if type(value) is not type_ or (isinstance(value, int) and abs(value) > _LARGEST):
            raise self.wrong(name, "is missing" if value is None else f"is not {_NAMES[type_]}")
        return value

    def optional[T](self, name: str, type_: type[T]) -> T | None:
        return self.get(name, type_) if name in self else None

    def text(self, name: str) -> str:
        return self.get(name, str, "")

    def number(self, name: str, default: float = 0.0) -> float:
        value = self.values.get(name)
        if value is not None and (type(value) not in (int, float) or not abs(value) < _LARGEST):
            raise self.wrong(name, "is not a number")
        return default if value is None else float(value)

    def choice[T: StrEnum](self, name: str, default: T) -> T:
        try:
            return type(default)(self.get(name, str, default.value))
        except ValueError:
            raise self.wrong(name, f"is not one of: {', '.join(type(default))}") from None

    def decoded(self, name: str) -> bytes:
        try:
            return base64.b64decode("".join(self.text(name).split()), validate=True)
        except ValueError:
            raise self.wrong(name, "is not base64") from None

    def child(self, name: str) -> Fields:
        return Fields(self.get(name, dict, {}), self.place(name))

    def children(self, name: str) -> Iterator[Fields]:
        place = self.place(name)
        return (Fields(item, f"{place}[{index}]") for index, item in enumerate(self.get(name, list, [])))

    def items[T](self, name: str, type_: type[T]) -> list[T]:
        items = self.get(name, list, [])
        return [Fields({name: item}, self.path).get(name, type_) for item in items]

    def texts(self, name: str) -> dict[str, str]:
        child = self.child(name)
        return {key: child.get(key, str) for key in child.values}


class SourceFile:
    """A file, and how much it may grow: by its own compression, that of the bodies in it, and YAML's aliases."""

    def __init__(self, path: str) -> None:
        self.name = "standard input" if path == "-" else path
        data = self._read(path)
        self._allowance = self._limit = min(max(len(data) * _GROWTH, _LEAST_ALLOWANCE), FILE_LIMIT)
        coding = next((coding for magic, coding in _COMPRESSED.items() if data.startswith(magic)), "")
        if decode := decoder(coding):
            try:
                packed, data = data, b"".join(self.bounded(decode(data)))
            except ValueError:
                raise InputError(f"{self.name} is damaged: its {coding} data is corrupt. Save it again.") from None
            if coding == "gzip" and not _ends_as_gzip(packed):
                raise InputError(f"{self.name} is cut short: its gzip data has no end. Save it again.")
        self._folder = None if path == "-" else Path(path).parent
        self._archive: tuple[zipfile.ZipFile, str] | None = None
        """The zip file that holds the HAR, and the HAR's folder in it."""
        self._attachments: dict[str, bytes | None] = {}
        self.data = self._har_in_zip(data) if data.startswith(b"PK\x03\x04") else data

    def attachment(self, name: str) -> bytes | None:
        """A body that was saved as a file of its own. None unless it is in this file's folder, or below it."""
        if name not in self._attachments:
            self._attachments[name] = data = self._read_attachment(name)
            if self._archive is None:
                self._allowance += len(data or b"") * _GROWTH
        self.spend(len(self._attachments[name] or b""))
        return self._attachments[name]

    def _read_attachment(self, name: str) -> bytes | None:
        with contextlib.suppress(KeyError, *_ZIP_ERRORS):
            if self._archive is not None:
                return self._unzipped(self._archive[0], self._archive[1] + name)
            if self._folder is not None:
                path = (self._folder / name).resolve()
                if path.is_relative_to(self._folder.resolve()) and path.is_file():
                    return self._read(str(path))
        return None

    def _har_in_zip(self, data: bytes) -> bytes:
        """Playwright saves a HAR and its bodies this way. Any other zip file is returned as it is."""
        try:
            archive = zipfile.ZipFile(io.BytesIO(data))
            names = [name for name in archive.namelist() if name.endswith(".har") and not name.startswith("__MACOSX/")]
            if len(names) > 1:
                raise InputError(f"{self.name} holds {len(names)} HAR files. Unpack it, and import the folder.")
            if not names:
                return data
            self._archive = archive, "".join(names[0].rpartition("/")[:2])
            return self._unzipped(archive, names[0])
        except _ZIP_ERRORS:
            raise InputError(f"{self.name} is a zip file that is damaged or encrypted. Save it again.") from None

    def _unzipped(self, archive: zipfile.ZipFile, name: str) -> bytes:
        # Python unpacks the other methods without a bound.
        if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{self.name} is a zip file that does not use deflate. Unpack it, and import the HAR.")
        with archive.open(name) as file:
            return b"".join(self.bounded(iter(lambda: file.read(_PIECE), b"")))

    def _read(self, path: str) -> bytes:
        data = bytearray()
        try:
            with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
                while len(data) <= FILE_LIMIT and (piece := file.read(_PIECE)):
                    data += piece
        except OSError as error:
            raise InputError(
                f"cannot read {self.name}: {error.strerror}. Check the path and its permissions."
            ) from None
        if len(data) > FILE_LIMIT:
            raise LimitError(f"{self.name} is larger than {FILE_LIMIT >> 30} GB. Split it, and import each part.")
        return bytes(data)

    def bounded(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            self.spend(len(piece))
            yield piece

    def spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise LimitError(
                f"{self.name} expands to more than {self._limit >> 20:,} MB, the limit for a "
                "file of its size. If you trust it, save it without compression or aliases, and import that."
            )


def _ends_as_gzip(packed: bytes) -> bool:
    """For data that is known to unpack within the limits."""
    try:
        with gzip.open(io.BytesIO(packed)) as file:
            while file.read(_PIECE):
                pass
    except EOFError:
        return False
    except gzip.BadGzipFile:  # padding after the end
        pass
    return True


def json_documents(text: str) -> list[Any]:
    """One document, or several in a row, as in JSON Lines."""
    documents, at, decode = [], 0, json.JSONDecoder(strict=False).raw_decode
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            document, at = decode(text, space.end())
        except json.JSONDecodeError as error:
            cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
            problem = "is cut short" if cut else "breaks"
            raise Malformed(f"its JSON {problem} at line {error.lineno}, column {error.colno}") from None
        except RecursionError:
            raise too_deep() from None
        except ValueError:
            raise Malformed("it holds a number with thousands of digits") from None
        if any(containers_at(document, DEPTH_LIMIT)):
            raise too_deep()
        documents.append(document)
    return documents


def too_deep() -> Malformed:
    return Malformed(f"it is nested more than {DEPTH_LIMIT} deep")
