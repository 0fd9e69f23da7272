"""What Polly.js, Playwright, browsers, go-vcr, VCR, and older versions of vcrpy and mitmproxy save."""

import base64
import gzip
import io
import json
import zipfile

import pytest
from mitmproxy.io import tnetstring

from retape.errors import InputError, LimitError
from support.interchange import BEGAN, entry, har, imported, pairs

ANSWER = '{"city": "Zürich"}'.encode()
PACKED = gzip.compress(ANSWER)
FORM = "application/x-www-form-urlencoded"


def b64(data):
    return base64.b64encode(data).decode()


def only_event(folder, content):
    cassette, warnings = imported(folder, content)
    (event,) = cassette.events()
    assert warnings == []
    return event


@pytest.mark.parametrize(
    ("content", "coding", "body"),
    [
        ({"text": json.dumps([PACKED[:9].hex(), PACKED[9:].hex()])}, "gzip", ANSWER),
        ({"text": json.dumps([PACKED.hex()]), "_isBinary": True}, "gzip", ANSWER),
        ({"text": json.dumps([b64(PACKED[:10]), b64(PACKED[10:])]), "encoding": "base64"}, "gzip", ANSWER),
        ({"text": "00ff", "_isBinary": True}, None, b"\0\xff"),
        ({"text": "00ff", "encoding": "hex"}, None, b"\0\xff"),
        ({"text": '["cafe", "beef"]'}, "gzip", b'["cafe", "beef"]'),
        ({"text": '["cafe"]'}, None, b'["cafe"]'),
    ],
)
def test_pollys_chunks_are_joined_and_a_list_that_is_the_answer_stays(tmp_path, content, coding, body):
    document = har(entry(response={"content": content, "headers": pairs(content_encoding=coding) if coding else []}))
    document["log"]["creator"]["name"] = "Polly.JS"

    assert only_event(tmp_path, document).response.body.read() == body


def test_a_body_that_a_proxy_saved_compressed_is_decoded(tmp_path):
    headers = pairs(content_encoding="gzip", content_length=len(PACKED))
    got = {"headers": headers, "content": {"text": b64(PACKED), "encoding": "base64"}}

    assert only_event(tmp_path, har(entry(response=got))).response.body.read() == ANSWER


def attached(name):
    sent = {"method": "POST", "postData": {"text": "", "_file": "sent.dat"}}
    return entry("https://shop.test/attached", request=sent, response={"content": {"size": -1, "_file": name}})


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.mark.parametrize("in_zip", [False, True])
def test_playwrights_attached_bodies_are_read(tmp_path, in_zip):
    files, document = {"sent.dat": b"\0up", "got.json": ANSWER}, json.dumps(har(attached("got.json")))
    for name, data in {} if in_zip else files.items():
        (tmp_path / name).write_bytes(data)

    event = only_event(tmp_path, zipped(files | {"har.har": document}) if in_zip else document)

    assert (event.request.body.read(), event.response.body.read()) == (b"\0up", ANSWER)


def test_a_zip_file_is_held_to_the_limits(tmp_path):
    with pytest.raises(LimitError, match="expands"):
        imported(tmp_path, zipped({"har.har": bytes(33 << 20)}))
    with pytest.raises(InputError, match="damaged"):
        imported(tmp_path, zipped({"har.har": "{}"})[:-9])


@pytest.mark.parametrize("name", ["gone.json", "../private.txt", "link.txt", "\0"])
def test_an_attachment_is_read_only_from_the_hars_folder(tmp_path, name):
    (folder := tmp_path / "saved").mkdir()
    (folder / "sent.dat").write_text("up")
    (tmp_path / "private.txt").write_text("private")
    (folder / "link.txt").symlink_to(tmp_path / "private.txt")

    cassette, (warning,) = imported(folder, har(entry(), attached(name)))

    assert len(cassette.entries) == 1 and "POST shop.test/attached lacks its response body" in warning


UPLOAD = '--b\r\nContent-Disposition: form-data; name="f"; filename="a.pdf"\r\nContent-Type: x/y\r\n\r\n\r\n--b--\r\n'


def posted(text, length):
    return {"request": {"method": "POST", "headers": pairs(content_length=length), "postData": {"text": text}}}


@pytest.mark.parametrize(
    ("fields", "events", "said"),
    [
        ({"response": {"content": {"size": -1}}}, 1, "lacks its response body"),
        ({"response": {"content": {}, "_failureText": "net::ERR_ABORTED"}}, 1, "lacks its response body"),
        ({"response": {"content": {}, "headers": pairs(content_encoding="br", content_length=90)}}, 1, "lacks its"),
        (posted(UPLOAD, 9000), 1, "lacks its uploaded file"),
        (posted("\ufffdPNG", 4), 1, "lacks its uploaded file"),
        ({"request": {"postData": {"params": [{"name": "f", "fileName": "a"}]}}}, 1, "lacks its request body"),
        (posted("the start", 9000), 2, "has less of its request body"),
        ({"response": {"content": {"size": 9000, "text": "the start"}}}, 2, "has less of its response body"),
        ({"response": {"_error": "net::ERR_CONNECTION_RESET"}}, 2, "broke off"),
        ({"response": {"status": -1}}, 2, "had no answer"),
    ],
)
def test_a_call_that_the_file_does_not_hold_whole_is_named(tmp_path, fields, events, said):
    cassette, (warning,) = imported(tmp_path, har(entry(), entry("https://shop.test/part", **fields)))

    assert len(cassette.entries) == events and f"shop.test/part {said}" in warning


@pytest.mark.parametrize("fields", [posted(UPLOAD, len(UPLOAD)), {"response": {"content": {"size": -1, "text": ""}}}])
def test_what_was_really_empty_is_no_cause_for_a_warning(tmp_path, fields):
    assert only_event(tmp_path, har(entry(**fields))).response.status == 200


SENT = {"method": "POST", "uri": "https://shop.test/a?b=1", "body": "up", "headers": [["X-Tag", "one"]]}
GOT = {"status": {"code": 201}, "headers": [["X-Kind", "k"]], "body": {"string": ANSWER.decode()}}
RUBY = """---
http_interactions:
- request:
    method: post
    uri: https://shop.test/a?b=1
    body: {encoding: US-ASCII, string: ! 'up'}
    headers: {X-Tag: [one]}
  response:
    status: {code: 201, message: }
    headers: {X-Kind: [k], Content-Encoding: [gzip]}
    body:
      encoding: ASCII-8BIT
      %s
  recorded_at: Thu, 01 Jan 2026 00:00:00 GMT
recorded_with: VCR 6.3.1
"""
LAYOUTS = {
    "pairs": {"interactions": [{"request": SENT, "response": GOT}]},
    "two lists": {"requests": [SENT], "responses": [GOT]},
    "two lists in yaml": f"requests:\n- {json.dumps(SENT)}\nresponses:\n- {json.dumps(GOT)}\n",
    "a bare list": [{"request": SENT, "response": GOT}],
    "vcrpy 0": """
- request: !!python/object:vcr.request.Request
    body: up
    headers: !!python/object/apply:__builtin__.frozenset
    - - !!python/tuple [X-Tag, one]
    host: shop.test
    method: POST
    path: /a?b=1
    port: 443
    protocol: https
  response:
    body: {string: '{"city": "Zürich"}'}
    headers: ["X-Kind: k\\r\\n"]
    status: {code: 201, message: Created}
""",
    "go-vcr": """---
version: 2
interactions:
    - id: 0
      request:
        content_length: 2
        host: shop.test
        body: up
        form: {b: ["1"]}
        headers: {X-Tag: [one]}
        url: https://shop.test/a?b=1
        method: POST
      response:
        body: '{"city": "Zürich"}'
        headers: {X-Kind: [k]}
        status: 201 Created
        code: 201
        duration: 1.5ms
""",
    "ruby": RUBY % f"string: !binary {b64(PACKED)}",
    "ruby with exact bytes": RUBY % f"base64_string: {b64(PACKED)}",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_call(tmp_path, layout):
    event = only_event(tmp_path, LAYOUTS[layout])

    sent, got = event.request, event.response
    assert (sent.method, sent.url, sent.body.read()) == ("POST", "https://shop.test/a?b=1", b"up")
    assert (sent.headers, got.headers) == ([("X-Tag", "one")], [("X-Kind", "k")])
    assert (got.status, got.body.read()) == (201, ANSWER)


def test_rubys_text_is_in_the_character_set_that_it_names(tmp_path):
    latin = (RUBY % "string: é").replace("ASCII-8BIT", "ISO-8859-1").replace(", Content-Encoding: [gzip]", "")

    assert only_event(tmp_path, latin).response.body.read() == b"\xe9"


@pytest.mark.parametrize(
    ("body", "headers", "sent", "warns"),
    [
        ({"q": "a b", "n": [1, 2]}, {"Content-Type": FORM}, b"q=a+b&n=1&n=2", False),
        ([["q", "a"], ["q", "b"]], {}, b"q=a&q=b", False),
        ({"grant_type": "password"}, {}, b"grant_type=password", False),
        ({"q": {"a": 1}}, {}, b'{"q": {"a": 1}}', False),
        ([["q", "a"]], {"Content-Type": "application/json"}, b'[["q", "a"]]', False),
        ({"q": "a"}, {}, b'{"q": "a"}', True),
    ],
)
def test_aiohttps_fields_are_a_form_or_json(tmp_path, body, headers, sent, warns):
    interaction = {"request": SENT | {"body": body, "headers": headers}, "response": GOT}

    cassette, warnings = imported(tmp_path, {"interactions": [interaction]})

    assert cassette.entries[0].request().body.read() == sent
    assert ["is read as JSON" in warning for warning in warnings] == [True] * warns


def old_flow(version):
    """As mitmproxy 0.17 saved one under Python 2, with bytes for every key."""

    def in_bytes(value):
        if isinstance(value, dict):
            return {name.encode(): in_bytes(each) for name, each in value.items()}
        return value.encode() if isinstance(value, str) else value

    address = {"address": [b"shop.test", 443], "use_ipv6": False}
    times = {"timestamp_start": float(BEGAN), "timestamp_end": BEGAN + 1.0}
    message = {"http_version": "HTTP/1.1", "headers": [], **times}
    connection = {"address": address, "ssl_established": True, "timestamp_ssl_setup": None, **times}
    server = {"source_address": address, "peer_address": None, "cert": None, "sni": None, "via": None}
    target = {"first_line_format": "relative", "scheme": "https", "host": "shop.test", "port": 443, "path": "/a"}
    state = {
        "version": version,
        "type": "http",
        "id": "1",
        "error": None,
        "intercepted": False,
        "client_conn": connection | {"clientcert": None},
        "server_conn": connection | server | {"timestamp_tcp_setup": None},
        "request": message | target | {"method": "POST", "content": "up", "is_replay": False},
        "response": message | {"status_code": 200, "reason": "OK", "content": ANSWER},
    }
    return tnetstring.dumps(in_bytes(state))


def test_a_flow_from_python_2_is_read(tmp_path):
    event = only_event(tmp_path, old_flow([0, 17, 1]))

    assert (event.request.url, event.response.body.read()) == ("https://shop.test/a", ANSWER)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"requests": [SENT], "responses": []}, "1 requests but 0 responses"),
        ([{"request": SENT, "response": GOT | {"body": {"content": "x"}}}], r"response\.body is not kept as"),
        ([{"request": SENT | {"headers": [1]}, "response": GOT}], r"request\.headers is not"),
        ("---\n- !ruby/struct:VCR::HTTPInteraction\n  request: {}\n", "VCR::HTTPInteraction"),
        (old_flow([0, 10]), r"older than 0\.11"),
        (old_flow(20), "flow 1"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        imported(tmp_path, content)
