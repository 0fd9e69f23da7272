"""Opening the containers in a request, whose bytes differ each time that the same content is packed.

Mail and nested multipart bodies have random boundaries, and archives have timestamps. Each becomes a tree of all the
rest that it holds. What does not open cleanly stays as it is, and is compared whole.
"""

from __future__ import annotations

import base64
import binascii
import functools
import io
import re
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from retape.jsontext.canonical import canonical
from retape.jsontext.values import parse_exact

if TYPE_CHECKING:
    from email.message import Message

type Content = Callable[[bytes], Any]
"""Gives the tree for the bytes of one member."""

BASE64 = "base64"
"""The step in a JSON path that leads into a base64 string."""

_UNPACKED_BYTES = 32 << 20
_MEMBERS = 10_000
_DEPTH = 20
_BASE64 = re.compile(r"[\w+/\r\n-]{16,}={0,2}\s*", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1a]")
_MAIL = re.compile(rb"(?i)(?:[\w-]+:.*\n(?:[ \t].*\n)*){0,100}?MIME-Version: ?1\.0")
# "MIME-Version" as it is and at its three offsets in base64; then the start of a ZIP file in base64.
_HINTS = (b"MIME-Version", b"TUlNRS1WZXJzaW9u", b"1JTUUtVmVyc2lvb", b"NSU1FLVZlcnNpb2", b'"UEsDB')
_HOLDS_SCHEMAS = ("tools", "functions", "toolConfig", "response_format", "text", "format", "generationConfig",
                  "output_config", "output_format")  # fmt: skip


def from_base64(text: str) -> bytes | None:
    """Either alphabet, with or without padding and line ends."""
    if not _BASE64.fullmatch(text):
        return None
    try:
        return base64.urlsafe_b64decode(f"{text}==")
    except binascii.Error:
        return None


def text_in_base64(text: str) -> str | None:
    try:
        decoded = (from_base64(text) or b"").decode()
    except UnicodeDecodeError:
        return None
    return decoded if decoded and not _CONTROL.search(decoded) else None


def may_hold_container(data: bytes) -> bool:
    return any(hint in data for hint in _HINTS)


def with_strings_opened(value: Any, content: Content) -> Any:
    """`value` with each string that is a mail, or a ZIP file in base64, as its tree. All else keeps its identity."""
    if type(value) is str:
        data = value.encode(errors="surrogatepass")
        if not (may_hold_container(data) or value.startswith("UEsDB")):
            return value
        decoded = from_base64(value)
        tree = opened(decoded or data, content)
        return value if tree is None else {BASE64 if decoded else "mail": tree}
    if type(value) is dict:
        members = {name: with_strings_opened(member, content) for name, member in value.items()}
        return value if all(members[name] is value[name] for name in value) else members
    if type(value) is list:
        items = [with_strings_opened(item, content) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    return value


def opened(data: bytes, content: Content) -> dict[str, Any] | None:
    """The tree of a mail, a ZIP file or a tar file. None for anything else."""
    try:
        if data.startswith(b"PK\x03\x04"):
            return _zip(data, content)
        if data.startswith(b"\x1f\x8b") or data[257:262] == b"ustar":
            return _tar(data, content)
        return mime(data, content) if b"MIME-Version" in data[:65536] and _MAIL.match(data) else None
    except ValueError:
        return None


def mime(data: bytes, content: Content) -> dict[str, Any]:
    """The tree of headers and a body. Raises ValueError if they are not well formed."""
    from email import errors, message_from_bytes

    try:
        return _mime_part(message_from_bytes(data), content, 0)
    except (errors.MessageError, LookupError, RecursionError) as error:
        raise ValueError("not MIME") from error


def _mime_part(part: Message, content: Content, depth: int) -> dict[str, Any]:
    from email.header import decode_header, make_header

    headers: dict[str, Any] = {}
    boundary = part.get_boundary()
    for name, raw in part.raw_items():
        name, value = name.lower(), re.sub(r"\r?\n", "", raw)
        if name == "content-type" and boundary:
            value = re.sub(rf'(?i);\s*boundary="?{re.escape(boundary)}"?', "", value)
        elif "=?" in value:
            value = str(make_header(decode_header(value)))
        headers[name] = [headers[name], value] if name in headers else value
    tree: dict[str, Any] = {"headers": headers}
    inner: Any = part.get_payload() if part.is_multipart() else part.get_payload(decode=True)
    if part.defects or depth > _DEPTH:
        raise ValueError("not MIME")
    if not part.is_multipart():
        return tree | {"body": content(inner)}
    around = [(text or "").strip() for text in (part.preamble, part.epilogue)]
    tree["parts"] = [_mime_part(each, content, depth + 1) for each in inner]
    return tree | {"around": around} if any(around) else tree


def _zip(data: bytes, content: Content) -> dict[str, Any]:
    import zipfile

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            _check_size([member.file_size for member in members])
            if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members):
                raise ValueError("its size cannot be bounded")
            files = []
            for member in members:
                with archive.open(member) as file:
                    facts = {"content": content(file.read(member.file_size + 1)), "mode": member.external_attr >> 16}
                files.append((member.filename, facts | ({"comment": member.comment.hex()} if member.comment else {})))
            return {"zip": _by_name(files), "comment": archive.comment.decode("latin-1")}
    except (zipfile.BadZipFile, RuntimeError, OSError, EOFError, zlib.error) as error:
        raise ValueError("not a ZIP file") from error


def _tar(data: bytes, content: Content) -> dict[str, Any]:
    import tarfile

    try:
        if compressed := data.startswith(b"\x1f\x8b"):
            stream = zlib.decompressobj(wbits=31)
            data = stream.decompress(data, _UNPACKED_BYTES)
            if not stream.eof or stream.unused_data:
                raise ValueError("too large, or more than one stream")
            if data[257:262] != b"ustar":
                return {"gzip": content(data)}
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            members = archive.getmembers()
            _check_size([member.size for member in members])
            if data[archive.offset :].strip(b"\0"):
                raise ValueError("more follows the archive")
            files = []
            for member in members:
                file = archive.extractfile(member) if member.isfile() else None
                held = content(file.read()) if file else member.linkname
                files.append((member.name, {"content": held, "mode": member.mode, "type": member.type.hex()}))
            return {"tgz" if compressed else "tar": _by_name(files)}
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise ValueError("not a tar file") from error


def _check_size(sizes: list[int]) -> None:
    if len(sizes) > _MEMBERS or sum(sizes) > _UNPACKED_BYTES:
        raise ValueError("too large to unpack")


def _by_name(files: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """The order of the members is that of a folder's listing, which differs between machines."""
    if len(named := dict(files)) < len(files):
        raise ValueError("a repeated name")
    return named


def with_required_sorted(body: dict[str, Any]) -> dict[str, Any]:
    """A JSON Schema's `required` is a set, and libraries build it from one."""
    texts = {name: canonical(body[name]) for name in _HOLDS_SCHEMAS if type(body.get(name)) in (dict, list)}
    return body | {name: _sorted_schemas(text) for name, text in texts.items() if b'"required":[' in text}


@functools.lru_cache(32)
def _sorted_schemas(text: bytes) -> Any:
    """Cached, since every turn of a chat sends the same tools."""
    pending = [root := parse_exact(text.decode(errors="surrogatepass"))]
    while pending:
        if type(value := pending.pop()) is list:
            pending += value
        elif type(value) is dict:
            if type(value.get("properties")) is dict and type(value.get("required")) is list:
                value["required"].sort(key=str)
            pending += value.values()
    return root
