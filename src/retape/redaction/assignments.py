"""Finding `name = value` in running text: dotenv, INI, YAML, shell, source code, XML, GraphQL and connection strings.

The text is read only around the words that secrets are named by, so its language need not be known.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from retape.redaction.names import KEYWORDS, QUALIFIERS
from retape.redaction.vault import Label


class Syntax(Enum):
    SETTING = "unquoted, where only a literal can stand: NAME=value, a line of YAML, a flag, an element"
    QUERY = "in a URL"
    QUOTED = "a string literal"
    BARE = "unquoted, where it may be an expression"
    PROSE = "in a sentence"


class Assignment(NamedTuple):
    start: int
    end: int
    value: bytes
    label: Label


_NAME_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_REST_OF_NAME = re.compile(rb"[\w-]{0,60}+")
_LOOK_BACK, _LONG = 120, 500
_QUOTE = rb"""(?:\\*+["'`])"""
_SIGN = re.compile(
    rb"""%(quote)b?+ \]?+ \*{0,2}+ %(colour)b (?:
        (?P<pair> [\s,]{1,80}+ %(quote)b? [Vv]alue %(quote)b? [ \t]*+ [:=]
          | [ ]\{ [^{}]{0,200}? \b(?:default|value) [ ]*+ = (?=[ ]*+\\*")
          | </key> \s*+ <string> | </name> \s*+ <value> )
      | (?P<fallback> \)? [ ] (?:\|\||\?\?|or) (?=[ ]\\*["']) )
      | (?P<cell> [ ]++ \| (?=[ ][^\s|]{12,}+[ ]++\|) )
      | (?P<call> \( (?=\\*["']) )
      | (?P<element> (?:\s+[\w:]+="[^"<>]{0,200}"){0,8} > \s*+ (?:<!\[CDATA\[)? )
      | (?P<typed> :?[ ]? [\w&\[\]|.]{1,30}+ (?:[ ]\|[ ]None)? [ ]=(?=[ ]["'`]) )
      | [ \t]*+ (?P<sign> := | => | \?= | =(?!=) | :(?!:) ) (?:\*\*)?
      | (?P<comma> , (?=[ ]?\\*["']) )
      | (?P<prose> [ ] (?:is|was|to) :? [ ] )
      | (?P<space> [ \t] )
    ) [ \t]*+ %(colour)b (?:[|>]-?\r?\n[ ]++)?"""
    % {b"quote": _QUOTE, b"colour": rb"(?:\x1b\[[\d;]*+[mK]){0,4}+"},
    re.VERBOSE,
)
_SCHEME = rb"(?:(?i:Bearer|Basic|Token|Bot|ApiKey|Api-Key|Key|OAuth)[ ]++)?"
_QUOTED = re.compile(rb"[rbu@]?(%b)%b((?:(?!\1)(?:\\.|.)){1,4000}+)\1" % (_QUOTE, _SCHEME))
_TO_SPACE = re.compile(
    _SCHEME + rb"""((?:[^\s\\\0\x1b]|\\(?![nrt"]|u00[01]))++)(?=[ \t]*+(?:$|[\r\0\x1b]|\\[nr]|[ \t]\#|[ \t]\\$))""",
    re.M,
)
_TO_SIGN = re.compile(_SCHEME + rb"""((?:[^\s"'`<>&;,\\)\]}\0\x1b]|&(?![\w.\[\]-]+=|&|amp;|quot;|\s))*+(?<![.:]))""")
_TO_FULL_STOP = re.compile(_SCHEME + rb"""([^\s"'`<>&;,\\)\]}]+?)[.:]+(?![^\s"'`<>&;,\\)\]}])""")
_ELEMENT = re.compile(rb"([^<\n]{1,4000}?)\s*(?:\]\]>\s*)?</")
_COOKIES = re.compile(rb"""%b?((?:[\w.-]+=[^\s;"'\\]*(?:;[ ]?)?)+)""" % _QUOTE)
_STARTS_LINE = re.compile(
    rb"(?:\A|[\n\0]|\\n)(?:[^\n\s:]*:\d*:?)?[\s\d|+>#\x80-\xff-]*(?:(?:export|ENV|ARG|set|SET)[ ]+)?\Z"
)
_SPACED = re.compile(
    rb"(?:(?:\A|\n)[ \t]*(?:ENV[ ]+|setenv[ ]+)?|\slogin[ ]\S+[ ]|[ ]set[ ]"
    rb"|\bset[ ]-\w+[ ]|\bsetx[ ]|(?i:with|encrypted|login)[ ])\Z"
)
_SETTER = re.compile(rb"(?:.*\.)?(?:set|with)_?\w+|.*\.(?:password|api_?[kK]ey)")
_AWAITS_VALUE = re.compile(
    rb"""(?i)(?:key|token|secret|pass|pwd)\w*+(?:\\*["']?,?|</\w+>|: [|>]-?|" \{[^{}]*)[ \t\r]*\n[^\n]*\Z"""
)


def open_lines(tail: bytes) -> bytes:
    """The last line of some text, with those before it if they end in a name whose value may be on this one."""
    if (last_break := tail.rfind(b"\n")) < 0:
        return tail
    awaiting = _AWAITS_VALUE.search(tail, max(last_break - _LOOK_BACK * 2, 0))
    return tail[tail.rfind(b"\n", 0, awaiting.start() if awaiting else len(tail)) + 1 :]


def _spellings(word: str) -> set[bytes]:
    return {each.encode() for each in (word, word.lower(), word[0].upper() + word[1:], word.upper())}


def triggers() -> Iterator[bytes]:
    signs = (b'"', b"'", b"`", b"\\", b"=", b":", b">", b"]", b"%5D", b"</", b"**", b" =", b" :", b" ?=", b"  ", b"\t")
    for keyword in KEYWORDS:
        for spelled in _spellings(keyword):
            yield from (spelled + sign for sign in (*signs, b"\x1b"))
            if keyword in ("key", "token", "secret", "password"):
                yield from (
                    spelled + sign for sign in (b"\n", b"\r\n", b" -", b" Type=", b" type=", b" xsi:", b" xmlns")
                )
                yield from (spelled + sign for sign in (b" |", b" ??", b'("', b"('", b"(\\"))
                for qualifier in QUALIFIERS:
                    yield from {spelled + gap + each for each in _spellings(qualifier) for gap in (b"", b"_", b"-")}
    yield from (b"password ", b"PASSWORD ", b"requirepass ", b"-token ", b"-key ", b"-secret ", b"_token ", b"_key ")
    yield from (b"_KEY ", b"_TOKEN ", b"_SECRET ", b"Key string", b"Token string", b"Password string")
    yield from (b"bindpw ", b"rootpw ")


def prose_triggers() -> Iterator[bytes]:
    for keyword in ("password", "passphrase", "passcode", "token", "secret", "key"):
        yield from (spelled + b" " for spelled in _spellings(keyword))


def find(data: bytes, places: list[int]) -> Iterator[tuple[str, int, int, Syntax]]:
    """The name, the value's range and the syntax of each assignment whose name is at one of `places`."""
    done = 0
    for place in sorted(places):
        rest = _REST_OF_NAME.match(data, place) if place >= done else None
        if rest is None or rest.end() <= done:
            continue
        done, back = rest.end(), data[max(place - _LOOK_BACK, 0) : place]
        before = back.rstrip(_NAME_BYTES)
        name = back[len(before) :] + rest[0]
        if before.endswith(b"\\") and name[:1] in b"nrt":
            before, name = before + name[:1], name[1:]
        if (sign := _SIGN.match(data, done)) and (value := _value(data, before, name, sign)):
            yield name.decode().lstrip("-").replace("requirepass", "password"), *value
            if value[1] - value[0] > _LONG and value[2] is not Syntax.QUOTED:
                done = value[1]  # or each name inside it would read to its end again


def _value(data: bytes, before: bytes, name: bytes, sign: re.Match[bytes]) -> tuple[int, int, Syntax] | None:
    start, kind, is_flag = sign.end(), sign.lastgroup, name.startswith(b"--")
    if kind == "element" or sign[0].endswith((b"<string>", b"<value>")):
        is_tag = kind == "pair" or re.search(rb"""<(?:[\w.-]+:)?\Z|=["']\Z""", before)
        found = _ELEMENT.match(data, start) if is_tag else None
        return found and (*found.span(1), Syntax.SETTING)
    if kind == "call" and not _SETTER.fullmatch(name):
        return None
    if kind == "comma" and not is_flag and not re.search(rb"""\(\s*\\*["']\Z""", before):
        return None
    if name.lower() in (b"cookie", b"set-cookie"):
        return (found := _COOKIES.match(data, start)) and (*found.span(1), Syntax.SETTING)
    in_prose = kind == "prose" or (kind == "space" and not is_flag and not _SPACED.search(before))
    if found := _QUOTED.match(data, start):
        # Each half of a quoted name and a quoted value must be quoted: "password: " + x + " " has neither.
        if before[-1:] in (b'"', b"'") and sign[0].lstrip(b"\\")[:1] != before[-1:] and found[1][-1:] == before[-1:]:
            return None
        if kind in ("comma", "call", "fallback") and not re.search(rb"\d", found[2]):
            return None
        return *found.span(2), Syntax.PROSE if in_prose else Syntax.QUOTED
    syntax, starts_line = Syntax.BARE, _STARTS_LINE.search(before) is not None
    found = _TO_SPACE.match(data, start) if starts_line or kind == "pair" else None
    if found and not re.search(rb"[;&][\w ]+=.|[,;]\Z", found[1]):
        is_yaml = sign["sign"] == b":" and re.fullmatch(rb"[a-z]{6,}|[^.(\[]*[^\w.(\[][^.(\[]*", found[1])
        if kind == "pair" or is_yaml or (sign[0] == b"=" and not before.endswith(b"  ") and b"(" not in found[1][-2:]):
            syntax = Syntax.SETTING
    elif (found := _TO_FULL_STOP.match(data, start) or _TO_SIGN.match(data, start)) is None:
        return None
    elif sign[0] == b"=" and before.endswith((b"?", b"&", b"&amp;")):
        syntax = Syntax.QUERY
    elif is_flag or (sign[0] == b"=" and (name.isupper() or re.search(rb";[ ]?\Z", before))):
        syntax = Syntax.BARE if found[1].startswith(b"-") or re.search(rb"[(\[]", found[1]) else Syntax.SETTING
    return *found.span(1), Syntax.PROSE if in_prose else syntax
