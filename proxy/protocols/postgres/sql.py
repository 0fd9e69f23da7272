"""What a piece of SQL does, as far as its words tell. It is never parsed in full: the text itself is what matches."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

_OPAQUE = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|\Z)|\b[eE]'(?:[^'\\]|\\.|'')*+'?|'[^']*+'?|"([^"]*+)"?"""
    r"|(?<![\w$])(\$(?:[A-Za-z_]\w*+)?\$).*?(?:\2|\Z)",
    re.DOTALL,
)
_NAME = r'[\w."$]++'
_WORD = re.compile(r"[\s(]*+([a-z]{1,20})")
_INNER_WRITE = re.compile(
    rf"\b(?:(delete) from|(insert|merge) into|(update)(?: only)? {_NAME}(?: as)?(?: \w++)? set)\b"
)
_TABLE = re.compile(rf"\b(?:from|into|update|table|truncate|copy)(?: table| only| if(?: not)? exists)* ({_NAME})")
_SETTING = re.compile(r"(set|reset)(?: session(?! authorization| characteristics))? ([\w.\"]+)")
_LOCAL = re.compile(r"set (?:local|transaction|constraints)\b")
_SAVEPOINT = re.compile(r"(savepoint|release|rollback(?: work| transaction)? to)(?: savepoint)? (\S+)")
_STAYS = re.compile(r".* (?:to \S|and chain)")
_TYPE_CATALOGS = re.compile(r"\bpg_(?:type|range|enum)\b")
_ABOUT_THE_SERVER = re.compile(
    r"select (?:1|true|''|cast\('' as \w+(?:\(\d+\))?\)|(?:pg_catalog\.)?(?:(?:version|current_schema|current_database"
    r"|pg_backend_pid|pg_is_in_recovery|pg_advisory_unlock_all|current_setting)\((?:'')?\)))(?: as \w+)?"
)
_JIT = re.compile(r"SELECT\s+(?:current_setting\('jit'\) AS cur,\s+)?set_config\('jit', [^()]+\)(?: AS new)?")
"""asyncpg turns the compiler off while it looks up types."""

_READS = frozenset(("select", "values", "table", "show", "explain", "fetch", "move", "declare", "with"))
_CONTROLS = frozenset(("begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release"))
_NEUTRAL = _CONTROLS | {"set", "reset", "discard", "deallocate", "close", "listen", "unlisten", "prepare"}
_GRAVEST = ("drop", "truncate", "delete", "update", "merge", "insert")
_SYNONYMS = {"with": "select", "start": "begin", "end": "commit", "abort": "rollback"}
_REMEMBERED = 20_000


class Sql(NamedTuple):
    verb: str
    """In upper case. Of several, the gravest: a DELETE inside a WITH is a DELETE."""
    table: str
    writes: bool
    setup: bool
    """Drivers and pools send this of their own accord, any number of times."""
    parts: tuple[str, ...]
    """Each statement in lower case, without comments or the contents of its strings."""

    @property
    def only(self) -> str:
        """The one statement, or nothing if there are several."""
        return self.parts[0] if len(self.parts) == 1 else ""

    @property
    def controls(self) -> bool:
        """Whether it does nothing but begin, end or mark a transaction."""
        return (
            bool(self.parts) and all(_verb(part) in _CONTROLS for part in self.parts) and " prepared" not in self.only
        )

    @property
    def ends(self) -> bool:
        """Whether it begins with what a failed transaction still accepts."""
        return bool(self.parts) and _verb(self.parts[0]) in ("commit", "end", "rollback", "abort")


def read_sql(text: str) -> Sql:
    return _remembered(text) if len(text) < _REMEMBERED else _read(text)


def setting(part: str) -> tuple[str, str] | None:
    """`set` or `reset`, and the name, if the statement changes a setting of the session."""
    found = None if _LOCAL.match(part) else _SETTING.match(part)
    return (found[1], found[2].replace('"', "")) if found else None


def savepoint(part: str) -> tuple[str, str] | None:
    """`savepoint`, `release` or `rollback`, and the savepoint's name."""
    found = _SAVEPOINT.fullmatch(part)
    return (found[1].split()[0], found[2].strip('"')) if found else None


def stays_in_transaction(part: str) -> bool:
    """For a COMMIT or ROLLBACK."""
    return _STAYS.match(part) is not None


def is_ending(part: str) -> bool:
    return _verb(part) in ("commit", "end", "rollback", "abort")


def _verb(part: str) -> str:
    found = _WORD.match(part)
    return found[1] if found else ""


def _blank(found: re.Match[str]) -> str:
    if found[1] is not None:
        return '"{}"'.format(re.sub(r"\W", "_", found[1]))
    return " " if found[0][0] in "-/" else "''"


def _read(text: str) -> Sql:
    bare = " ".join(_OPAQUE.sub(_blank, text).lower().replace("''''", "''").split())
    parts = tuple(part.strip() for part in bare.split(";") if part.strip())
    if not parts:
        return Sql("EMPTY", "", False, True, ())
    deeds = [deed for part in parts for deed in _deeds(part)]
    verb, rest = min(deeds, key=lambda deed: _gravity(deed[0]))
    table = found[1].replace('"', "")[:128] if verb not in _NEUTRAL and (found := _TABLE.search(rest)) else ""
    writes = any(_writes(*deed) for deed in deeds)
    setup = not writes and (all(map(_is_setup, parts)) or _JIT.fullmatch(text.strip()) is not None)
    return Sql((_SYNONYMS.get(verb, verb) or "unknown").upper(), table, writes, setup, parts)


_remembered = functools.lru_cache(1024)(_read)


def _deeds(part: str) -> list[tuple[str, str]]:
    """Each verb that a statement carries out, with the text from that verb on."""
    verb = _verb(part)
    if verb in ("with", "copy") or (verb == "explain" and re.search(r"\banaly[sz]e\b", part)):
        inner = [
            (found[found.lastindex or 0], found[0] + part[found.end() :][:200]) for found in _INNER_WRITE.finditer(part)
        ]
        return inner or [(verb, part)]
    return [(verb, part)]


def _gravity(verb: str) -> int:
    if verb in _GRAVEST:
        return _GRAVEST.index(verb)
    return len(_GRAVEST) + (verb in _READS) + 2 * (verb in _NEUTRAL)


def _writes(verb: str, text: str) -> bool:
    if verb == "copy":
        return " to stdout" not in text
    return " into " in text if verb == "select" else verb not in _READS and verb not in _NEUTRAL


def _is_setup(part: str) -> bool:
    verb = _verb(part)
    if verb in ("select", "with"):
        return bool(_ABOUT_THE_SERVER.fullmatch(part) or _TYPE_CATALOGS.search(part))
    return verb in ("show", "discard", "deallocate") or part in ("close all", "unlisten *") or bool(setting(part))
