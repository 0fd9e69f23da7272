import base64
import gzip
import itertools
import json
import string

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given, settings
from hypothesis import strategies as st

from retape.redaction.placeholders import for_variable
from retape.redaction.sieve import Sieve
from retape.store.body import WHOLE_LIMIT, Body, Chunk
from retape.store.events import Message, MessageType, Request, Response, Sender
from support.secrets import SPELLINGS, answered, aws_frame, redactor, reveals, sent

SECRET = "q7Lw/02Zk+9Xv4=Rr81Tb"
PLACEHOLDER = for_variable("A_KEY", SECRET.encode())
SSE = "text/event-stream"

secrets = st.builds(
    "{}{}{}".format,
    st.text(string.ascii_letters + string.digits, min_size=5, max_size=12).map("k7".__add__),
    st.text('/+=-_ !"&é', max_size=3),
    st.text(string.ascii_letters + string.digits, min_size=6, max_size=30).map("Z9".__add__),
)


def cut(data, places):
    places = sorted({0, len(data), *(place % (len(data) + 1) for place in places)})
    return [data[start:end] for start, end in itertools.pairwise(places)]


def events(documents):
    return [f"data: {json.dumps(document)}\n\n".encode() for document in documents]


def documents_of(chunks):
    return [json.loads(line[6:]) for line in b"".join(chunks).splitlines() if line]


@pytest.mark.parametrize("spelling", SPELLINGS)
@given(secret=secrets, places=st.lists(st.integers(0, 400), max_size=6))
@settings(max_examples=25)
@pytest.mark.slow
def test_a_known_secret_is_caught_in_any_spelling_and_across_any_chunks(spelling, secret, places):
    hidden = f"see {SPELLINGS[spelling](secret)} ok"
    assert reveals(hidden, secret)
    assert not reveals(sent(redactor(A_KEY=secret), {"text": hidden})["text"], secret)
    assert not reveals(sent(redactor(A_KEY=secret), hidden.encode(), "text/plain"), secret)
    document = json.loads(b"".join(answered(redactor(A_KEY=secret), cut(json.dumps({"a": hidden}).encode(), places))))
    assert document["a"].startswith("see ") and document["a"].endswith(" ok") and not reveals(document["a"], secret)
    if spelling not in ("base64 in lines", "gzip in base64"):
        assert not reveals(
            b"".join(answered(redactor(A_KEY=secret), cut(hidden.encode(), places), "text/plain")), secret
        )


def test_a_secret_with_an_escape_and_a_space_is_caught_when_a_chunk_ends_at_the_space():
    chunks = answered(redactor(A_KEY="k700000é Z9000000"), [rb"see k700000\u00e9 ", b"Z9000000 ok"], "text/plain")
    assert b"".join(chunks) == b"see %b ok" % for_variable("A_KEY", "k700000é Z9000000".encode()).encode()


DELTAS = {
    "openai": (
        lambda text: {"choices": [{"index": 0, "delta": {"content": text}}]},
        ("choices", 0, "delta", "content"),
    ),
    "anthropic": (lambda text: {"type": "content_block_delta", "index": 0, "delta": {"text": text}}, ("delta", "text")),
    "responses": (lambda text: {"type": "response.output_text.delta", "item_id": "m", "delta": text}, ("delta",)),
}


def dig(document, steps):
    for step in steps:
        document = document[step]
    return document


@pytest.mark.parametrize("family", DELTAS)
@given(secret=secrets, places=st.lists(st.integers(0, 80), max_size=20), chunks=st.lists(st.integers(0, 2000)))
@settings(max_examples=40)
def test_a_secret_spread_over_a_model_s_deltas_is_caught(family, secret, places, chunks):
    make, steps = DELTAS[family]
    pieces = cut(f"Your key is {secret}. Keep it safe.", places)
    stream = cut(b"".join(events(map(make, pieces))), chunks)
    redacted = documents_of(answered(redactor(A_KEY=secret), stream, SSE))
    assert len(redacted) == len(pieces)
    assert "".join(dig(document, steps) for document in redacted) == (
        f"Your key is {for_variable('A_KEY', secret.encode())}. Keep it safe."
    )


@pytest.mark.parametrize("size", [1, 2, 7])
def test_an_unknown_key_and_a_password_argument_are_caught_in_deltas(size):
    key = "sk-" + "Ab3dE6gH9jK2mN5pQ8sT1vW4"
    for text, expected in [
        (f"Try {key} now", "Try sk-RetapeSecretA00013xxxxxx now"),
        ('{"user": "ann", "password": "open sesame"}', '{"user": "ann", "password": "RtpA0001xxx"}'),
        (
            f"is {base64.b64encode(SECRET.encode()).decode()} ok",
            f"is {base64.b64encode(PLACEHOLDER.encode()).decode()} ok",
        ),
    ]:
        stream = events({"delta": "".join(piece)} for piece in itertools.batched(text, size))
        joined = "".join(each["delta"] for each in documents_of(answered(redactor(A_KEY=SECRET), stream, SSE)))
        assert joined.rstrip("= ok") == expected.rstrip("= ok")


def test_base64_that_began_in_earlier_deltas_still_decodes():
    encoded = base64.b64encode(f"the key is: {SECRET}, thanks".encode()).decode()
    stream = events({"delta": "".join(piece)} for piece in itertools.batched(encoded, 3))
    joined = "".join(each["delta"] for each in documents_of(answered(redactor(A_KEY=SECRET), stream, SSE)))
    assert base64.b64decode(joined).decode() == f"the key is: {PLACEHOLDER}, thanks"


def test_interleaved_deltas_are_followed_apart():
    pieces = [(0, SECRET[:9]), (1, "other "), (0, SECRET[9:]), (1, "text")]
    stream = events({"index": index, "text": text} for index, text in pieces)
    redacted = documents_of(answered(redactor(A_KEY=SECRET), stream, SSE))
    assert [each["text"] for each in redacted] == [PLACEHOLDER, "other ", "", "text"]


def test_json_lines_and_a_streamed_array_have_deltas_too():
    halves = [{"candidates": [{"text": half}]} for half in (SECRET[:9], SECRET[9:])]
    expected = [{"candidates": [{"text": text}]} for text in (PLACEHOLDER, "")]
    lines = [json.dumps(each).encode() + b"\n" for each in halves]
    for media in ("application/x-ndjson", "application/json"):
        assert [*map(json.loads, answered(redactor(A_KEY=SECRET), lines, media))] == expected
    assert json.loads(answered(redactor(A_KEY=SECRET), [json.dumps(halves, indent=2).encode()])[0]) == expected


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_redacted_aws_event_stream_passes_botocore_s_checksums(wrapped):
    def frame(text):
        document = {"delta": {"text": text}}
        wrapping = {"bytes": base64.b64encode(json.dumps(document).encode()).decode()}
        return aws_frame("chunk", wrapping) if wrapped else aws_frame("contentBlockDelta", document)

    stream = cut(b"".join(map(frame, ["a ", SECRET[:9], SECRET[9:], " z"])), [5, 130, 300])
    buffer = EventStreamBuffer()
    buffer.add_data(b"".join(answered(redactor(A_KEY=SECRET), stream, "application/vnd.amazon.eventstream")))
    payloads = [json.loads(message.payload) for message in buffer]
    payloads = [json.loads(base64.b64decode(each["bytes"])) for each in payloads] if wrapped else payloads
    assert [each["delta"]["text"] for each in payloads] == ["a ", PLACEHOLDER, "", " z"]


@pytest.mark.parametrize("word", ["token", "keys", "quiz", "Iraq", "chunk3", "task", "done."])
def test_a_stream_that_stops_after_an_ordinary_word_has_nothing_held_back(word):
    scrubber = redactor(A_KEY=SECRET, B_KEY="sk-test-7d41c09be2a85f36").body([("content-type", SSE)])
    assert len(scrubber.feed(Chunk(f"data: first {word}\n\n".encode()))) == 1


def test_an_event_is_held_back_only_while_it_may_end_in_half_a_secret():
    scrubber = redactor(A_KEY=SECRET).body([("content-type", SSE)])
    released = [len(scrubber.feed(Chunk(event))) for event in events({"text": t} for t in ["Hi", " q7L", "ong", "!"])]
    assert released == [1, 0, 2, 1]
    assert scrubber.feed(Chunk(events([{"text": " q7"}])[0])) == []
    assert len(scrubber.feed(Chunk(b"data: [DONE]\n\n"))) == 2


@given(
    data=st.binary(max_size=300), places=st.lists(st.integers(0, 300)), media=st.sampled_from([SSE, "a/json", "a/b"])
)
def test_a_body_without_secrets_keeps_its_bytes_and_chunks(data, places, media):
    for start in (b"", b'{"text":"', b'data: {"text":"', b"[", b"\x1f\x8b\x08"):
        chunks = cut(start + data, places)
        assert answered(redactor(A_KEY=SECRET), chunks, media) == chunks


def test_a_secret_in_a_conversation_s_deltas_is_caught_and_the_order_stays():
    conversation = redactor(A_KEY=SECRET).conversation()
    script = [(Sender.SERVER, SECRET[:9]), (Sender.CLIENT, SECRET), (Sender.SERVER, SECRET[9:] + " ")]
    messages = [Message(sender, MessageType.TEXT, json.dumps({"delta": text}).encode()) for sender, text in script]
    redacted = [each for message in messages for each in conversation.feed(message)]
    assert [(each.sender, json.loads(each.data)["delta"]) for each in redacted] == [
        (Sender.SERVER, PLACEHOLDER),
        (Sender.CLIENT, PLACEHOLDER),
        (Sender.SERVER, " "),
    ]


def test_a_grpc_message_keeps_its_lengths_right():
    def message(text):
        inner = b"\x0a" + bytes([len(text)]) + text.encode() + b"\x10\x07"
        outer = b"\x08\x01\x12" + bytes([len(inner)]) + inner
        return Message(Sender.CLIENT, MessageType.BINARY, b"\0" + len(outer).to_bytes(4) + outer)

    assert redactor(A_KEY=SECRET).message(message(f"key {SECRET}")) == message(f"key {PLACEHOLDER}")


def test_multipart_fields_and_files_are_redacted():
    def upload(password, content):
        head = b'--B\r\nContent-Disposition: form-data; name="%b\r\n\r\n'
        return head % b'password"' + password + b"\r\n" + head % b'f"; filename="a"' + content + b"\r\n--B--\r\n"

    redacted = sent(redactor(A_KEY=SECRET), upload(b"pw12", b"\0" + SECRET.encode()), "multipart/form-data; boundary=B")
    assert redacted == upload(b"RtpC0001", b"\0" + PLACEHOLDER.encode())
    packed = upload(b"pw12", gzip.compress(SECRET.encode()))
    assert not reveals(sent(redactor(A_KEY=SECRET), packed, "multipart/form-data; boundary=B"), SECRET)


def test_a_gzip_download_stays_gzip_and_a_binary_one_keeps_its_length():
    packed = answered(redactor(A_KEY=SECRET), cut(gzip.compress(SECRET.encode()), [1, 9]), "application/gzip")
    assert gzip.decompress(b"".join(packed)) == PLACEHOLDER.encode()
    [binary] = answered(redactor(A_KEY=SECRET), [b"\0" + SECRET.encode() + b"\xff"], "application/octet-stream")
    assert binary == b"\0" + PLACEHOLDER.encode() + b"\xff"


def test_a_changed_body_gets_its_new_length_and_loses_its_digest():
    headers = [("Content-Length", str(len(SECRET))), ("x-amz-crc32", "1"), ("etag", "a")]
    response = redactor(A_KEY=SECRET).response(Response(200, headers, Body.of(SECRET.encode())))
    assert response.headers == [("Content-Length", str(len(PLACEHOLDER))), ("etag", "a")]


def test_a_secret_is_caught_across_the_pieces_of_a_body_too_large_to_hold():
    filler = Chunk(b"lorem ipsum " * (1 << 17))
    chunks = [filler] * (WHOLE_LIMIT // len(filler.data) + 1) + [*map(Chunk, cut(SECRET.encode(), [9]))]
    request = Request.at("PUT", "https://files.test/")
    request.body = Body(chunks)
    redacted = redactor(A_KEY=SECRET).request(request).body
    assert redacted.size == request.body.size
    assert [*redacted.chunks()][-1].data == PLACEHOLDER.encode()


def test_many_secrets_need_few_passes():
    sieve = Sieve()
    for number in range(300):
        sieve.add(b"<%d>" % number, number)
        assert list(sieve.hits(b"x<%d>" % number)) == [(1, number)]
    assert len(sieve._built()) <= 9
