"""Cassettes with right checksums around wrong content. Run as a script, it reads them under a memory cap."""

import hashlib
import io
import random
import resource
import sys
from collections import Counter
from dataclasses import asdict

import msgpack
import zstandard

from retape.errors import CassetteError
from retape.store.catalogue import mark_json
from retape.store.framing import FINISH, MARK, Front
from retape.store.metadata import Cover, Header, Seal, timestamp
from retape.store.reader import read_cassette
from retape.store.records import chunks_record, ending_fields, event_record, message_records, plain_record, unpack
from support.tapes import varied_events

MEMORY_CAP = 512 << 20
HEADER = Header(run_id="r", time=1e9)
COVER = asdict(Cover("r", 1e9))
MARK_FIELDS = {"name": "result", "who": "ci", "when": 1e9, "reason": "", "content": b'{"data": {"a": [1]}}'}
ODD = [None, True, -1, 0, 2**64 - 1, -(2**63), 1e308, float("nan"), "", "\ud800", b"", b"\xc1", [], [[]], [1, 2], {}]
ODD += [{"a": b""}, {b"a": 1}, msgpack.ExtType(5, b"x"), msgpack.Timestamp(1), b"[" * 5000, "header", "seal", "end"]
ODD += [b"[]", b'{"data": 1}', b'{"reason": []}']


def packed(value):
    return msgpack.packb(value, unicode_errors="surrogatepass")


def forge(payloads, cover=COVER, marks=(), after=b""):
    front = Front(packed(cover), 1)
    chain, compressor, data = front.digest, zstandard.ZstdCompressor(1).compressobj(), [front.data]
    for payload in payloads:
        chain = hashlib.sha256(chain + payload).digest()
        data.append(compressor.compress(len(payload).to_bytes(4) + payload + chain[:8]))
    data = b"".join([*data, compressor.compress(after), compressor.flush()])
    finish = front.frame(FINISH, packed({"sha256": hashlib.sha256(data).digest()}))
    return data + finish + b"".join(front.frame(MARK, packed(mark)) for mark in marks)


def good_records():
    records = [plain_record(HEADER)]
    for event in varied_events():
        records.append(event_record(event, event.request.body.chunks(), ()))
        records += [chunks_record(event.seq, "response", event.response.body.chunks())] if event.response else []
        records += [record for message in event.messages for record in message_records(event.seq, message)]
        records.append({"type": "end", "seq": event.seq} | ending_fields(event))
    return unpack(packed([*records, plain_record(Seal(["agent"], 0))]))


def bombs():
    header, first, *_, seal = map(packed, good_records())
    opening, zeros = good_records()[1], bytes(1 << 20)
    many = (15 << 20) // 3

    def between(*payloads):
        return forge([header, *payloads, seal])

    def part(chunks):
        return packed({"type": "part", "seq": 1, "response": chunks})

    yield "endless body", between(first, *[part([[0, zeros]])] * 400)
    yield "endless unknown records", between(*[packed({"type": "new", "data": zeros})] * 30)
    yield "millions of chunks", between(first, *[part([[0, b"ab"]] * 80_000)] * 99)
    yield "long names", between(*(packed(opening | {"seq": n, "operation": f"{n:8000000}"}) for n in range(1, 5)))
    yield "a 4 GB record", forge([header], after=b"\xff\xff\xff\xff" + zeros)
    yield "a 4 GB array", between(b"\xdd\xff\xff\xff\xff" + zeros)
    yield "a 4 GB string", between(b"\xdb\xff\xff\xff\xff")
    yield "arrays that each claim much", between(b"\xdd\x00\x03\xff\xff" * 1000 + zeros)
    yield "millions of empty maps", between(b"\xdd" + many.to_bytes(4) + b"\x80" * many)
    yield "millions of nested values", between(b"\xdc\x00\x3c" + (b"\xdd\x00\x03\x00\x00" + b"\x90" * 0x30000) * 60)
    yield "deep nesting", between(b"\x91" * 1_000_000 + b"\0")
    yield "deep rules", forge([b"\x82\xa4type\xa6header\xa5rules" + b"\x81\xa1a" * 1000 + b"\0", seal])
    yield "a bomb in a request", between(packed(opening | {"request": b"\xdd" + many.to_bytes(4) + b"\x80" * many}))
    yield "a deep mark", forge([header, seal], marks=[{"mark": packed(MARK_FIELDS | {"content": b'{"a":' * 99_999})}])
    yield "a 4 GB cover", between()[:17] + b"\xff\xff\xff\xff" + zeros
    yield "a 2 GB window", Front(packed(COVER), 1).data + b"\x28\xb5\x2f\xfd\x00\xa8" + b"\x02\x00\x10\x00" * 9


def mutated(value, chance):
    """`value` with one place in it changed, at any depth, also inside bytes that hold msgpack."""
    if isinstance(value, bytes) and value[:1] in (b"\x84", b"\x85", b"\x86", b"\x91") and chance.random() < 0.8:
        try:
            return packed(mutated(unpack(value), chance))
        except ValueError:
            pass
    if not (value and isinstance(value, dict | list)) or chance.random() < 0.05:
        return chance.choice(ODD)
    copy = value.copy()
    key = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if chance.random() < 0.15:
        del copy[key]
    else:
        copy[key] = mutated(copy[key], chance)
    return copy


def mutants(count):
    chance, records = random.Random(9), good_records()
    for number in range(count):
        changed, cover, mark = records.copy(), COVER, {"mark": packed(MARK_FIELDS)}
        index = chance.randrange(len(records))
        match number % 10:
            case 0:
                cover = mutated(cover, chance)
            case 1:
                mark = mutated(mark, chance)
            case 2:
                changed.insert(index, chance.choice(records))
            case _:
                changed[index] = mutated(changed[index], chance)
        yield "mutant", forge(map(packed, changed), cover, [mark])


def use(data):
    """What any command may take for granted of a cassette that opened."""
    cassette = read_cassette(io.BytesIO(data), "forged.tape")
    timestamp(cassette.header.time), ",".join(cassette.header.labels.values()), " ".join(cassette.seal.command)
    for mark in cassette.marks:
        str(mark), mark_json(mark)
    for event in cassette.events():
        timestamp(cassette.header.time + event.duration), event.request_hash, event.seq + (event.within or 0)
        "".join([event.request.url, event.request.method, event.operation, event.detail, event.model or ""])
        b"".join([event.request.body.read(), *(message.data for message in event.messages)])
        if response := event.response:
            response.body.read(), response.status + response.at
            "".join([response.reason, *(name + value for name, value in response.headers + response.trailers)])


if __name__ == "__main__":
    files = list(bombs() if sys.argv[1] == "bombs" else mutants(int(sys.argv[1])))
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    outcomes = Counter()
    for name, data in files:
        try:
            use(data)
            outcomes[f"{name}: opened"] += 1
        except CassetteError as error:
            outcomes[f"{name}: {error}"] += 1
    print("\n".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
