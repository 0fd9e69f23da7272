import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from retape.store.reader import open_cassette
from support.command import wait_for
from support.origin import Reply


@pytest.mark.slow
def test_runs_at_once_get_their_own_answers_and_verdicts(serve, tls_origin):
    tls_origin.handler = lambda request: {"ticket": len(tls_origin.requests)}
    url, recorder = f"{tls_origin.url}/ticket", serve("record")
    recorded = [recorder.record(f"team/{n}", url, {"n": 1}, {"n": 1}) for n in range(3)]
    service, connections = serve("replay"), tls_origin.connections
    runs = [service.begin(f"team/{n % 3}.tape", port=n % 2 == 1) for n in range(30)]

    def play(n):
        proxy = runs[n]["portProxy"] or runs[n]["proxy"]
        return [service.post(proxy, url, {"n": number}).json() for number in (1, 2 if n % 5 == 0 else 1)]

    with ThreadPoolExecutor(30) as pool:
        answers = list(pool.map(play, range(30)))
    assert service.metric("open_runs") == 30
    for n, run in enumerate(runs):
        report = service.finish(run)
        assert report["runId"] == run["runId"]
        if n % 5:
            assert (report["verdict"], answers[n]) == ("matched", recorded[n % 3])
        else:
            assert answers[n][0] == recorded[n % 3][0]
            assert report["firstDivergence"]["differences"] == [{"path": "body.n", "expected": 1, "received": 2}]
    assert tls_origin.connections == connections
    names = ("matched_total", "blocked_total", "live_calls_total", "open_runs", 'runs_total{outcome="diverged"}')
    assert [service.metric(name) for name in names] == [54, 6, 0, 0, 6]
    assert recorder.metric("live_calls_total") == 6


@pytest.mark.parametrize("mode", ["record", "replay"])
@pytest.mark.slow
def test_a_request_of_no_run_is_refused_and_never_forwarded(serve, refund, origin, tls_origin, mode):
    service = serve(mode)
    finished, other = (service.begin("refund" if mode == "replay" else name) for name in "ab")
    service.finish(finished)
    connections = tls_origin.connections
    wrong = f"http://{other['runId']}:guess@127.0.0.1:{service.port}"
    for proxy in (service.url, finished["proxy"], wrong):
        assert service.post(proxy, origin.url, {}).status_code == 407
        with pytest.raises(httpx.ProxyError, match="407"):
            service.post(proxy, refund, {})
    assert (origin.connections, tls_origin.connections, service.metric("refused_total")) == (0, connections, 6)


@pytest.mark.slow
def test_the_end_of_a_run_closes_its_tunnels_and_its_port(serve, tls_origin):
    service = serve("record")
    run = service.begin("one", port=True)
    with service.agent(run) as agent:
        agent.get(tls_origin.url)
        service.finish(run)
        with pytest.raises(httpx.TransportError):
            agent.get(tls_origin.url)
    with pytest.raises(httpx.ConnectError):
        service.post(run["portProxy"], tls_origin.url, {})
    assert len(tls_origin.requests) == 1
    assert service.control.post(f"/runs/{run['runId']}/finish").status_code == 404


@pytest.mark.slow
def test_a_stream_that_is_open_when_its_run_ends_is_kept(serve, origin, tmp_path):
    release = threading.Event()

    def chunks():
        yield b"first\n"
        release.wait(60)

    origin.handler = lambda request: Reply(chunks())
    service = serve("record")
    run = service.begin("stream")
    with service.agent(run) as agent, agent.stream("GET", origin.url) as answer:
        lines = answer.iter_lines()
        assert next(lines) == "first"
        assert service.finish(run)["events"] == 1
        with pytest.raises(httpx.TransportError):
            next(lines)
    release.set()
    cassette = open_cassette(str(tmp_path / "tapes/stream.tape"))
    assert cassette.seal is not None
    assert [event.response.body.read() for event in cassette.events()] == [b"first\n"]


@pytest.mark.slow
def test_a_single_run_needs_no_credentials_and_its_exit_code_is_the_verdict(serve, tls_origin, tmp_path):
    recorder = serve("record", "--cassette", "one")
    recorded = recorder.post(recorder.url, tls_origin.url, {"amount": 40}).json()
    assert (recorder.stop(), recorder.output) == (0, "retape: recorded 1 event to tapes/one.tape\n")

    same = serve("replay", "--cassette", "one")
    assert same.post(same.url, tls_origin.url, {"amount": 40}).json() == recorded
    assert same.control.post("/runs", json={"cassette": "one"}).status_code == 409
    assert same.stop(signal.SIGINT) == 0

    changed = serve("replay", "--cassette", "one", "--report", "report.json")
    assert changed.post(changed.url, tls_origin.url, {"amount": 4000}).status_code == 400
    assert changed.stop() == 123
    assert "body.amount   expected 40   received 4000" in changed.output
    assert json.loads((tmp_path / "report.json").read_text())["verdict"] == "diverged"

    unused = serve("replay", "--cassette", "one")
    assert unused.finish(unused.control.get("/run").json())["firstDivergence"]["reason"] == "unconsumed"
    assert unused.stop() == 123


def test_a_killed_recorder_has_kept_all_that_it_delivered(serve, tls_origin):
    recorder = serve("record")
    run = recorder.begin("killed")
    delivered = [recorder.post(run, tls_origin.url, {"n": n}).json() for n in range(5)]
    recorder.stop(signal.SIGKILL)
    service = serve("replay")
    run = service.begin("killed")
    assert [service.post(run, tls_origin.url, {"n": n}).json() for n in range(5)] == delivered
    report = service.finish(run)
    assert report["verdict"] == "matched" and "no seal" in report["warnings"][0]


@pytest.mark.slow
def test_a_cassette_is_replaced_only_by_force_and_by_a_run_that_ended_well(serve, refund, tmp_path):
    tape, service = tmp_path / "tapes/refund.tape", serve("record")
    old = tape.read_bytes()
    assert service.control.post("/runs", json={"cassette": "refund"}).status_code == 409
    failing = service.begin("refund", force=True)
    assert service.control.post("/runs", json={"cassette": "refund", "force": True}).status_code == 409
    service.finish(failing, exitCode=1)
    assert serve("record", "--cassette", "refund", "--force").stop() == 0
    assert tape.read_bytes() == old
    service.record("refund", refund, {}, {}, force=True, labels={"prompt": "v7"})
    cassette = open_cassette(str(tape))
    assert (len(cassette.entries), cassette.header.labels) == (2, {"prompt": "v7"})


@pytest.mark.slow
def test_an_abandoned_run_expires_and_frees_its_place(serve, origin, tmp_path):
    service = serve("record", "--expire", "2s", "--max-runs", "1")
    run = service.begin("left")
    assert service.control.post("/runs", json={"cassette": "more"}).status_code == 429
    service.post(run, origin.url, {})
    wait_for(lambda: service.logged("run_expired"))
    assert service.post(run, origin.url, {}).status_code == 407
    assert len(open_cassette(str(tmp_path / "tapes/left.tape")).entries) == 1
    service.begin("more")


def test_a_stopped_service_seals_its_open_recordings(serve, origin, tmp_path):
    service = serve("record")
    service.post(service.begin("open"), origin.url, {})
    assert service.stop() == 0
    assert open_cassette(str(tmp_path / "tapes/open.tape")).seal is not None


def test_boundary_functions_belong_to_the_run_that_the_url_selects(serve, retape):
    agent = retape.agent("""
        import os, retape

        @retape.boundary("id")
        def ticket():
            return os.urandom(8).hex()

        print(ticket())
    """)

    def output(service, **fields):
        run = service.begin("calls", **fields)
        env = retape.environ | {"RETAPE_URL": run["portProxy"] or run["proxy"]}
        printed = subprocess.check_output(agent, env=env)
        assert service.finish(run)["verdict"] == "matched"
        return printed

    recorded, service = output(serve("record")), serve("replay")
    assert output(service) == output(service, port=True) == recorded


@pytest.mark.slow
def test_secrets_reach_neither_the_log_nor_the_cassette(serve, retape, tls_origin):
    secret, token = "hunter2-correct-horse-battery", "control-token-0123456789"
    recorder = serve("record", env={"RETAPE_TOKEN": token})
    recorder.control.headers["authorization"] = f"Bearer {token}"
    run = recorder.begin("secret", variables={"SHOP_API_KEY": secret})
    recorder.post(run, f"{tls_origin.url}/?note={secret}", {"prompt": f"my key is {secret}"})
    recorder.finish(run)
    recorder.stop()
    assert secret not in retape("show", "tapes/secret.tape", "--json", expect=0).stdout

    service = serve("replay", env={"OWN_API_KEY": "the-service-has-a-key-too"})
    replay = service.begin("secret")
    assert list(replay["placeholders"]) == ["SHOP_API_KEY"]
    stand_in = replay["placeholders"]["SHOP_API_KEY"]
    assert service.post(replay, f"{tls_origin.url}/?note={stand_in}", {"prompt": f"my key is {stand_in}"}).is_success
    service.post(replay, tls_origin.url, {"prompt": "a customer's words"})
    service.finish(replay)
    service.stop()
    log = recorder.log + service.log
    assert all({"time", "level", "event"} <= json.loads(line).keys() for line in log.splitlines())
    passwords = [httpx.URL(each["proxy"]).password for each in (run, replay)]
    assert not [word for word in (secret, token, "customer", *passwords) if word in log]


@pytest.mark.slow
def test_signatures_are_made_and_demanded(serve, refund, tmp_path):
    from cryptography.hazmat.primitives import serialization as form
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.generate()
    (tmp_path / "key").write_bytes(
        key.private_bytes(form.Encoding.PEM, form.PrivateFormat.OpenSSH, form.NoEncryption())
    )
    (tmp_path / "key").chmod(0o600)
    (tmp_path / "key.pub").write_bytes(key.public_key().public_bytes(form.Encoding.OpenSSH, form.PublicFormat.OpenSSH))
    serve("record", "--sign-key", "key", "--recipient", "key.pub", "--keep", "30d").record("signed", refund, {})
    service = serve("replay", "--trust", "key.pub", "--identity", "key")
    assert service.post(service.begin("signed"), refund, {}).is_success
    refused = service.control.post("/runs", json={"cassette": "refund"})
    assert (refused.status_code, refused.json()["error"]["code"]) == (422, "bad_cassette")


def test_a_replay_service_loads_nothing_that_dials(serve, refund):
    service = serve("replay", env={"PYTHONPROFILEIMPORTTIME": "1"})
    run = service.begin("refund", port=True)
    assert service.post(run["portProxy"], refund, {"amount": 40}).is_success
    assert service.post(run, refund, {"amount": 41}).status_code == 400
    service.finish(run)
    assert "retape.session.replay" in service.log
    assert not [name for name in ("proxy.dialling", "proxy.upstream", "session.live") if name in service.log]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has network namespaces")
@pytest.mark.slow
def test_a_replay_service_has_no_network_and_leaves_no_process(serve, refund):
    if subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode:
        pytest.skip("this system allows no network namespace")
    service = serve("replay")
    with open(f"/proc/{service.process.pid}/net/tcp") as table:
        assert len(table.readlines()) == 1, "its namespace should have no socket at all"
    assert service.logged("listening")[0]["confined"]
    [porter] = psutil.Process(service.process.pid).children()
    service.stop(signal.SIGKILL)
    wait_for(lambda: not porter.is_running() or porter.status() == psutil.STATUS_ZOMBIE)
