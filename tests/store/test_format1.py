"""The cassettes in format1/ were written by Retape 0.1.0. Every release must open them: never record them again."""

from pathlib import Path

import pytest

from retape.store.access import Access
from retape.store.events import Kind, Source
from retape.store.reader import open_cassette

FOLDER = Path(__file__).with_name("format1")
IDENTITY, SIGNER = str(FOLDER / "identity.txt"), str(FOLDER / "signer.pub")
URL, ORDER = "https://shop.test/orders/7", '{"order": 7, "total": 40}'


def opened(name, **keys):
    cassette = open_cassette(str(FOLDER / f"{name}.tape"), Access(**keys))
    [event] = cassette.events()
    assert cassette.seal is not None
    return cassette, event


def test_plain():
    cassette, event = opened("plain")
    assert (cassette.header.labels, cassette.seal.command) == ({"sample": "plain"}, ["curl", "-s", URL])
    assert (event.request.url, event.response.status, event.response.body.read()) == (URL, 200, ORDER.encode())
    assert cassette.digest == "sha256:2f2007ea6f8d35ff8a74a896a1f1810795f2e52e78d9d54ffe91deb8ffe328da"


def test_streamed():
    _, event = opened("streamed")
    chunks = list(event.response.body.chunks())
    assert (event.kind, event.model) == (Kind.MODEL, "demo-1") and b"Refund order 7." in event.request.body.read()
    assert [chunk.at for chunk in chunks] == [0.163007, 0.365497, 0.665725, 0.966036]
    assert b'"Refund "' in chunks[0].data and chunks[3].data == b"data: [DONE]\n\n"


def test_websocket():
    _, event = opened("websocket")
    assert event.response.status == 101
    assert [message[:3] for message in event.messages] == [
        ("client", "text", b"hello"),
        ("server", "text", b"HELLO"),
        ("client", "binary", b"\0bytes"),
        ("server", "binary", b"\0BYTES"),
        ("client", "close", b"\x03\xe8"),
        ("server", "close", b"\x03\xe8"),
    ]


def test_fork():
    (fork, event), (plain, _) = opened("fork"), opened("plain")
    parent = fork.header.parent
    assert (parent.run_id, parent.digest, parent.reason) == (plain.header.run_id, plain.digest, "the shop is down")
    assert (event.source, event.response.status) == (Source.FIXTURE, 503)


def test_signed():
    cassette, event = opened("signed", trust=(SIGNER,))
    assert cassette.signer == cassette.held.signer == "SHA256:e7piAPULLV6SIMPcIXV4St90458BNzRDiNd55RV6mb0"
    assert (cassette.held.who, cassette.held.reason, event.response.body.read()) == ("ci", "a sample", ORDER.encode())


def test_encrypted():
    cassette, event = opened("encrypted", identity=(IDENTITY,))
    assert cassette.encrypted and event.response.body.read() == ORDER.encode()
    assert [(mark.name, mark.reason, mark.data) for mark in cassette.marks] == [("result", "matched", {"exitCode": 0})]


@pytest.mark.parametrize("name", ["plain", "fork", "signed", "encrypted"])
def test_they_still_replay(retape, name):
    assert retape.replay(["curl", "-s", URL], "--identity", IDENTITY, tape=FOLDER / f"{name}.tape").stdout == ORDER
