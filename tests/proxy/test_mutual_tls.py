"""Origins that want a client certificate."""

import shlex
import ssl
import subprocess

import pytest

from retape.errors import SettingsError
from retape.proxy.dialling import Dialler
from retape.settings.loading import load_settings
from retape.store.events import Ending
from support.wire import outcome, read_until


@pytest.fixture(scope="module")
def client_pems(tmp_path_factory):
    """The certificate that the origin knows, and one that it does not. Each file has its key."""
    paths = [str(tmp_path_factory.mktemp("client") / "client.pem") for _ in range(2)]
    for path in paths:
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=agent -keyout - -out -"
        )
        with open(path, "wb") as file:
            file.write(subprocess.run(shlex.split(command), check=True, capture_output=True).stdout)
    return paths


@pytest.fixture(params=[ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def agent(request, raw_origin, origin_pem, client_pems):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client_pems[0])
    context.load_cert_chain(origin_pem)
    context.verify_mode, context.maximum_version = ssl.CERT_REQUIRED, request.param

    def serve(client):
        with context.wrap_socket(client, server_side=True) as secured:
            read_until(secured, b"\r\n\r\n")
            secured.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok")

    url = f"https://127.0.0.1:{raw_origin(serve)}"
    return lambda proxy: outcome(lambda: proxy.httpx(http2=True).get(url).text)


def test_the_certificate_is_presented_when_recording_and_replay_needs_none(wire, agent, client_pems):
    assert wire.record(agent, client_certs={"*": client_pems[1], "127.0.0.1": client_pems[0]}) == "ok"
    assert wire.replay(agent) == "ok" and not wire.warnings


def test_without_one_for_that_host_the_flag_is_named(wire, agent, client_pems):
    assert wire.record(agent, client_certs={"other.test": client_pems[0], "127.0.0.1:1": client_pems[0]}) != "ok"
    [warning] = wire.warnings
    assert "pass --client-cert 127.0.0.1=PEM" in warning and wire.events()[0].ending is Ending.TLS


def test_a_certificate_that_is_refused_is_named(wire, agent, client_pems):
    assert wire.record(agent, client_certs={"127.*": client_pems[1]}) != "ok"
    assert "did not accept the client certificate" in wire.warnings[0]


def test_a_file_that_will_not_do_is_named_at_the_start(tmp_path, origin_authority):
    for path in (tmp_path / "absent.pem", origin_authority.certificate):
        with pytest.raises(SettingsError, match=f"cannot use {path} as a client certificate"):
            Dialler(None, {}, client_certs={"api.test": str(path)})


def test_the_setting_is_relative_to_its_file_and_the_flag_adds_to_it(tmp_path):
    (tmp_path / "retape.toml").write_text('[client_certs]\n"API.test" = "a.pem"\n')
    settings = load_settings({"client_certs": ("b.test:8443=b.pem",)}, tmp_path, {})
    assert settings.client_certs == {"api.test": str(tmp_path / "a.pem"), "b.test:8443": "b.pem"}
    with pytest.raises(SettingsError, match="HOST=PEM"):
        load_settings({"client_certs": ("b.pem",)}, tmp_path, {})
