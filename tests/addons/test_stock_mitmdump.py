"""Both addons in an unmodified `mitmdump -s`. tests/proxy runs its tests of the wire through the addon too."""

import json
import sys

import pytest

from retape.proxy.flows import read_flows
from support.mitmdump import RECORD, REPLAY, mitmdump
from support.origin import echo, sse
from support.steps import http, write_tape

pytestmark = pytest.mark.slow

STATUS = ["-o", "/dev/null", "-w", "%{http_code}"]

BROKEN = """
    import retape.addons.adapter, retape.proxy.hosting, retape.session.from_cassette
    from retape.addons.replay import addons

    def explode(*arguments, **options):
        raise RuntimeError("injected")

    retape.{place} = explode
"""

RAISES_EVERYWHERE = """
    def explode(*arguments):
        raise RuntimeError("injected")

    client_connected = next_layer = server_connect = http_connect = requestheaders = request = explode
    responseheaders = response = done = explode
"""

GOES_AROUND = """
    from mitmproxy.proxy import layers

    def next_layer(data):
        data.layer = layers.HttpLayer(data.context, layers.http.HTTPMode.regular)

    def server_connect(data):
        raise RuntimeError("injected")
"""

EDITS = """
    def request(flow):
        flow.request.query["edited"] = "yes"
        flow.request.text = flow.request.text.upper()

    def response(flow):
        if not flow.response.stream:
            flow.response.text += " seen"
"""


def test_a_run_records_and_replays_and_a_miss_is_never_forwarded(retape, origin, tls_origin):
    urls = [f"{origin.url}/a", f"{tls_origin.url}/b"]
    with mitmdump(retape, "-s", RECORD) as recording:
        live = recording.curl(*urls)
    assert recording.code == 0 and "recorded 2 events" in recording.log and '"/b"' in live
    connections = origin.connections, tls_origin.connections

    with mitmdump(retape, "-s", REPLAY, "--ignore-hosts", ".*") as replaying:
        assert replaying.curl(*urls) == live
        assert replaying.curl(f"{origin.url}/new", f"{tls_origin.url}/new").count('"retape_miss"') == 2
    assert replaying.code == 123
    assert retape.replay(["curl", "-s", *urls]).stdout == live
    assert (origin.connections, tls_origin.connections) == connections


def test_mitmweb_records_too(retape, tls_origin):
    options = ["--no-web-open-browser", "--web-host", "127.0.0.1", "--web-port", "0"]
    with mitmdump(retape, "-s", RECORD, *options, program="mitmweb") as recording:
        assert '"GET"' in recording.curl(tls_origin.url)
    assert recording.code == 0 and len(retape.events()) == 1


def test_proxyauth_applies(retape, origin, tls_origin):
    with mitmdump(retape, "-s", RECORD, "--proxyauth", "me:pw") as recording:
        assert recording.curl(*STATUS, origin.url) == "407"
        assert recording.curl("-w", "%{http_connect}", tls_origin.url) == "407"
        assert origin.connections == tls_origin.connections == 0
        assert recording.curl("-U", "me:pw", origin.url, tls_origin.url).count('"GET"') == 2
    assert len(retape.events()) == 2


def test_block_global_applies(retape, origin):
    pretends = retape.write(
        "far.py",
        """
        from mitmproxy import ctx

        class Far:
            def client_connected(self, client):
                client.peername = ("8.8.8.8", 1)  # only a label: nothing is sent there

        def load(loader):
            ctx.master.addons.chain = [Far(), *ctx.master.addons.chain]
        """,
    )
    with mitmdump(retape, "-s", RECORD, "-s", pretends) as recording:
        assert recording.curl(*STATUS, origin.url) == "000"
    assert "killed by block_global" in recording.log and origin.connections == 0


def test_other_addons_see_and_edit_the_flows_and_w_saves_them(retape, tls_origin):
    tls_origin.handler = lambda request: sse("one", "two") if request.path == "/stream" else echo(request)
    edits = retape.write("edits.py", EDITS)
    for scripts in (["-s", edits, "-s", RECORD], ["-s", REPLAY, "-s", edits]):
        with mitmdump(retape, *scripts, "-w", "saved") as served:
            answer = served.curl("-d", "hello", f"{tls_origin.url}/a")
            assert answer == json.dumps({"method": "POST", "target": "/a?edited=yes", "body": "HELLO"}) + " seen"
            stream = served.curl(f"{tls_origin.url}/stream")
        saved = [flow.response.body.read().decode() for flow in read_flows((retape.folder / "saved").read_bytes())]
        assert served.code == 0 and saved == [answer, stream] and stream == "data: one\n\ndata: two\n\n"
    assert retape.events()[0].request.body.read() == b"HELLO" and len(tls_origin.requests) == 2


def test_the_reverse_and_socks_modes_share_a_cassette_with_the_wrapper(retape, tls_origin):
    url = tls_origin.url
    with mitmdump(retape, "-s", RECORD, "--mode", f"reverse:{url}") as reverse:
        live = reverse.curl(f"http://127.0.0.1:{reverse.ports[0]}/a", proxy="")
        live += reverse.curl(f"https://127.0.0.1:{reverse.ports[0]}/b", proxy="")
    connections = tls_origin.connections
    with mitmdump(retape, "-s", REPLAY, "--mode", "socks5") as socks:
        assert socks.curl(f"{url}/a", f"{url}/b", proxy=f"socks5://127.0.0.1:{socks.ports[0]}") == live
    assert reverse.code == socks.code == 0 and live.count('"GET"') == 2 and tls_origin.connections == connections
    assert retape.replay(["curl", "-s", f"{url}/a", f"{url}/b"]).stdout == live


def test_a_boundary_is_recorded_and_replayed(retape):
    for script, expected in ((RECORD, {"call": 1}), (REPLAY, {"result": 7})):
        with mitmdump(retape, "-s", script) as served:
            base = f"http://127.0.0.1:{served.ports[0]}/_retape"
            call = served.curl("-d", '{"kind": "tool", "arguments": {}}', f"{base}/calls/roll", proxy="")
            assert json.loads(call) == expected
            if script == RECORD:
                served.curl("-d", '{"result": 7}', f"{base}/results/1", proxy="")
        assert served.code == 0


@pytest.mark.parametrize(
    "place",
    [
        "proxy.hosting.HostLayer.__init__",
        "addons.adapter._FlowExchange.__init__",
        "session.from_cassette.FromCassette.handle",
    ],
)
def test_an_exception_in_the_replay_addon_forwards_nothing(retape, origin, tls_origin, place):
    retape.record([sys.executable, "-c", ""])
    with mitmdump(retape, "-s", retape.write("broken.py", BROKEN.format(place=place))) as replaying:
        assert "method" not in replaying.curl(origin.url, tls_origin.url)
    assert replaying.code == 125 and "injected" in replaying.log
    assert origin.connections == tls_origin.connections == 0


@pytest.mark.parametrize("other", [RAISES_EVERYWHERE, GOES_AROUND], ids=["raises", "goes around"])
def test_an_earlier_addon_cannot_make_replay_dial(retape, origin, tls_origin, other):
    retape.record([sys.executable, "-c", ""])
    with mitmdump(retape, "-s", retape.write("other.py", other), "-s", REPLAY) as replaying:
        assert "method" not in replaying.curl(origin.url, tls_origin.url)
    assert replaying.code == 123 and origin.connections == tls_origin.connections == 0


@pytest.mark.parametrize(
    ("arguments", "cause"), [([], "absent.tape"), (["--mode", "upstream:http://127.0.0.1:1"], "Change --mode")]
)
def test_a_run_that_cannot_start_stops_mitmdump(retape, arguments, cause):
    with mitmdump(retape, "-s", REPLAY, *arguments, cassette="absent.tape") as replaying:
        pass
    assert replaying.code == 125 and cause in replaying.log


def test_a_websocket_url_with_no_port_is_read_as_port_80(retape):
    write_tape(retape.folder / "run.tape", [http("GET", "http://chat.test/live", None, {"moved": True})])
    with mitmdump(retape, "-s", REPLAY) as replaying:
        answer = replaying.curl("--request-target", "ws://chat.test/live", "http://chat.test/live")
    assert json.loads(answer) == {"moved": True} and replaying.code == 0
