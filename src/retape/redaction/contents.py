"""Redacting a whole body, message or command line, according to its format."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote_from_bytes, unquote_to_bytes

from retape.jsontext.edits import Edit, edited, shifted
from retape.jsontext.escapes import to_bytes, to_text
from retape.jsontext.history import EditHistory, Signs
from retape.jsontext.tokens import is_document
from retape.redaction import names
from retape.redaction.defaults import Place
from retape.redaction.documents import Documents
from retape.redaction.finder import Finder, is_text
from retape.redaction.placeholders import FILLER
from retape.redaction.policy import RedactRule
from retape.redaction.vault import Label
from retape.redaction.wrappings import GZIP, rewrapped_gzip, rewrapped_protobuf

_FORM = re.compile(rb"[\w.%\[\]+-]++=[^\s&]*+(?:&[^\s&]*+)*+\s*")
_UNLABELLED_FORM = {False: re.compile(rb"[^=]+=[^=]"), True: re.compile(rb"""[^=]+=[^="'&]*+&[\w.%-]+=\S*+\Z""")}
"""By whether the format is above 1, which took a file of one setting for a form."""
_SIGNED_WITH = re.compile(
    rb"(?i)(?:^|&)(?:s[etv]|ts|exp|nonce|policy|client|[\w-]*(?:expires?|timestamp|key|(?:key|pair-|access)id))="
)
_PART_NAME = re.compile(rb'(?i)[; ]name="([^"]*)"')
_BOUNDARY = re.compile(r'(?i)^multipart/.*boundary=(?:"([^"]+)"|([^;\s]+))')
_NESTING = 4
_FLAG = re.compile(rb"--?[\w-]+")
_ASSIGNMENT = re.compile(rb"""(?<![\w-])([\w-]{1,60}+)(=|: ?)((?:Bearer |Basic )?[^\s"'&;]+)""")
_SHORTEST_ARGUMENT = 3


class ContentRedactor:
    def __init__(self, finder: Finder) -> None:
        self.finder = finder
        finder.look_inside = self._inside
        self._depth = 0
        self.forget_chats()

    def forget_chats(self) -> None:
        self.documents = Documents(self.finder)
        self._history = EditHistory(self.finder.vault.needles, self.documents.stores_in)

    def edits(self, data: bytes, content_type: str = "") -> list[Edit]:
        generation = self.finder.vault.generation
        edits = self._search(data, content_type)
        # A value that a field gave away may also stand before that field.
        return edits if self.finder.vault.generation == generation else self._search(data, content_type)

    def _search(self, data: bytes, content_type: str) -> list[Edit]:
        finder = self.finder
        if finder.vault.own and not self._depth:
            by_index = self.documents.has_indexed_paths
            edits = self._history.edits(data, self._search_document, finder.authorized, by_index=by_index)
            if edits is not None:
                return edits
        return self._by_format(data, content_type) if finder.suspects(data) else []

    def _search_document(self, data: bytes, stores: Signs) -> list[Edit]:
        return self.documents.edits(data, stores=stores)

    def redacted(self, data: bytes, content_type: str = "") -> bytes:
        return edited(data, self.edits(data, content_type))

    def plain(self, data: bytes) -> list[Edit]:
        """For bytes of no known format. A binary answer keeps its length, as offsets in it may matter."""
        edits = self.finder.text(data)
        if not edits or self.finder.vault.own or is_text(data):
            return edits
        return [Edit(start, end, new.ljust(end - start, FILLER)[: end - start]) for start, end, new in edits]

    def fields(self, data: bytes) -> bytes:
        """For a query or a form."""
        return b"&".join(self._fields(data))

    def _by_format(self, data: bytes, content_type: str) -> list[Edit]:
        if is_document(data):
            return self.documents.edits(data)
        if boundary := _BOUNDARY.match(content_type):
            return self._parts(data, f"--{boundary[1] or boundary[2]}".encode("latin-1", "replace"))
        new: bytes | None = None
        vault = self.finder.vault
        if data.startswith(GZIP):
            # Matching opens a body that is gzip, and compares the placeholders in it.
            is_opened = vault.format > 1 and not self._depth and bool(content_type)
            plainly = bool(self.finder.defaults) and vault.own
            new = rewrapped_gzip(data, self._inside, plainly=plainly, is_opened=is_opened) or data
            if new != data and vault.in_answer:
                vault.altered["compressed content"] = None
        elif data[:1] == b"\0" and int.from_bytes(data[1:5]) == len(data) - 5:  # a gRPC message
            message = rewrapped_protobuf(data[5:], self._inside) or self._inside(data[5:])
            new = b"\0" + len(message).to_bytes(4) + message
        elif "protobuf" in content_type or content_type.startswith("application/proto"):
            new = rewrapped_protobuf(data, self._inside)
        elif _FORM.fullmatch(data) and ("urlencoded" in content_type or _UNLABELLED_FORM[vault.format > 1].match(data)):
            new = self.fields(data)
        if new is None:
            return self.plain(data)
        return [] if new == data else [Edit(0, len(data), new)]

    def _inside(self, data: bytes) -> bytes:
        if self._depth == _NESTING:
            return data
        self._depth += 1
        try:
            return self.redacted(data)
        finally:
            self._depth -= 1

    def _fields(self, data: bytes) -> Iterator[bytes]:
        for field in data.split(b"&"):
            key, equals, spelled = field.partition(b"=")
            name, value = (unquote_to_bytes(side.replace(b"+", b" ")) for side in (key, spelled))
            rules = self._rules_for(to_text(name))
            # OAuth's one-time code goes by a name that is otherwise data.
            called = "code_verifier" if name == b"code" and b"grant_type=" in data else to_text(name)
            # A transaction has a signature too. That of a URL comes with a time or a key.
            is_doubtful = name.lower() in (b"sig", b"signature") and not _SIGNED_WITH.search(data)
            new = self._field(called, value, is_doubtful=is_doubtful and self.finder.vault.format > 1)
            if not any(rule.removes_place for rule in rules):
                spelled = spelled if new == value else quote_from_bytes(new, safe="").encode()
                # A secret may hold an & or a + that its sender left as it was.
                yield edited(field := key + equals + spelled, self.finder.text(field) if new == value else ())

    def _field(self, name: str, value: bytes, *, is_doubtful: bool = False) -> bytes:
        if label := self.finder.field(name, value, Place.URL):
            return self.finder.credential(value, label._replace(certain=label.certain and not is_doubtful))
        if rules := self._rules_for(name):
            return edited(value, self.finder.text(value, rules))
        return edited(value, self.documents.edits(value) if is_document(value) else self.finder.text(value))

    def _rules_for(self, name: str) -> Sequence[RedactRule]:
        return [rule for rule in self.finder.rules if rule.query == name]

    def _parts(self, data: bytes, boundary: bytes) -> list[Edit]:
        edits: list[Edit] = []
        place = 0
        for part in data.split(boundary):
            head, gap, content = part.partition(b"\r\n\r\n")
            content, start = content.removesuffix(b"\r\n"), place + len(head) + len(gap)
            edits += shifted(self.finder.text(head), place)
            named = _PART_NAME.search(head) if b"filename" not in head else None
            new = self._field(to_text(named[1]), content) if named and is_text(content) else self._inside(content)
            if new != content:
                edits.append(Edit(start, start + len(content), new))
            place += len(part) + len(boundary)
        return edits


def redacted_command(contents: ContentRedactor, command: Sequence[str]) -> list[str]:
    """A command line is never matched, so even short secrets are replaced."""
    finder = contents.finder
    arguments = [to_bytes(argument) for argument in command]
    for flag, argument in zip([b"", *arguments], arguments, strict=False):
        named = [(found[1], found[3], found[2]) for found in _ASSIGNMENT.finditer(argument)]
        if _FLAG.fullmatch(flag) and not _FLAG.fullmatch(argument):
            named.append((flag, argument, b"="))
        for spelled, value, sign in named:
            name = to_text(spelled).lstrip("-")
            if (
                finder.field(name, value, Place.FIELD)
                or (sign == b"=" and name.isupper() and names.is_secret_variable(name))
                or (sign != b"=" and "-" in name and finder.defaults and finder.defaults.header(name, value))
            ) and not (names.is_setting(to_text(value)) or value.startswith(b"$")):
                finder.credential(value, Label(f"argument {name}", chosen="pass" in name.lower()))
    return [to_text(_without_any(contents.redacted(argument), finder.vault.secrets)) for argument in arguments]


def _without_any(argument: bytes, secrets: dict[bytes, bytes]) -> bytes:
    for secret, placeholder in secrets.items():
        if len(secret) >= _SHORTEST_ARGUMENT and secret in argument:
            argument = re.sub(rb"(?<![^\W_])%b(?![^\W_])" % re.escape(secret), placeholder, argument)
    return argument
