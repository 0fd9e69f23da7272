"""What a Redis command is to a run: a read, a write or a client's own set-up, and what of it is compared."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import NamedTuple

from retape.proxy.protocols import blobs
from retape.proxy.protocols.calls import Items
from retape.proxy.protocols.redis.resp import named

SUBSCRIBES = ("SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE")
UNSUBSCRIBES = ("UNSUBSCRIBE", "PUNSUBSCRIBE", "SUNSUBSCRIBE")

_NAME = re.compile(rb"[A-Z][\w.|-]{0,40}")
_READS = re.compile(
    r"M?GET|GET(?:RANGE|BIT)|SUBSTR|STRLEN|LCS|EXISTS|TYPE|DUMP|KEYS|RANDOMKEY|DBSIZE|TIME|OBJECT|MEMORY|PUBSUB"
    r"|H?P?TTL|H?P?EXPIRETIME|[HSZ]?SCAN|BIT(?:COUNT|POS)|PFCOUNT|\w+_RO|(?:UN)?WATCH|[PS]?(?:UN)?SUBSCRIBE|MONITOR"
    r"|H(?:M?GET|GETALL|KEYS|VALS|LEN|EXISTS|STRLEN|RANDFIELD)|L(?:RANGE|INDEX|LEN|POS)|DISCARD|EXEC|WAIT"
    r"|S(?:MEMBERS|M?ISMEMBER|CARD|RANDMEMBER|DIFF|INTER|INTERCARD|UNION)|GEO(?:POS|DIST|HASH|SEARCH)"
    r"|Z(?:(?:REV)?(?:RANGE(?:BYSCORE|BYLEX)?|RANK)|M?SCORE|CARD|(?:LEX)?COUNT|RANDMEMBER|DIFF|INTER|INTERCARD|UNION)"
    r"|X(?:(?:REV)?RANGE|LEN|READ|INFO|PENDING)|JSON\.(?:M?GET|TYPE|(?:STR|ARR|OBJ)LEN|OBJKEYS|ARRINDEX)"
    r"|FT\.(?:SEARCH|AGGREGATE|INFO|_LIST|EXPLAIN)|V(?:SIM|CARD|DIM|EMB|GETATTR|INFO)|TS\.M?(?:GET|(?:REV)?RANGE)"
)
_OK = {"reply": {"status": "OK"}}
_SETUP: dict[str, Items | None] = {
    # With the answer to give if the cassette has none.
    "AUTH": _OK, "SELECT": _OK, "QUIT": _OK, "MULTI": _OK, "READONLY": _OK, "UNWATCH": _OK, "CLIENT SETNAME": _OK,
    "CLIENT SETINFO": _OK, "PING": {"reply": {"status": "PONG"}}, "RESET": {"reply": {"status": "RESET"}},
    "HELLO": None, "INFO": None, "COMMAND": None, "ROLE": None, "CLUSTER SLOTS": None, "CLUSTER SHARDS": None,
    "CLUSTER INFO": None, "CLUSTER NODES": None, "CLIENT ID": None, "CLIENT INFO": None, "CLIENT TRACKING": None,
    "CLIENT MAINT_NOTIFICATIONS": None, "CLIENT NO-EVICT": None, "CLIENT NO-TOUCH": None, "CONFIG GET": None,
    "MODULE LIST": None, "SCRIPT LOAD": None, "SCRIPT EXISTS": None, "ECHO": None,
}  # fmt: skip


class RedisCommand(NamedTuple):
    name: str
    full_name: str
    """With its first argument, in case that is a subcommand."""
    request: Items
    writes: bool
    setup: bool
    default: Items | None


def read_command(words: list[bytes]) -> RedisCommand:
    name = words[0].upper().decode() if _NAME.fullmatch(words[0].upper()) else "UNKNOWN"
    full_name = f"{name} {words[1][:20].upper().decode('latin-1')}" if words[1:] else name
    key = next((key for key in (name, full_name) if key in _SETUP), None)
    arguments = [blobs.to_json(word) for word in _compared(name, full_name, words)]
    request: Items = {"arguments": arguments}
    if name in ("HSET", "HMSET") and (fields := named(arguments[1:])):
        request = {"arguments": arguments[:1], "fields": fields}
    default = None if key is None else _SETUP[key]
    if name in ("PING", "ECHO") and arguments:
        default = {"reply": arguments[0]}
    return RedisCommand(name, full_name, request, key is None and not _READS.fullmatch(name), key is not None, default)


def _compared(name: str, full_name: str, words: list[bytes]) -> list[bytes]:
    """The arguments, less credentials and what a client says about itself."""
    if name == "AUTH":
        return []
    if name == "HELLO" or full_name in ("CLIENT SETNAME", "ACL SETUSER"):
        return words[1 : 2 + (name == "ACL")]
    if full_name == "CLIENT SETINFO":
        return words[1:3]
    if full_name == "CONFIG SET":
        return [b"" if before.lower() in (b"requirepass", b"masterauth") else word for before, word in pairwise(words)]
    return words if name == "UNKNOWN" else words[1:]
