import os
import socket
from pathlib import Path

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retape.service.cassette_directory import CassetteDirectory
from retape.service.refusal import Refusal

TOKEN = "token-for-these-tests"


def error_of(answer):
    return answer.status_code, answer.json()["error"]["code"]


@pytest.mark.parametrize("mode", ["record", "replay"])
@pytest.mark.slow
def test_no_name_leaves_the_folder(serve, refund, tmp_path, mode):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "x.tape").write_bytes(old := (tmp_path / "tapes/refund.tape").read_bytes())
    (tmp_path / "tapes/door").symlink_to(outside)
    (tmp_path / "tapes/link.tape").symlink_to(outside / "x.tape")
    (tmp_path / "tapes/dangling.tape").symlink_to(outside / "new.tape")
    service = serve(mode)
    names = ["../outside/x", "a/../../outside/x", str(outside / "x.tape"), "door/x", "door/new/y", "link", "dangling"]
    for name in [*names, "", "..", "a\\..\\b", "a\0b", "C:x", "s3://bucket/x", "x" * 300]:
        answer = service.control.post("/runs", json={"cassette": name, "force": mode == "record"})
        assert error_of(answer) == (400, "bad_name"), name
    assert [(file.name, file.read_bytes()) for file in outside.iterdir()] == [("x.tape", old)]


@given(st.lists(st.sampled_from(["..", ".", "/", "\\", "a", "é", "~", ".tape", " ", "\ud800"])).map("".join))
def test_any_name_is_refused_or_inside(name):
    folder = Path(__file__).resolve().parent
    try:
        location = CassetteDirectory(str(folder), create=False).locate(name)
    except Refusal:
        return
    assert folder in Path(os.path.normpath(location)).parents


def test_a_replay_service_cannot_be_made_to_record(serve, refund, tmp_path):
    service = serve("replay")
    assert error_of(service.control.post("/runs", json={"cassette": "new", "mode": "record"})) == (409, "wrong_mode")
    assert error_of(service.control.post("/runs", json={"cassette": "refund", "force": True})) == (400, "wrong_mode")
    assert error_of(service.control.post("/runs?mode=record", json={"cassette": "new"})) == (404, "no_cassette")
    assert os.listdir(tmp_path / "tapes") == ["refund.tape"]


@pytest.mark.slow
def test_bad_control_requests_are_explained_and_harm_nothing(serve, refund, tmp_path):
    (tmp_path / "tapes/damaged.tape").write_bytes(b"not a cassette")
    service = serve("replay")
    bodies = [b"", b"[]", b"{", b"\xff", b"[" * 50_000, b'{"cassette": 5}', b'{"casette": "refund"}']
    for body in [*bodies, b'{"cassette": "refund", "port": 80}', b'{"cassette": "refund", "variables": {"A": 1}}']:
        assert error_of(service.control.post("/runs", content=body)) == (400, "bad_request"), body[:40]
    for body in (b" " * 5_000_000, iter([b" " * 70_000] * 3)):
        assert error_of(service.control.post("/runs", content=body)) == (413, "too_large")
    with socket.create_connection(("127.0.0.1", service.port)) as sock:
        sock.sendall(b"POST /nowhere HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n")
        assert b"connection: close" in sock.recv(1000), "an answer that overtakes a chunked upload ends the connection"
    assert error_of(service.control.post("/runs", json={"cassette": "damaged"})) == (422, "bad_cassette")
    taken = {"cassette": "refund", "port": service.port}
    assert error_of(service.control.post("/runs", json=taken)) == (409, "port_in_use")
    assert error_of(service.control.delete("/runs")) == (405, "no_route")
    with socket.create_connection(("127.0.0.1", service.port)) as sock:
        sock.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert sock.recv(100).startswith(b"HTTP/1.1 400")
    assert service.metric("open_runs") == 0
    assert service.post(service.begin("refund"), refund, {"amount": 40}).is_success


def test_web_pages_cannot_reach_the_control_api(serve):
    service = serve("record")
    marks = [
        {"origin": "https://page.test"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"host": "page.test"},
    ]
    for headers in marks:
        assert error_of(service.control.post("/runs", json={"cassette": "x"}, headers=headers)) == (403, "forbidden")
        assert error_of(service.control.get("/runs", headers=headers)) == (403, "forbidden")
    assert service.control.get("/runs", headers={"host": f"localhost:{service.port}"}).json() == {"runs": []}


@pytest.mark.parametrize("mode", ["record", "replay"])
@pytest.mark.slow
def test_proxied_requests_cannot_reach_the_control_api(serve, refund, mode):
    service = serve(mode)
    run = service.begin("refund" if mode == "replay" else "own", port=True)
    for proxy in (run["proxy"], run["portProxy"]):
        for host in ("127.0.0.1", "localhost", "127.1", "2130706433"):
            with service.agent(proxy) as agent:
                try:
                    url = f"http://{host}:{service.port}/runs/{run['runId']}/finish"
                    assert agent.post(url, headers={"host": "localhost"}).is_error
                except httpx.TransportError:
                    assert mode == "record"
    assert httpx.get(f"{run['portProxy']}/runs", trust_env=False).status_code == 403
    assert service.metric("open_runs") == 1


def test_the_key_of_the_ca_is_never_given_out(serve, tmp_path):
    service = serve("replay", "--share-ca", "shared/ca.pem")
    certificate = service.control.get("/ca.pem").text
    assert certificate.count("BEGIN") == certificate.count("BEGIN CERTIFICATE") == 1
    assert [file.read_text() for file in (tmp_path / "shared").iterdir()] == [certificate]
    assert service.control.get("/ca.key").status_code == 404


@pytest.mark.slow
def test_beyond_loopback_a_token_is_needed(serve, retape, origin):
    for flags in (["--mode", "replay"], ["--mode", "record"], ["--mode", "record", "--cassette", "x"]):
        assert "needs a token" in retape("serve", "--listen", "0.0.0.0:0", *flags, expect=125).stderr
    retape.write("token", f"{TOKEN}\n")
    service = serve("record", "--token-file", "token", listen="0.0.0.0:0")
    assert service.control.get("/healthz").json()["mode"] == "record"
    for headers in ({}, {"authorization": "Bearer guess"}):
        assert error_of(service.control.post("/runs", json={"cassette": "x"}, headers=headers)) == (401, "bad_token")
        assert error_of(service.control.get("/metrics", headers=headers)) == (401, "bad_token")
    service.control.headers["authorization"] = f"Bearer {TOKEN}"
    assert error_of(service.control.post("/runs", json={"cassette": "x", "port": True})) == (403, "forbidden")
    assert service.post(service.begin("x"), origin.url, {}).is_success


def test_beyond_loopback_a_single_recording_asks_for_the_token_and_a_single_replay_does_not(serve, origin):
    recorder = serve("record", "--cassette", "one", env={"RETAPE_TOKEN": TOKEN}, listen="0.0.0.0:0")
    assert recorder.post(recorder.url, origin.url, {}).status_code == 407
    assert origin.connections == 0
    assert recorder.post(f"http://retape:{TOKEN}@127.0.0.1:{recorder.port}", origin.url, {}).is_success
    assert "proxy-authorization" not in origin.requests[0].headers
    recorder.stop()
    service = serve("replay", "--cassette", "one", listen="0.0.0.0:0")
    assert error_of(service.control.get("/runs")) == (403, "forbidden")
    assert service.post(service.url, origin.url, {}).is_success
    assert service.stop() == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--listen", "eighty"], "HOST:PORT"),
        (["--cassettes", "nowhere"], "not a folder"),
        (["--cassette", "missing"], "no cassette"),
        (["--cassette", "../x"], "refused"),
        (["--expire", "soon"], "duration"),
        (["--token", ""], "token is empty"),
        (["--trust", "missing.pub"], "missing.pub"),
        (["--mode", "record", "--sign-key", "missing.key"], "missing.key"),
    ],
)
@pytest.mark.slow
def test_a_bad_start_says_why(retape, flags, words):
    assert words in retape("serve", "--listen", "127.0.0.1:0", *flags, expect=125, timeout=60).stderr
