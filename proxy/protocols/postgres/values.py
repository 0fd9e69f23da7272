"""Postgres values as JSON, and back exactly. A value is the same JSON in the text and the binary format.

Numbers, booleans and arrays are JSON's own, bytea is a blob, and the rest is text as Postgres spells it.
`{"raw": …}` holds, one character for each byte, a value that would not come back exactly in any other form.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
import struct
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple

import orjson

from retape.proxy.protocols import blobs
from retape.proxy.protocols.calls import UNREADABLE

type Decode = Callable[[bytes], Any]
type Encode = Callable[[Any], bytes]

_JSON_TYPES = (114, 3802)
_EPOCH = datetime(2000, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_SPECIAL_NUMERICS = {0xC000: "NaN", 0xD000: "Infinity", 0xF000: "-Infinity"}
_ARRAY_TOKEN = re.compile(r'[{}]|"(?:[^"\\]|\\.)*+"?|[^{},"]+', re.DOTALL)
_BARE_ELEMENT = re.compile(r'[^\s{},"\\]+', re.ASCII)
_DIMENSIONS = 6


class _Codec(NamedTuple):
    decode: Decode
    encode: Encode


class _Type(NamedTuple):
    text: _Codec
    binary: _Codec


def _spelled(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else orjson.dumps(value)


_TEXT = _Codec(bytes.decode, _spelled)


def _integer(code: str) -> _Type:
    layout = struct.Struct(f"!{code}")
    return _Type(
        _Codec(lambda data: int(data[:20]) if len(data) < 19 else _long(data), _spelled),
        _Codec(lambda data: layout.unpack(data)[0], lambda value: layout.pack(int(value))),
    )


def _long(data: bytes) -> int:
    if not -(1 << 63) <= (number := int(data[:21])) < 1 << 63:
        raise ValueError("not a bigint")
    return number


def _float_text(value: Any) -> bytes:
    return _spelled(value) if isinstance(value, str) else repr(value).removesuffix(".0").encode()


def _finite(number: float) -> float | str:
    return number if math.isfinite(number) else {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[repr(number)]


def _single(data: bytes) -> float | str:
    """The shortest decimal that is this 32-bit float."""
    [number] = struct.unpack("!f", data)
    shorter = (float(f"{number:.{digits}g}") for digits in (6, 7, 8, 9))
    return _finite(next((each for each in shorter if struct.pack("!f", each) == data), number))


def _float(code: str, decode: Decode) -> _Type:
    text = _Codec(lambda data: _finite(float(data)), _float_text)
    return _Type(text, _Codec(decode, lambda value: struct.pack(f"!{code}", float(value))))


def _read_numeric(data: bytes) -> str:
    count, weight, sign, scale = struct.unpack_from("!HhHH", data)
    if sign in _SPECIAL_NUMERICS:
        return _SPECIAL_NUMERICS[sign]
    digits = "".join(f"{group:04}" for group in struct.unpack_from(f"!{count}H", data, 8))
    point = (weight + 1) * 4
    whole, part = (digits[:point].ljust(point, "0"), digits[point:]) if point > 0 else ("", "0" * -point + digits)
    return "-" * bool(sign) + (whole.lstrip("0") or "0") + (f".{part.ljust(scale, '0')[:scale]}" if scale else "")


def _write_numeric(value: Any) -> bytes:
    text = str(value)
    for sign, name in _SPECIAL_NUMERICS.items():
        if text == name:
            return struct.pack("!HhHH", 0, 0, sign, 0)
    whole, _, part = text.removeprefix("-").partition(".")
    whole = "0" * (-len(whole) % 4) + whole
    digits = whole + part + "0" * (-len(part) % 4)
    groups = [int(digits[at : at + 4]) for at in range(0, len(digits), 4)]
    used = [index for index, group in enumerate(groups) if group]
    groups, weight = (groups[used[0] : used[-1] + 1], len(whole) // 4 - 1 - used[0]) if used else ([], 0)
    return struct.pack(f"!HhHH{len(groups)}H", len(groups), weight, 0x4000 * text.startswith("-"), len(part), *groups)


def _trimmed(moment: str) -> str:
    return moment.rstrip("0") if "." in moment else moment


def _counted(code: str, spell: Callable[[int], str], count: Callable[[str], int]) -> _Type:
    """A type that is a count of days or microseconds, whose extremes are the infinities."""
    layout = struct.Struct(f"!{code}")
    most = (1 << layout.size * 8 - 1) - 1
    names, numbers = {most: "infinity", -most - 1: "-infinity"}, {"infinity": most, "-infinity": -most - 1}

    def decode(data: bytes) -> str:
        [number] = layout.unpack(data)
        return names.get(number) or spell(number)

    return _Type(_TEXT, _Codec(decode, lambda value: layout.pack(numbers.get(value) or count(value))))


def _timestamp(microseconds: int) -> str:
    return _trimmed((_EPOCH + microseconds * _MICROSECOND).isoformat(" "))


def _microseconds(text: str) -> int:
    moment = datetime.fromisoformat(text)
    return (moment - (_EPOCH.replace(tzinfo=UTC) if moment.tzinfo else _EPOCH)) // _MICROSECOND


def _time_of_day(text: str) -> int:
    return (datetime.combine(_EPOCH, time.fromisoformat(text)) - _EPOCH) // _MICROSECOND


def _read_interval(data: bytes) -> str:
    microseconds, days, months = struct.unpack("!qii", data)
    return f"{months} mons {days} days {microseconds} microseconds"


def _write_interval(value: str) -> bytes:
    months, days, microseconds = map(int, value.split()[::2])
    return struct.pack("!qii", microseconds, days, months)


def _read_uuid(data: bytes) -> str:
    digits = data.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def _read_other(data: bytes) -> Any:
    """pgvector's type has no fixed number, so it is known by its layout."""
    if len(data) > 4 and len(data) == 4 + 4 * int.from_bytes(data[:2]) and data[2:4] == b"\0\0":
        return {"vector": [_single(data[at : at + 4]) for at in range(4, len(data), 4)]}
    return blobs.to_json(data)


def _write_other(value: Any) -> bytes:
    if isinstance(value, dict) and "vector" in value:
        return struct.pack(f"!HH{len(value['vector'])}f", len(value["vector"]), 0, *map(float, value["vector"]))
    return blobs.from_json(value)


def _boolean(true: bytes, false: bytes) -> _Codec:
    return _Codec(lambda data: data == true, lambda value: {True: true, False: false}[value])


def _text_array(element: _Codec) -> _Codec:
    def decode(data: bytes) -> Any:
        stack: list[list[Any]] = [[]]
        for token in _ARRAY_TOKEN.findall(data.decode()):
            if token == "{":
                stack[-1].append([])
                stack.append(stack[-1][-1])
                if len(stack) > _DIMENSIONS + 1:
                    raise ValueError("too many dimensions")
            elif token == "}":
                stack.pop()
            else:
                text = re.sub(r"(?s)\\(.)", r"\1", token[1:-1]) if token[0] == '"' else token
                stack[-1].append(None if token == "NULL" else element.decode(text.encode()))
        return stack[0][0]

    def spell(value: Any) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, list):
            return f"{{{','.join(map(spell, value))}}}"
        text = element.encode(value).decode()
        if _BARE_ELEMENT.fullmatch(text) and text.upper() != "NULL":
            return text
        return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))

    return _Codec(decode, lambda value: (value if isinstance(value, str) else spell(value)).encode())


def _binary_array(oid: int, element: _Codec) -> _Codec:
    def decode(data: bytes) -> Any:
        [count] = struct.unpack_from("!I", data)
        if count > _DIMENSIONS:
            raise ValueError("too many dimensions")
        lengths = struct.unpack_from(f"!{count * 2}i", data, 12)[::2]
        items = [each if each is None else element.decode(each) for each in fields(data, 12 + count * 8)]
        for length in reversed(lengths[1:]):
            items = [items[at : at + length] for at in range(0, len(items), length)]
        return items

    def encode(value: Any) -> bytes:
        lengths, items = [], [value]
        while value and isinstance(items[0], list):
            lengths.append(len(items[0]))
            items = [item for inner in items for item in inner]
        if not lengths and value != []:
            raise ValueError("not an array")
        items = items if lengths else []
        bounds = [number for length in lengths for number in (length, 1)]
        head = struct.pack(f"!iiI{len(bounds)}i", len(lengths), None in items, oid, *bounds)
        return head + b"".join([field(each if each is None else element.encode(each)) for each in items])

    return _Codec(decode, encode)


def fields(data: bytes, place: int) -> Iterator[bytes | None]:
    """The length-prefixed values from `place` to the end."""
    while place < len(data):
        size = int.from_bytes(data[place : place + 4], signed=True)
        place += 4 + max(size, 0)
        if place > len(data):
            raise ValueError("a value is longer than its message")
        yield None if size < 0 else data[place - size : place]


def field(data: bytes | None) -> bytes:
    return b"\xff\xff\xff\xff" if data is None else len(data).to_bytes(4) + data


_STRING = _Type(_TEXT, _TEXT)
_OTHER = _Type(_TEXT, _Codec(_read_other, _write_other))
_SCALARS: list[tuple[int, int, _Type]] = [
    # The numbers of the type and of its array, from pg_type.
    (16, 1000, _Type(_boolean(b"t", b"f"), _boolean(b"\1", b"\0"))),
    (17, 1001, _Type(
        _Codec(lambda data: blobs.to_json(bytes.fromhex(data[2:].decode())),
               lambda value: b"\\x" + blobs.from_json(value).hex().encode()),
        _Codec(blobs.to_json, blobs.from_json),
    )),
    (18, 1002, _STRING), (19, 1003, _STRING), (25, 1009, _STRING), (114, 199, _STRING), (142, 143, _STRING),
    (1042, 1014, _STRING), (1043, 1015, _STRING),
    (20, 1016, _integer("q")), (21, 1005, _integer("h")), (23, 1007, _integer("i")), (26, 1028, _integer("I")),
    (700, 1021, _float("f", _single)),
    (701, 1022, _float("d", lambda data: _finite(struct.unpack("!d", data)[0]))),
    (1082, 1182, _counted("i", lambda days: str(_EPOCH.date() + timedelta(days)),
                          lambda text: (date.fromisoformat(text) - _EPOCH.date()).days)),
    (1083, 1183, _counted("q", lambda count: _timestamp(count)[11:], _time_of_day)),
    (1114, 1115, _counted("q", _timestamp, _microseconds)),
    (1184, 1185, _counted("q", lambda count: f"{_timestamp(count)}+00", _microseconds)),
    (1186, 1187, _Type(_TEXT, _Codec(_read_interval, _write_interval))),
    (1700, 1231, _Type(_TEXT, _Codec(_read_numeric, _write_numeric))),
    (2950, 2951, _Type(_TEXT, _Codec(_read_uuid, lambda value: bytes.fromhex(value.replace("-", ""))))),
    (3802, 3807, _Type(_TEXT, _Codec(lambda data: data[1:].decode(), lambda value: b"\1" + _spelled(value)))),
]  # fmt: skip
_TYPES = {oid: type_ for oid, _, type_ in _SCALARS} | {
    array: _Type(_text_array(type_.text), _binary_array(oid, type_.binary)) for oid, array, type_ in _SCALARS
}


def _codec(oid: int, binary: bool) -> _Codec:
    return _TYPES.get(oid, _OTHER)[binary]


@functools.lru_cache(256)
def decoder(oid: int, binary: bool) -> Decode:
    """For a value in a row. The function never raises."""
    codec = _codec(oid, binary)

    def decode(data: bytes) -> Any:
        try:
            value = codec.decode(data)
            if codec is _TEXT or codec.encode(value) == data:
                return value
        except UNREADABLE:
            pass
        with contextlib.suppress(*UNREADABLE):
            if not binary and codec.encode(text := data.decode()) == data:
                return text
        return {"raw": data.decode("latin-1")}

    return decode


@functools.lru_cache(256)
def encoder(oid: int, binary: bool, recorded_binary: bool) -> Encode:
    """Some drivers change to the binary format once a connection has run a statement often enough."""
    encode = _codec(oid, binary).encode

    def write(value: Any) -> bytes:
        is_raw = type(value) is dict and value.keys() == {"raw"}
        if binary != recorded_binary and (is_raw or oid not in _TYPES):
            raise ValueError(f"a value of type {oid} was recorded in another format than the client now asks for")
        return value["raw"].encode("latin-1", "replace") if is_raw else encode(value)

    return write


def parameter(data: bytes | None, oid: int, binary: bool) -> Any:
    """A parameter is only ever compared, so JSON in it becomes part of the request, where its spelling is free."""
    if data is None:
        return None
    value = decoder(oid, binary)(data)
    if isinstance(value, dict) and "raw" in value:
        # Drivers spell some values in ways that the server does not.
        with contextlib.suppress(*UNREADABLE):
            if binary and (oid == 1700 or _is_plain_array(data, oid)):
                return _codec(oid, binary).decode(data)
            if not binary:
                return data.decode()
    if oid in _JSON_TYPES and isinstance(value, str) and value.startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            orjson.loads(value)
            return orjson.Fragment(value)
    return value


def _is_plain_array(data: bytes, oid: int) -> bool:
    """Whether this is an array of one dimension that counts from 1, whatever its flag for nulls says."""
    return any(oid == array for _, array, _ in _SCALARS) and data[:4] == data[16:20] == b"\0\0\0\1"
