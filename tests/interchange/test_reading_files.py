"""HAR and vcrpy files in the forms in which tools and people leave them."""

import base64
import codecs
import gzip
import json
import os
import shutil
import zlib

import pytest

from retape.errors import InputError
from support.interchange import BEGAN, VCR, chat_span, entry, har, imported, otlp, pairs, said
from support.origin import Reply, sse

SAMPLES = {
    "har": json.dumps(har(entry()), indent=2, ensure_ascii=False),
    "vcrpy": VCR,
    "otlp": "".join(
        json.dumps(otlp(chat_span(n, [said("user", "Hi")], said("assistant", "Zürich"))), ensure_ascii=False) + "\n"
        for n in (1, 2)
    ),
}
SAVINGS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be without a mark": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zlib": lambda text: zlib.compress(text.encode(), 9),
    "all at once": lambda text: gzip.compress(text.replace("\n", "\r\n").encode("utf-16")),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("sample", SAMPLES)
def test_how_a_file_was_saved_makes_no_difference(tmp_path, sample, saving):
    plain = list(imported(tmp_path, SAMPLES[sample])[0].events())

    cassette, _ = imported(tmp_path, SAVINGS[saving](SAMPLES[sample]))

    assert list(cassette.events()) == plain and "Zürich".encode() in plain[0].response.body.read()
    assert BEGAN <= cassette.header.time <= BEGAN + 1


@pytest.mark.slow
def test_a_har_from_a_real_browser_replays_its_calls(wire, tmp_path, start_origin):
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Chromium")
    replies = {
        "/": lambda: Reply('<img src="a.png"><img src="data:,">', headers=[("content-type", "text/html")]),
        "/stream": lambda: sse({"word": "café"}, "[DONE]"),
        "/packed": lambda: Reply(
            gzip.compress(bytes(range(256))), headers=[("content-encoding", "gzip"), ("content-type", "audio/wav")]
        ),
    }
    origin = start_origin(handler=lambda request: replies.get(request.path, lambda: Reply(b"", 404))())
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=program, args=[rules, "--no-proxy-server"])
        with browser.new_context(record_har_path=tmp_path / "browser.har") as context:
            (page := context.new_page()).goto(origin.url)
            seen = page.evaluate("""async () => {
                const sent = {method: "POST", headers: {"content-type": "application/json"}, body: '{"q":"é"}'};
                const read = async path => [...new Uint8Array(await (await fetch(path, sent)).arrayBuffer())];
                return [await read("/stream"), await read("/packed")];
            }""")
    imported(tmp_path, (tmp_path / "browser.har").read_bytes())

    def agent(proxy):
        return [list(proxy.httpx().post(origin.url + path, json={"q": "é"}).content) for path in ("/stream", "/packed")]

    assert wire.replay(agent) == seen and seen[1] == list(range(256))


def test_a_browsers_ways_are_undone(tmp_path):
    form = {"mimeType": "application/x-www-form-urlencoded", "params": pairs(name="Zoë & co")}
    sent = {
        "method": "POST",
        "httpVersion": "http/2.0",
        "headers": pairs(**{":authority": "x"}, a="1"),
        "postData": form,
    }
    got = {
        "headers": pairs(
            link="<a>\n<b>", content_encoding="br", content_length="3", content_type="text/x; charset=cp1252"
        )
    }
    failed = {"status": 0, "_error": "net::ERR_NAME_NOT_RESOLVED"}
    entries = [
        entry("https://shop.test/é#top", "é €", request=sent, response=got),
        entry(response=failed),
        entry("blob:x"),
    ]

    first, second = imported(tmp_path, har(*entries))[0].events()

    assert (first.request.target, first.request.headers, first.protocol) == ("/%C3%A9", [("a", "1")], "h2")
    assert first.request.body.read() == b"name=Zo%C3%AB+%26+co"
    assert (first.response.body.read(), first.response.coding) == (b"\xe9 \x80", "br")
    assert [pair for pair in first.response.headers if pair[0] == "link"] == [("link", "<a>"), ("link", "<b>")]
    assert (second.response, second.ending) == (None, "dns")


def test_a_request_whose_body_was_not_saved_is_left_out_and_never_answered_with_nothing(tmp_path):
    bare = entry("https://shop.test/lost", response={"content": {"size": 120}})

    cassette, (warning,) = imported(tmp_path, har(entry(), bare))

    assert len(cassette.entries) == 1 and "GET shop.test/lost lacks its response body" in warning
    with pytest.raises(InputError, match="saved without bodies"):
        imported(tmp_path, har(bare))


def test_hosts_can_be_chosen(tmp_path):
    both = har(entry("https://api.openai.com/v1/models"), entry("https://ads.test/pixel"))

    cassette, _ = imported(tmp_path, both, hosts=["*.openai.com"])

    assert [each.origin.host for each in cassette.entries] == ["api.openai.com"]
    assert list(cassette.header.secret_variables) == ["OPENAI_API_KEY"]
    with pytest.raises(InputError, match=r"It has: ads\.test, api\.openai\.com"):
        imported(tmp_path, both, hosts=["shop.test"])


def test_secrets_are_redacted_wherever_the_file_has_them(tmp_path):
    secrets = [f"Zq8Xw7Vt6Us5Rp4On3Lk{number}" for number in range(5)]
    sent = {"headers": pairs(authorization=f"Bearer {secrets[0]}", cookie=f"session={secrets[1]}")}
    login = entry(
        f"https://me:{secrets[2]}@shop.test/?api_key={secrets[3]}", f"Hello {secrets[0]} {secrets[4]}", request=sent
    )

    (event,) = imported(tmp_path, har(login), environ={"SHOP_TOKEN": secrets[4]})[0].events()

    assert (
        "Zq8X" not in repr((event, event.response.body.read())) and b"Hello RetapeSecret" in event.response.body.read()
    )


def test_what_older_vcrpy_versions_wrote(tmp_path):
    packed = base64.b64encode(gzip.compress(b"packed")).decode()
    old = f"""
interactions:
- request:
    body: !!python/object/new:_io.BytesIO
      state: !!python/tuple [!!binary dXA=, 0, null]
    headers: {{X-Raw: [!!binary aGk=]}}
    method: !!python/unicode PUT
    uri: https://shop.test/a
  response:
    body: {{string: !!binary {packed}}}
    headers: {{content-encoding: gzip}}
    status: {{code: 200, message: OK}}
- request: {{parsed_body: {{day: 2026-01-01}}, headers: {{}}, method: POST, uri: 'https://shop.test/b'}}
  response: {{content: already decoded, headers: {{Content-Encoding: [gzip]}}, status_code: 201}}
"""

    first, second = imported(tmp_path, old)[0].events()

    assert (first.request.body.read(), first.request.headers) == (b"up", [("X-Raw", "hi")])
    assert (first.response.body.read(), second.response.body.read()) == (b"packed", b"already decoded")
    assert (second.request.body.read(), second.response.status) == (b'{"day": "2026-01-01"}', 201)
    assert first.end < second.start


def test_one_bad_file_in_a_folder_does_not_stop_the_rest_and_nothing_is_overwritten(retape):
    for name, text in {"a.yaml": VCR, "a.har": SAMPLES["har"], "deep/b.yml": VCR, "bad.yaml": VCR[:-40]}.items():
        retape.write(f"old/{name}", text)

    first = retape("import", "old", "new", "--label", "from=vcr", expect=125)
    again = retape("import", "old/a.yaml", "new/deep/b.tape", expect=125)

    made = sorted(path.relative_to(retape.folder).as_posix() for path in retape.folder.rglob("*.tape"))
    assert made == ["new/a.har.tape", "new/a.yaml.tape", "new/deep/b.tape"]
    assert "cannot import old/bad.yaml" in first.stderr and "1 file failed" in first.stderr
    assert "already exists" in again.stderr
