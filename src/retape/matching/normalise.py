"""A request as a tree that holds all that counts in it, and nothing that does not."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Callable, Container, Iterable
from typing import Any
from urllib.parse import unquote

from retape.jsontext.values import Verbatim, parse_exact
from retape.matching.unpacking import may_hold_container, mime, opened, with_required_sorted, with_strings_opened
from retape.redaction.placeholders import without_credentials
from retape.store.body import Body
from retape.store.events import DEFAULT_PORTS, Request, header

VERSION = 1
"""Goes up whenever a request would get other keys. Replay then derives an old cassette's keys anew."""

type Form = dict[str, Any]

_SHOWN_BYTES = 64 << 10
_ARGUMENTS_OF_TYPE = ("action", "version")
"""Parameters of a media type that count: SOAP 1.2 names its operation there."""
_BOUNDARY = re.compile(r'boundary=(?:"([^"]+)"|([^;\s]+))', re.IGNORECASE)
_PARAMETER = re.compile(r'(\w+\*?)=(?:"((?:[^"\\]|\\.)*)"|([^;\s]*))')


def normalise(request: Request, counted: Container[str], *, unpacks: bool = False) -> Form:
    """`unpacks` is that of the cassette's `Standard`."""
    path, _, query = _unicode(request.target).partition("?")
    format_, body = _body(request.body, header(request.headers, "content-type") or "", unpacks)
    return {
        "method": request.method,
        "origin": str(request.origin),
        "path": _path(path),
        "query": _fields(query),
        "headers": _headers(request, counted, unpacks),
        "format": format_,
        "body": body,
    }


def _unicode(wire: str) -> str:
    with contextlib.suppress(UnicodeEncodeError):
        return wire.encode("latin-1").decode(errors="surrogateescape")
    return wire


def _unquote(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def _path(path: str) -> str:
    if "%" not in path:
        return path
    # An encoded slash is part of a name, and so is not a slash.
    return "/".join(_unquote(part).replace("%", "%25").replace("/", "%2F") for part in path.split("/"))


def _grouped(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The order of distinct names does not count; the order of one name's values does."""
    groups: dict[str, list[Any]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in groups.items()}


def _fields(text: str) -> dict[str, Any]:
    pairs = (field.partition("=") for field in text.replace("+", " ").split("&") if field)
    return _grouped((_unquote(name), _unquote(value) if equals else None) for name, equals, value in pairs)


def _headers(request: Request, counted: Container[str], unpacks: bool) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in request.headers:
        if (name := name.lower()) in counted:
            value = ",".join([item.strip() for item in value.split(",")])
            headers[name] = f"{headers[name]},{value}" if name in headers else value
    if "content-type" in headers:
        media, _, parameters = headers["content-type"].partition(";")
        named = {name.lower(): quoted or bare for name, quoted, bare in _PARAMETER.findall(parameters) if unpacks}
        arguments = "".join(f"; {name}={named[name]}" for name in _ARGUMENTS_OF_TYPE if name in named)
        headers["content-type"] = media.strip().lower() + arguments
    # Host counts only where it names something other than the origin, as for a virtual host behind an IP.
    origin, host = request.origin, headers.get("host", "").lower()
    if not host.isascii() or host.removesuffix(f":{DEFAULT_PORTS.get(origin.scheme)}") == origin.authority:
        del headers["host"]
    return headers


def _body(body: Body, content_type: str, unpacks: bool) -> tuple[str, Any]:
    media = content_type.partition(";")[0].strip().lower()
    found = _BOUNDARY.search(content_type) if media.startswith("multipart/") else None
    boundary = f"--{found[1] or found[2]}".encode("latin-1", "replace") if found else None
    if not body.size:
        return "none", None
    if body.is_large:
        return "large", _digest_large(body, boundary)
    data = body.read()
    if boundary is not None:
        with contextlib.suppress(ValueError):
            return "multipart", _grouped(_parts(data, boundary, unpacks))
        if unpacks:  # Google's batches end their lines as mail does
            with contextlib.suppress(ValueError):
                return "multipart", _mime(content_type, data)
    if unpacks and (tree := opened(data, _member)) is not None:
        return "unpacked", tree
    format_, content = content_of(data)
    if unpacks and format_ == "json":
        return format_, unpacked(content, data)
    if format_ == "text" and media == "application/x-www-form-urlencoded" and content.lstrip()[:1] not in "{[<":
        return "form", with_strings_opened(_fields(content), _member) if unpacks else _fields(content)
    if format_ == "text" and media.endswith(("ndjson", "jsonl", "jsonlines")):
        with contextlib.suppress(ValueError):
            return "lines", [parse_exact(line) for line in content.split("\n") if line.strip()]
    return format_, content


def unpacked(content: Any, data: bytes) -> Any:
    """The JSON value that `data` spells, with its containers opened and its sets sorted."""
    content = with_strings_opened(content, _member) if may_hold_container(data) else content
    return with_required_sorted(content) if type(content) is dict else content


def content_of(data: bytes, parse: Callable[[str], Any] = parse_exact) -> tuple[str, Any]:
    """Clients mislabel JSON, so the bytes decide: it is JSON, text, or neither."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        if len(data) <= _SHOWN_BYTES:
            return "bytes", data.decode("latin-1")
        return "bytes", _summary(hashlib.sha256(without_credentials(data)))
    if text.lstrip()[:1] in ("{", "[", '"'):
        with contextlib.suppress(ValueError):
            return "json", parse(text)
    return "text", text


def _member(data: bytes) -> Any:
    """A file in a container is its bytes, whatever they spell."""
    format_, value = content_of(data, str)
    return {format_: value} if format_ == "bytes" else value


def _mime(content_type: str, data: bytes) -> dict[str, Any]:
    return mime(f"content-type: {content_type}\r\n\r\n".encode(errors="surrogateescape") + data, _member)


def _summary(digest: Any) -> Verbatim:
    return Verbatim(f"<content with sha256 {digest.hexdigest()}>")


def _digest_large(body: Body, boundary: bytes | None) -> Verbatim:
    digest, rest = hashlib.sha256(), b""
    for chunk in body.chunks():
        if boundary is None:
            digest.update(chunk.data)
            continue
        *parts, rest = (rest + chunk.data).split(boundary)
        for part in parts:
            digest.update(part)
            digest = hashlib.sha256(digest.digest())
        digest.update(rest[: -len(boundary)])
        rest = rest[-len(boundary) :]
    digest.update(rest)
    return _summary(digest)


def _parts(data: bytes, boundary: bytes, unpacks: bool) -> Iterable[tuple[str, Any]]:
    preamble, *parts, end = (b"\r\n" + data).split(b"\r\n" + boundary)
    if preamble.strip() or end.strip() != b"--":
        raise ValueError("not multipart")
    for part in parts:
        head, content = part.split(b"\r\n\r\n", 1)
        lines = (line.partition(":") for line in head.decode(errors="surrogateescape").split("\r\n") if line)
        fields = _grouped((name.lower(), value.strip()) for name, _, value in lines)
        fields.pop("content-length", None)
        disposition = str(fields.pop("content-disposition", ""))
        fields |= {name.lower(): quoted or bare for name, quoted, bare in _PARAMETER.findall(disposition)}
        if unpacks and (type_ := disposition.partition(";")[0].strip().lower()) not in ("", "form-data"):
            fields["content-disposition"] = type_
        name = fields.pop("name", "")
        if unpacks and str(fields.get("content-type")).lower().startswith("multipart/"):
            nested = _mime(str(fields.pop("content-type")), content)
            yield str(name), {**fields, "multipart": nested}
            continue
        if unpacks and (tree := opened(content, _member)) is not None:
            yield str(name), {**fields, "unpacked": tree}
            continue
        format_, value = content_of(content)
        if format_ == "json" and ("filename" in fields or not fields):
            format_, value = "text", content.decode()  # an uploaded file is its bytes, whatever they spell
        yield str(name), value if format_ == "text" and not fields else {**fields, format_: value}
