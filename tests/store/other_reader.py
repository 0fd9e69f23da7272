"""A reader that follows docs/cassette-format.md and imports nothing of Retape's. It asserts where Retape explains."""

import json
from hashlib import sha256

import msgpack
import zstandard
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

MAGIC = bytes.fromhex("89 52 45 54 41 50 45 0D 0A 1A 0A")


def H(data):
    return sha256(data).digest()


def s(data):
    return len(data).to_bytes(4, "big") + data


def load(data):
    return msgpack.unpackb(data, unicode_errors="surrogatepass")


def frames(data):
    while len(data) >= 8 and len(data) >= (end := 8 + int.from_bytes(data[4:8], "little")):
        assert data[1:4] == b"\x2a\x4d\x18"
        yield data[0], data[8:end]
        data = data[end:]


def prefixed(data, extra=0):
    while len(data) >= 4 and (size := int.from_bytes(data[:4], "big")) and len(data) >= 4 + size + extra:
        yield data[4 : 4 + size], data[4 + size : 4 + size + extra]
        data = data[4 + size + extra :]


def check_signature(fields, namespace, digest):
    if "signer" in fields:
        signed = b"SSHSIG" + s(namespace) + s(b"") + s(b"sha256") + s(digest)
        Ed25519PublicKey.from_public_bytes(fields["signer"]).verify(fields["signature"], signed)


def read(data, decrypt_age):
    assert data[:13] in (MAGIC + b"\0\1", MAGIC + b"\0\2")
    type_, content = next(frames(data[13:]))
    assert type_ == 0x50 and content[-16:] == H(data[:13] + content[:-16])[:16]
    cover, front = load(content[:-16]), data[: 13 + 8 + len(content)]
    D = H(front)
    boundary = H(D)[:16]
    end = data.index(boundary) - 8 if boundary in data else len(data)

    run = {"finish": None, "seal": None, "marks": [], "signed_bytes": data[:end]}
    for type_, content in frames(data[end:]):
        body = content[16:-32]
        assert content == boundary + body + H(boundary + bytes([type_]) + body)[:16] + boundary
        fields = load(body)
        if type_ == 0x51:
            assert fields["sha256"] == H(data[:end])
            check_signature(fields, b"retape-cassette", fields["sha256"])
            run["finish"] = fields
        elif type_ == 0x52:
            check_signature(fields, b"retape-mark", H(D + fields["mark"]))
            mark = load(fields["mark"])
            text = mark.pop("content", None)
            text = decrypt_age(text) if text and cover["key"] else text
            run["marks"].append({"data": {}} | mark | json.loads(text or "{}"))

    stream = data[len(front) : end]
    if cover["key"]:
        cipher = ChaCha20Poly1305(decrypt_age(cover["key"]))
        blocks = enumerate(prefixed(stream), 1)
        stream = b"".join(cipher.decrypt(number.to_bytes(12, "big"), sealed, D) for number, (sealed, _) in blocks)

    chain, records = D, []
    for body, check in prefixed(zstandard.ZstdDecompressor().decompressobj().decompress(stream), 8):
        chain = H(chain + body)
        assert chain[:8] == check
        records.append(load(body))
    run |= {"header": records[0], "digest": f"sha256:{chain.hex()}", "events": events(records)}
    return run | {"seal": records[-1]} if run["finish"] else run


def joined(piece, items):
    if isinstance(piece, bytes):
        return piece
    separator, numbers = piece
    return separator.join(items[int.from_bytes(numbers[at : at + 4], "little")] for at in range(0, len(numbers), 4))


def events(records):
    found = {}
    items = [item for record in records if record["type"] == "items" for item in record["items"]]
    for record in (record for record in records if record["type"] == "event"):
        sides = {side: load(record[side]) if side in record else None for side in ("request", "response")}
        if "joined" in record:
            body = b"".join(joined(piece, items) for piece in sides["request"].pop("pieces"))
            assert len(body) == record["joined"]
            sides["request"]["chunks"] = [[0, body]]
        found[record["seq"]] = record | sides | {"messages": [], "pending": b""}
    for record in records:
        event = found.get(record.get("seq"))
        if event and record["type"] == "end":
            event |= record
        elif event and record["type"] == "part":
            for side in record.keys() & {"request", "response"}:
                event[side]["chunks"] += record[side]
            if "message" in record:
                event["pending"] += record["message"][3]
                if not record.get("more"):
                    event["messages"].append([*record["message"][:3], event["pending"]])
                    event["pending"] = b""
    for event in found.values():
        event.setdefault("ending", "complete" if "end" in event else "interrupted")
        event["trailers"] = load(event["trailers"]) if "trailers" in event else []
    return [found[seq] for seq in sorted(found)]
