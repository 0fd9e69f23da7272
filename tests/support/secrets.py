"""Ways to hide a secret in traffic, and a search that sees through all of them."""

import base64
import contextlib
import gzip
import json
import re
import struct
import zlib
from urllib.parse import quote, quote_plus, unquote_to_bytes

from retape.redaction.policy import RedactRule
from retape.redaction.redactor import Redactor
from retape.store.body import Body, Chunk
from retape.store.events import Request, Response

SPELLINGS = {
    "plain": lambda text: text,
    "url": lambda text: quote(text, safe=""),
    "url twice": lambda text: quote(quote(text, safe=""), safe=""),
    "form": quote_plus,
    "url, every byte": lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
    "json": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "json, every character": lambda text: "".join(f"\\u{ord(character):04x}" for character in text),
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "base64, shifted by one": lambda text: base64.b64encode(f"a {text} z".encode()).decode(),
    "base64, shifted by two": lambda text: base64.b64encode(f"abc {text} yz".encode()).decode(),
    "base64url": lambda text: base64.urlsafe_b64encode(f"??>> {text}".encode()).decode().rstrip("="),
    "base64 in lines": lambda text: base64.encodebytes(f"{'-' * 44} {text} {'-' * 30}".encode()).decode(),
    "base64 in a url": lambda text: quote(base64.b64encode(f"?> {text} ".encode()), safe=""),
    "gzip in base64": lambda text: base64.b64encode(gzip.compress(f"key {text} ".encode())).decode(),
}


def readings(data, depth=4):
    """`data`, and everything that any run of it decodes to."""
    yield data
    if not depth:
        return
    unescaped = re.sub(rb"\\u00([0-9a-f]{2})", lambda found: chr(int(found[1], 16)).encode(), data)
    unescaped = re.sub(rb'\\(["\\/n])', lambda found: found[1].replace(b"n", b"\n"), unescaped)
    inner = {unescaped, unquote_to_bytes(data), unquote_to_bytes(data.replace(b"+", b" "))}
    for run in re.findall(rb"[\w+/\n-]{16,}", data) if depth > 1 else ():
        letters = run.replace(b"\n", b"")
        for skip in range(4):
            with contextlib.suppress(ValueError):
                yield from readings(base64.b64decode(letters[skip:] + b"A" * ((skip - len(letters)) % 4), b"-_"), 1)
    for found in re.finditer(rb"\x1f\x8b\x08", data):
        with contextlib.suppress(zlib.error):
            inner.add(zlib.decompressobj(31).decompress(data[found.start() :]))
    for each in inner - {data}:
        yield from readings(each, depth - 1)


def reveals(data, *secrets):
    """Line by line, since a long output repeats itself."""
    data = data.encode() if isinstance(data, str) else data
    pieces = {data} if len(data) < 10_000 else set(re.split(rb" \n |\", ?\s*\"", data))
    return any(secret.encode() in reading for piece in pieces for reading in readings(piece) for secret in secrets)


def everything_in(events):
    """All the text of these events, with a stream's deltas joined as a client would join them."""
    parts = []
    for event in events:
        request, response = event.request, event.response or Response(0)
        texts = [response.body.read(), b"\n".join(message.data for message in event.messages)]
        deltas = [b"".join(re.findall(rb'"(?:content|delta)": ?"((?:[^"\\]|\\.)*)"', text)) for text in texts]
        headers = [f"{name}: {value}".encode() for name, value in (*request.headers, *response.headers)]
        parts += [request.url.encode(), event.operation.encode(), request.body.read(), *headers, *texts, *deltas]
    return b" \n ".join(parts)


def redactor(*rules, parent=None, **environ):
    return Redactor(
        [RedactRule.read(rule, "a rule") for rule in rules], environ, parent=parent, key=lambda: b"a machine's key"
    )


def sent(redactor, body, content_type="application/json", url="https://api.test/"):
    """The redacted body of a request."""
    data = json.dumps(body).encode() if isinstance(body, dict | list) else body
    redacted = redactor.request(Request.at("POST", url, [("content-type", content_type)], data)).body.read()
    return json.loads(redacted) if isinstance(body, dict | list) else redacted


def answered(redactor, chunks, content_type="application/json"):
    """The redacted chunks of an answer."""
    response = Response(200, [("content-type", content_type)], Body(map(Chunk, chunks)))
    return [chunk.data for chunk in redactor.response(response).body.chunks()]


def answered_json(redactor, document):
    return json.loads(b"".join(answered(redactor, [json.dumps(document).encode()])))


def aws_frame(event_type, document):
    headers = b"".join(
        bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value
        for name, value in ((b":event-type", event_type.encode()), (b":message-type", b"event"))
    )
    payload = json.dumps(document).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
