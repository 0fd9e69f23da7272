"""Bytes of no known type as JSON that matching and redaction can read, and back exactly.

text in UTF-8     "text"
MessagePack       {"msgpack": value}, with {"$bytes": …}, {"$map": [[key, value], …]} and {"$ext": N, "data": …}
anything else     {"bytes": "one character for each byte"}, so that text inside it stays visible
"""

from __future__ import annotations

import contextlib
import math
from typing import Any

import msgpack

_DEPTH_LIMIT = 60


class _Pairs(list[tuple[Any, Any]]):
    """A MessagePack map, whose keys may be of any type."""


def to_json(data: bytes, depth: int = 0) -> Any:
    if data[:1] >= b"\x80" and len(data) > 1:
        with contextlib.suppress(ValueError, TypeError, msgpack.UnpackException):
            tree = _tree(msgpack.unpackb(data, strict_map_key=False, object_pairs_hook=_Pairs), depth)
            if _packed(tree, msgpack.Packer()) == data:
                return {"msgpack": tree}
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"bytes": data.decode("latin-1")}


def from_json(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, int | float):
        return str(value).encode()
    if "msgpack" in value:
        return _packed(value["msgpack"], msgpack.Packer())
    return bytes(value["bytes"].encode("latin-1", "replace"))


def _tree(value: Any, depth: int) -> Any:
    if depth > _DEPTH_LIMIT:
        raise ValueError("too deep")
    if isinstance(value, _Pairs):
        if all(isinstance(key, str) and not key.startswith("$") for key, _ in value):
            return {key: _tree(member, depth + 1) for key, member in value}
        return {"$map": [[_tree(key, depth + 3), _tree(member, depth + 3)] for key, member in value]}
    if isinstance(value, msgpack.ExtType):
        return {"$ext": value.code, "data": to_json(value.data, depth + 2)}
    if isinstance(value, list):
        return [_tree(item, depth + 1) for item in value]
    if isinstance(value, bytes):
        return {"$bytes": to_json(value, depth + 2)}
    if isinstance(value, msgpack.Timestamp):
        return {"$time": [value.seconds, value.nanoseconds]}
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("JSON has no such number")
    return value


def _packed(tree: Any, packer: Any) -> bytes:
    if isinstance(tree, list):
        return b"".join([packer.pack_array_header(len(tree)), *(_packed(item, packer) for item in tree)])
    if isinstance(tree, dict):
        if "$ext" in tree:
            tree = msgpack.ExtType(tree["$ext"], from_json(tree["data"]))
        elif "$bytes" in tree:
            tree = from_json(tree["$bytes"])
        elif "$time" in tree:
            tree = msgpack.Timestamp(*tree["$time"])
        else:
            pairs = tree.get("$map", tree.items())
            members = (_packed(side, packer) for pair in pairs for side in pair)
            return b"".join([packer.pack_map_header(len(pairs)), *members])
    return bytes(packer.pack(tree))
