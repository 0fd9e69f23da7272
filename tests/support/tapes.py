"""Cassettes built directly, for the tests of the store."""

import hashlib
import io
import os
import random
import shutil
from pathlib import Path

import pytest

from retape.store.access import NO_KEYS
from retape.store.body import Body, Chunk
from retape.store.events import Ending, Event, Keys, Kind, Message, MessageType, Request, Response, Role, Sender
from retape.store.metadata import Header, Seal
from retape.store.reader import read_cassette
from retape.store.writer import write_cassette


def program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if found is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is missing: run scripts/install-s3")
    return found


def event(seq, asked=b"", answered=b"", **fields):
    digest = hashlib.sha256(b"%d" % seq + asked).digest()
    request = Request.at("POST", f"https://shop.test/orders/{seq}?x=%C3%A9", [("Accept", "*/*")], asked)
    body = answered if isinstance(answered, Body) else Body.of(answered)
    response = Response(200, [("set-cookie", "a=1"), ("set-cookie", "b=\xff")], body, "OK", at=0.125)
    keys = Keys(digest, digest[:16], digest, False)
    fields = {"response": response, "keys": keys, "start": float(seq), "end": seq + 0.5} | fields
    return Event(seq, Kind.TOOL, "POST shop.test/orders", request, **fields)


def varied_events():
    """Every optional field, and bodies that compress well, badly and not at all."""
    chance = random.Random(7)
    streamed = event(2, b'{"stream": true}', Body([Chunk(b"caf\xc3", 0.25), Chunk(b"\xa9", 0.375)]), model="m-1")
    streamed.response.trailers, streamed.response.coding = [("grpc-status", "0")], "gzip"
    messages = [
        Message(Sender.CLIENT, MessageType.TEXT, b"hello", 0.25),
        Message(Sender.SERVER, MessageType.CLOSE, b"", 0.375),
    ]
    return [
        event(1, b"question " * 40, b"the first answer"),
        streamed,
        event(3, response=None, ending=Ending.REFUSED, detail="lone \ud800", role=Role.OPTIONAL, within=1),
        event(4, messages=messages, protocol="h2", keys=Keys(b"n" * 32, b"r" * 16, b"s" * 32, True)),
        event(5, chance.randbytes(60), chance.randbytes(90), delay=1.5),
    ]


def write(path, events=None, access=NO_KEYS, exit_code=0, **header):
    events = varied_events() if events is None else events
    write_cassette(str(path), Header(**header), events, Seal(["agent"], exit_code), access)
    return path


def read(data, access=NO_KEYS):
    return read_cassette(io.BytesIO(data), "run.tape", access)


def unseal(path):
    """Leave the file as a recorder killed just before its seal would have."""
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[: data.rindex(b"\x51\x2a\x4d\x18") - 20])
    return path
