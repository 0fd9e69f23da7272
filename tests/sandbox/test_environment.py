"""The client variables, and the Node preload that acts on them."""

import os
import socket
import subprocess
import threading

import pytest

from retape.proxy.authority import Authority
from retape.sandbox.environment import client_variables
from support.world import need

PROXY = "http://127.0.0.1:8080"


@pytest.fixture
def authority(tmp_path, monkeypatch):
    monkeypatch.setenv("RETAPE_HOME", str(tmp_path / "o'clock home"))
    return Authority.load()


def test_inherited_exemptions_and_rival_proxies_open_no_hole(authority):
    exempt = dict.fromkeys(["NO_PROXY", "no_proxy", "no_grpc_proxy", "NPM_CONFIG_NOPROXY"], "*")
    rivals = dict.fromkeys(["ALL_PROXY", "grpc_proxy", "https_proxy"], "socks5://corporate.invalid")
    variables = client_variables(PROXY, authority, exempt | rivals)
    assert {variables[name] for name in exempt} == {""}
    assert {variables[name] for name in rivals} == {PROXY}


def test_setting_them_twice_changes_nothing(authority):
    once = client_variables(PROXY, authority, {"NODE_EXTRA_CA_CERTS": "mine.pem"})
    assert client_variables(PROXY, authority, once) == once


def test_java_keeps_the_users_options_and_reads_the_trust_store(authority, tmp_path):
    need("javac")
    (tmp_path / "Show.java").write_text("""
        import javax.net.ssl.*;
        public class Show { public static void main(String[] arguments) throws Exception {
            TrustManagerFactory factory = TrustManagerFactory.getInstance("PKIX");
            factory.init((java.security.KeyStore) null);
            int trusted = ((X509TrustManager) factory.getTrustManagers()[0]).getAcceptedIssuers().length;
            String port = System.getProperty("https.proxyPort");
            System.out.println(System.getProperty("mine") + " " + port + " " + trusted);
        } }
    """)
    own = "-Dmine=kept -Dhttps.proxyPort=1 -Djavax.net.ssl.trustStorePassword=changeit"
    variables = os.environ | client_variables(PROXY, authority, {"JAVA_TOOL_OPTIONS": own})
    shown = subprocess.run(["java", tmp_path / "Show.java"], env=variables, capture_output=True, text=True)
    certificates = set(authority.bundle.read_text().replace("\n", "").split("-----BEGIN")[1:])
    assert shown.stdout.split() == ["kept", "8080", str(len(certificates))], shown.stderr


def test_node_keeps_the_users_options_and_tunnels_any_socket_with_credentials(authority):
    need("node")
    heads = []

    def proxy(server):
        for reply in (b"HTTP/1.1 200 OK\r\n\r\n220 ready", b"HTTP/1.1 407 No\r\n\r\n"):
            with server.accept()[0] as link:
                heads.append(link.recv(1000).decode())
                link.sendall(reply)
                link.sendall(link.recv(1000))

    script = """
        const net = require("net");
        console.log(process.title);
        const socket = net.connect(25, "mail.test").on("data", (data) => process.stdout.write(data));
        const next = () => net.connect(25, "::1").on("error", (error) => console.log("", error.code));
        socket.end(" early").on("close", next);
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=proxy, args=[server], daemon=True).start()
        url = f"http://run:p%40ss@127.0.0.1:{server.getsockname()[1]}"
        variables = os.environ | client_variables(url, authority, {"NODE_OPTIONS": "--title=mine"})
        shown = subprocess.run(["node", "-e", script], env=variables, capture_output=True, text=True)
    assert shown.stdout == "mine\n220 ready early ECONNREFUSED\n", shown.stderr
    assert [head.split()[1] for head in heads] == ["mail.test:25", "[::1]:25"]
    assert "Proxy-Authorization: Basic cnVuOnBAc3M=\r\n" in heads[0]
