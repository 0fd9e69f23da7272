import base64
import select
import socket
from types import SimpleNamespace

import pytest

from retape.errors import SettingsError
from retape.proxy.dialling import Dialler
from retape.store.events import Ending
from support.wire import outcome, read_until


def fetching(url):
    return lambda proxy: outcome(lambda: proxy.httpx().get(url).status_code)


def test_an_origin_that_is_not_trusted_gets_no_request(wire, tls_origin):
    assert wire.record(fetching(tls_origin.url), upstream_ca=None).endswith("Error")
    assert not tls_origin.requests and wire.events()[0].ending is Ending.TLS
    assert "certificate verify failed" in wire.warnings[0] and "--upstream-ca" in wire.warnings[0]


def test_a_certificate_for_another_name_is_not_trusted(wire, tls_origin):
    wire.record(fetching(f"https://localhost:{tls_origin.port}"))
    assert not tls_origin.requests and "mismatch" in wire.events()[0].detail


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_roots_that_the_agent_was_set_to_trust_are_trusted(wire, tls_origin, variable):
    environ = {variable: str(tls_origin.authority.certificate), "AWS_CA_BUNDLE": "/no/such/file"}
    assert wire.record(fetching(tls_origin.url), environ, upstream_ca=None) == 200


def test_the_name_in_the_clients_hello_is_the_one_that_is_verified(wire, tls_origin):
    tls_origin.host = "api.test"
    route = ("--connect-to", f"::127.0.0.1:{tls_origin.port}")
    assert wire.round_trip(lambda proxy: proxy.curl("-f", *route, "https://api.test/").returncode) == 0


@pytest.mark.slow
def test_the_command_takes_its_trust_from_the_flag_or_the_environment(retape, tls_origin):
    del retape.environ["RETAPE_UPSTREAM_CA"]
    ca, curl = tls_origin.authority.certificate, ["curl", "-fsS", tls_origin.url]
    assert "--upstream-ca" in retape.record(curl, tape="a.tape", expect=56).stderr
    retape.record(curl, "--upstream-ca", ca, tape="b.tape")
    retape.record(curl, tape="c.tape", env={"SSL_CERT_FILE": str(ca)})
    assert len(tls_origin.requests) == 2


@pytest.mark.parametrize(("content", "problem"), [(None, "No such file"), ("hello", "no PEM certificate")])
def test_a_bad_upstream_ca_is_named(tmp_path, content, problem):
    if content:
        (tmp_path / "ca.pem").write_text(content)
    with pytest.raises(SettingsError, match=f"ca.pem.*{problem}"):
        Dialler(str(tmp_path / "ca.pem"), {})


def test_a_corporate_proxy_gets_its_credentials_and_the_origin_does_not(wire, origin):
    url = origin.url.replace("://", "://me%40corp:p%3Ass@")
    environ, basic = {"https_proxy": url, "HTTP_PROXY": url}, f"Basic {base64.b64encode(b'me@corp:p:ss').decode()}"
    for scheme in ("http", "https"):
        assert wire.round_trip(fetching(f"{scheme}://api.test/"), environ) == 200
        assert "proxy-auth" not in repr(wire.events()[0].request.headers).lower()
    [tunnel], [plain, tunnelled] = origin.tunnels, origin.requests
    assert tunnel.target == "api.test:443"
    assert [each.headers["proxy-authorization"] for each in (tunnel, plain, tunnelled)] == [basic, basic, None]


def test_a_corporate_proxy_that_itself_speaks_tls(wire, raw_origin, tls_origin):
    def tunnel(plain):
        client = tls_origin.authority.server_context("127.0.0.1", None).wrap_socket(plain, server_side=True)
        with client, socket.create_connection(("127.0.0.1", tls_origin.port)) as server:
            read_until(client, b"\r\n\r\n")
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                (server if source is client else client).sendall(data)

    tls_origin.host = "api.test"
    assert (
        wire.round_trip(fetching("https://api.test/"), {"HTTPS_PROXY": f"https://127.0.0.1:{raw_origin(tunnel)}"})
        == 200
    )


def test_the_command_goes_through_the_proxy_that_was_set_but_for_no_proxy(retape, start_origin):
    corporate, inside = start_origin(), start_origin(tls=True)
    curl = ["curl", "-fsS", "https://api.test/out", f"{inside.url}/in"]
    retape.round_trip(curl, corporate, inside, env=corporate.as_proxy | {"NO_PROXY": "example.test, 127.0.0.0/8"})
    assert [[each.path for each in origin.requests] for origin in (corporate, inside)] == [["/out"], ["/in"]]


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.slow
def test_a_client_with_a_proxy_of_its_own_is_recorded_by_its_real_origin(retape, origin, scheme):
    if retape.record(["true"], "--isolate", "on", tape="probe.tape", expect=None).returncode:
        pytest.skip("only a network namespace catches such a client")
    retape.round_trip(["curl", "-fsS", "-x", origin.url, "-U", "me:pw", f"{scheme}://api.test/x"], origin)
    assert [event.request.url for event in retape.events()] == [f"{scheme}://api.test/x"]
    assert (origin.tunnels or origin.requests)[0].headers["proxy-authorization"] == "Basic bWU6cHc="


def test_a_proxy_that_turns_the_call_down_is_named(wire, raw_origin, closed_port):
    port = raw_origin(lambda sock: (read_until(sock, b"\r\n\r\n"), sock.sendall(b"HTTP/1.1 407 Log in\r\n\r\n")))
    wire.record(fetching("https://api.test/"), {"HTTPS_PROXY": f"127.0.0.1:{port}"})
    wire.record(fetching("https://api.test/"), {"HTTPS_PROXY": f"127.0.0.1:{closed_port}"})
    assert f"the proxy 127.0.0.1:{port} answered '407 Log in'" in wire.warnings[0]
    assert f"the proxy 127.0.0.1:{closed_port}: connection refused" in wire.warnings[1]


@pytest.mark.parametrize(
    ("entry", "host", "exempt"),
    [
        ("*", "api.test", True),
        ("corp.test", "corp.test", True),
        (".Corp.test", "a.corp.test", True),
        ("*.corp.test", "a.corp.test", True),
        ("corp.test", "notcorp.test", False),
        ("corp.test:443", "corp.test", True),
        ("corp.test:8443", "corp.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.1", "10.0.0.10", False),
        ("[::1]", "::1", True),
    ],
)
def test_no_proxy(entry, host, exempt):
    dialler = Dialler(None, {"HTTPS_PROXY": "http://proxy.test:3128", "no_proxy": f"other.test,{entry}"})
    assert (dialler.proxy_for("https", (host, 443)) is None) is exempt


@pytest.mark.parametrize("url", ["ftp://me:hunter2@proxy.test", "http://me:hunter2@proxy.test:port", "http://"])
def test_a_proxy_url_that_cannot_be_used_is_named_but_not_shown(url):
    with pytest.raises(SettingsError, match="HTTPS_PROXY") as refused:
        Dialler(None, {"HTTPS_PROXY": url})
    assert "hunter2" not in str(refused.value)


@pytest.fixture
def socks(raw_origin):
    """A SOCKS5 proxy for `me:pw`, which takes every name to this machine and notes it in `names`."""

    def serve(client):
        take = lambda count: client.recv(count, socket.MSG_WAITALL)  # noqa: E731
        take(take(2)[1])
        client.sendall(b"\5\2")
        known = (take(take(2)[1]), take(take(1)[0])) == (b"me", b"p@w")
        client.sendall(b"\1\0" if known else b"\1\1")
        if known:
            proxy.names.append(take(take(5)[4]).decode())
            with socket.create_connection(("127.0.0.1", int.from_bytes(take(2)))) as server:
                client.sendall(b"\5\0\0\1" + bytes(6))
                while data := (ready := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                    (server if ready is client else client).sendall(data)

    proxy = SimpleNamespace(names=[], address=f"127.0.0.1:{raw_origin(serve)}")
    return proxy


@pytest.mark.parametrize(("tls", "scheme"), [(False, "socks5"), (True, "socks5h")])
def test_a_socks_proxy_is_given_the_name_and_the_password(wire, start_origin, socks, tls, scheme):
    origin = start_origin(tls=tls, host="localhost")
    assert wire.round_trip(fetching(origin.url), {"all_proxy": f"{scheme}://me:p%40w@{socks.address}"}) == 200
    assert socks.names == ["localhost"] and "proxy-authorization" not in origin.requests[0].headers


def test_a_socks_proxy_that_refuses_is_named(wire, origin, socks):
    wire.record(fetching(origin.url), {"HTTP_PROXY": f"socks5://me:wrong@{socks.address}"})
    assert f"the proxy {socks.address}" in wire.warnings[0] and "wrong" not in wire.warnings[0]
    assert origin.connections == 0


@pytest.mark.parametrize("scheme", ["socks5", "gopher"])
def test_all_proxy_yields_to_https_proxy(wire, origin, closed_port, scheme):
    environ = {"all_proxy": f"{scheme}://127.0.0.1:{closed_port}", "HTTPS_PROXY": origin.url}
    assert wire.round_trip(fetching("https://api.test"), environ) == 200


@pytest.mark.parametrize(
    ("lengths", "expected"), [([b"2", b"2"], "ok"), ([b"2, 2"], "ok"), ([b"2", b"3"], "RemoteProtocolError")]
)
def test_a_repeated_content_length_is_read_if_it_agrees(wire, raw_origin, lengths, expected):
    def serve(client):
        read_until(client, b"\r\n\r\n")
        client.sendall(b"HTTP/1.1 200 OK\r\n%b\r\nok" % b"".join(b"Content-Length: %b\r\n" % n for n in lengths))

    url = f"http://127.0.0.1:{raw_origin(serve)}"
    assert wire.round_trip(lambda proxy: outcome(lambda: proxy.httpx().get(url).text)) == expected


def test_so_is_one_in_a_request(wire, origin):
    def agent(proxy):
        head = f"POST {origin.url}/ HTTP/1.1\r\nHost: x\r\n" + "Content-Length: 2\r\n" * 2
        (sock := proxy.socket()).sendall(f"{head}\r\nhi".encode())
        return read_until(sock)

    assert wire.round_trip(agent).endswith(b'"body": "hi"}')
