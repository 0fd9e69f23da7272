"""The messages of Postgres's protocol, version 3.0: their bytes, and the items of an answer that stand for them."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from retape.proxy.protocols import blobs
from retape.proxy.protocols.calls import Items
from retape.proxy.protocols.postgres import values

VERSION = 3 << 16
CANCEL_REQUEST, SSL_REQUEST, GSS_REQUEST = 80877102, 80877103, 80877104

_COLUMN = struct.Struct("!IhIhih")
_COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_FIELD_NAMES = {
    "S": "localSeverity", "V": "severity", "C": "code", "M": "message", "D": "detail", "H": "hint", "P": "position",
    "p": "internalPosition", "q": "internalQuery", "W": "where", "s": "schema", "t": "table", "c": "column",
    "d": "dataType", "n": "constraint", "F": "file", "L": "line", "R": "routine",
}  # fmt: skip
_FIELD_CODES = {name: code for code, name in _FIELD_NAMES.items()}


def message(kind: bytes, payload: bytes = b"") -> bytes:
    return kind + (len(payload) + 4).to_bytes(4) + payload


def text(data: bytes) -> Any:
    """Text in the client's encoding, as JSON."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"bytes": data.decode("latin-1")}


def string(value: Any) -> bytes:
    """The reverse of `text`, with its terminator."""
    return blobs.from_json(value).replace(b"\0", b"") + b"\0"


@functools.lru_cache(256)
def _numbers(count: int, code: str) -> struct.Struct:
    return struct.Struct(f"!{count}{code}")


class Cursor:
    """Reads the fields of one message. Raises ValueError or struct.error at its end."""

    def __init__(self, data: bytes) -> None:
        self.data, self.place = data, 0

    def string(self) -> bytes:
        start, self.place = self.place, self.data.index(b"\0", self.place) + 1
        return self.data[start : self.place - 1]

    def numbers(self, code: str, count: int | None = None) -> tuple[int, ...]:
        """`count` numbers, or as many as a count before them says."""
        if count is None:
            [count] = _numbers(1, "H").unpack_from(self.data, self.place)
            self.place += 2
        found = (numbers := _numbers(count, code)).unpack_from(self.data, self.place)
        self.place += numbers.size
        return found

    def values(self) -> list[bytes | None]:
        found: list[bytes | None] = []
        for _ in range(self.numbers("H", 1)[0]):
            [size] = self.numbers("i", 1)
            self.place += max(size, 0)
            if self.place > len(self.data):
                raise ValueError("a value is longer than its message")
            found.append(None if size < 0 else self.data[self.place - size : self.place])
        return found


@dataclass(slots=True, eq=False)
class Prepared:
    """A statement that the client has parsed."""

    name: bytes
    sql: bytes
    declared: tuple[int, ...]
    """The types that the client gave its parameters."""
    inferred: Sequence[int] = ()
    """Those that the server gave them, if the client has asked."""

    def parse(self) -> bytes:
        types = struct.pack(f"!H{len(self.declared)}I", len(self.declared), *self.declared)
        return message(b"P", b"%b\0%b\0%b" % (self.name, self.sql, types))


@dataclass(slots=True, eq=False)
class Portal:
    """A statement with its parameters."""

    name: bytes
    statement: Prepared
    bind: bytes
    """The payload of the client's Bind."""
    parameters: list[Any]
    formats: tuple[int, ...]
    fetched: int = 0
    """How many times it has been executed."""


class Work(NamedTuple):
    """What the relay is to send for a call."""

    raw: bytes = b""
    """Whole messages."""
    statement: Prepared | None = None
    """Must have been parsed before `raw` is sent."""
    portal: Portal | None = None
    """Must have been bound."""
    syncs: bool = True
    """Whether the answer ends with ReadyForQuery, and not with the end of one Execute."""
    describes: bool = False
    """Whether it only describes."""


def is_binary(formats: Sequence[int], index: int) -> bool:
    """No format means text for all, and one applies to all."""
    return bool(formats[index if len(formats) > 1 else 0]) if formats else False


def decoded_parameters(given: list[bytes | None], types: Sequence[int], formats: Sequence[int]) -> list[Any]:
    return [
        values.parameter(data, types[index] if index < len(types) else 0, is_binary(formats, index))
        for index, data in enumerate(given)
    ]


def read_columns(payload: bytes) -> list[Items]:
    cursor, columns = Cursor(payload), []
    for _ in range(cursor.numbers("H", 1)[0]):
        name = text(cursor.string())
        table, number, oid, size, modifier, binary = _COLUMN.unpack_from(payload, cursor.place)
        cursor.place += _COLUMN.size
        rest = {"table": table, "number": number, "binary": bool(binary)}
        columns.append({"name": name, "type": oid, "size": size} | {key: each for key, each in rest.items() if each})
        if modifier != -1:
            columns[-1]["modifier"] = modifier
    return columns


def write_columns(columns: list[Items], binary: Sequence[bool]) -> bytes:
    described = [
        string(each["name"])
        + _COLUMN.pack(
            each.get("table", 0),
            each.get("number", 0),
            each["type"],
            each.get("size", -1),
            each.get("modifier", -1),
            form,
        )
        for each, form in zip(columns, binary, strict=True)
    ]
    return message(b"T", len(columns).to_bytes(2) + b"".join(described))


def row_names(columns: list[Items]) -> list[str]:
    """The members of a row. A column whose name is taken, or is not UTF-8, gets its position as well."""
    names: dict[str, None] = {}
    for position, column in enumerate(columns, 1):
        name = column["name"] if isinstance(column["name"], str) else f"#{position}"
        while name in names:
            name += f"#{position}"
        names[name] = None
    return list(names)


class RowReader:
    def __init__(self, columns: list[Items]) -> None:
        self._names = row_names(columns)
        self._decoders = [values.decoder(column["type"], "binary" in column) for column in columns]

    def read(self, payload: bytes) -> Items:
        cells = zip(self._names, self._decoders, values.fields(payload, 2), strict=True)
        return {name: None if data is None else decode(data) for name, decode, data in cells}


class RowWriter:
    def __init__(self, columns: list[Items], binary: Sequence[bool]) -> None:
        self._count = len(columns).to_bytes(2)
        self._cells = [
            (name, values.encoder(column["type"], form, "binary" in column))
            for name, column, form in zip(row_names(columns), columns, binary, strict=True)
        ]

    def write(self, row: Items) -> bytes:
        """A member that a redaction rule has removed is null."""
        cells = [
            values.field(None if (each := row.get(name)) is None else encode(each)) for name, encode in self._cells
        ]
        return message(b"D", self._count + b"".join(cells))


def layout(columns: list[Items], formats: Sequence[int] | None) -> tuple[bytes, RowWriter]:
    """The RowDescription and the writer of its rows. Without `formats`, columns are as they were recorded."""
    return _layout(orjson.dumps(columns), formats)


@functools.lru_cache(256)
def _layout(spelled: bytes, formats: Sequence[int] | None) -> tuple[bytes, RowWriter]:
    columns = orjson.loads(spelled)
    binary = ["binary" in each if formats is None else is_binary(formats, index) for index, each in enumerate(columns)]
    return write_columns(columns, binary), RowWriter(columns, binary)


def read_report(payload: bytes) -> Items:
    """An error or a notice."""
    report = {_FIELD_NAMES.get(code := chr(each[0]), code): text(each[1:]) for each in payload.split(b"\0") if each}
    if report.get("localSeverity") == report.get("severity"):
        report.pop("localSeverity", None)
    return report


def write_report(kind: bytes, report: Items) -> bytes:
    report = {"localSeverity": report.get("severity", "ERROR"), "severity": "ERROR", "code": "XX000"} | report
    fields = (_FIELD_CODES.get(name, name[:1]).encode("latin-1") + string(value) for name, value in report.items())
    return message(kind, b"".join(fields) + b"\0")


def read_unasked(kind: bytes, payload: bytes) -> tuple[str, Any]:
    """A notice, a changed setting or a notification, which the server may send at any time."""
    if kind == b"N":
        return "notice", read_report(payload)
    if kind == b"S":
        name, value, _ = payload.split(b"\0")
        return "settings", {name.decode(): text(value)}
    channel, content, _ = payload[4:].split(b"\0")
    return "notification", {"channel": text(channel), "payload": text(content), "pid": int.from_bytes(payload[:4])}


def write_unasked(name: str, value: Any) -> bytes:
    """Nothing for any other item."""
    if name == "notice":
        return write_report(b"N", value)
    if name == "settings":
        return b"".join([message(b"S", string(setting) + string(each)) for setting, each in value.items()])
    if name == "notification":
        return message(b"A", value.get("pid", 0).to_bytes(4) + string(value["channel"]) + string(value["payload"]))
    return b""


def read_copy_start(payload: bytes) -> Items:
    return {"binary": bool(payload[0]), "columns": int.from_bytes(payload[1:3])}


def write_copy_start(kind: bytes, start: Items) -> bytes:
    binary, count = bool(start["binary"]), start["columns"]
    return message(kind, struct.pack(f"!BH{count}H", binary, count, *[binary] * count))


def read_copied(payload: bytes, binary: bool) -> Any:
    """One row of a COPY TO. A binary one is split into its fields, so that redaction cannot spoil their lengths."""
    if not binary:
        return text(payload)
    row = payload.removeprefix(_COPY_HEADER)
    try:
        fields = list(values.fields(row, 2))
    except ValueError:
        fields = []
    if not fields or len(fields) != int.from_bytes(row[:2]):
        return {"bytes": payload.decode("latin-1")}
    cells = [each if each is None else blobs.to_json(each) for each in fields]
    return {"first" if len(row) < len(payload) else "fields": cells}


def write_copied(row: Any) -> bytes:
    if isinstance(row, dict) and (cells := row.get("first") or row.get("fields")):
        fields = b"".join([values.field(each if each is None else blobs.from_json(each)) for each in cells])
        return message(b"d", _COPY_HEADER * ("first" in row) + len(cells).to_bytes(2) + fields)
    return message(b"d", blobs.from_json(row))
