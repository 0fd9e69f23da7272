import os
import ssl
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from retape.errors import RetapeError
from retape.proxy.authority import Authority
from retape.proxy.certificates import create_authority
from support.wire import outcome


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RETAPE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def shake_hands(authority, host):
    """As a strict client that trusts only this CA."""
    context = ssl.create_default_context(cafile=authority.certificate)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(down, up, server_hostname=host)
    server = authority.server_context(host, None).wrap_bio(up, down, server_side=True)
    return [outcome(side.do_handshake) for side in (client, server, client, server)][2:]


def test_keys_are_private_whatever_the_umask():
    before = os.umask(0)
    try:
        (authority := Authority.load()).server_context("api.test", None)
    finally:
        os.umask(before)
    holders = [path for path in authority.folder.iterdir() if b"PRIVATE KEY" in path.read_bytes()]
    assert [mode(path) for path in (authority.folder, *holders)] == [0o700, 0o600, 0o600]


def test_a_key_that_was_copied_with_a_loose_mode_is_made_private_again():
    Authority.load().key.chmod(0o644)
    assert mode(Authority.load().key) == 0o600


def test_runs_that_start_together_end_up_with_one_ca(home):
    together = threading.Barrier(8)

    def first_use(_):
        together.wait()
        authority = Authority.load()
        return authority.certificate.read_bytes(), authority.bundle.read_bytes(), *shake_hands(authority, "api.test")

    with ThreadPoolExecutor(8) as pool:
        [(certificate, bundle, *errors)] = set(pool.map(first_use, range(8)))
    assert bundle.startswith(certificate) and errors == [None, None]
    assert [path.name for path in home.iterdir()] == ["ca"]


@pytest.mark.parametrize("host", ["api.test", "127.0.0.1", "::1", "xn--bcher-kva.test", f"{'a' * 60}.{'b' * 60}.test"])
def test_a_strict_client_accepts_the_certificate(host):
    assert shake_hands(Authority.load(), host) == [None, None]


@pytest.mark.parametrize("damage", [lambda key: key.write_text("junk"), lambda key: key.unlink()])
def test_a_damaged_ca_is_named(damage):
    damage(Authority.load().key)
    with pytest.raises(RetapeError, match="is damaged"):
        Authority.load().server_context("api.test", None)


def expire(authority):
    key = serialization.load_pem_private_key(authority.key.read_bytes(), None)
    name, days = x509.load_pem_x509_certificate(authority.certificate.read_bytes()).subject, (1, 2)
    old = x509.CertificateBuilder(name, name, key.public_key(), 1, *(datetime(2020, 1, day) for day in days))
    authority.certificate.write_bytes(old.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))


def swap_key(authority):
    create_authority(other := Authority(authority.folder.with_name("other")))
    authority.key.write_bytes(other.key.read_bytes())


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda authority: authority.certificate.write_bytes(b""), "is damaged"),
        (lambda authority: authority.certificate.write_bytes(authority.certificate.read_bytes()[:200]), "is damaged"),
        (swap_key, "is damaged"),
        (expire, "is valid only from 2020-01-01 to 2020-01-02"),
    ],
    ids=["empty", "cut short", "another key", "expired"],
)
def test_a_ca_that_has_gone_bad_is_named_at_the_start_though_its_leaves_are_kept(home, damage, problem):
    (authority := Authority.load()).server_context("api.test", None)
    damage(authority)
    with pytest.raises(RetapeError, match=f"the CA in {home}/ca {problem}. Remove"):
        Authority.load()


def test_the_leaves_of_a_ca_that_was_replaced_are_not_used():
    (authority := Authority.load()).server_context("api.test", None)
    swap_key(authority)
    authority.certificate.write_bytes((authority.folder.with_name("other") / "ca.pem").read_bytes())
    assert shake_hands(Authority.load(), "api.test") == [None, None]


def test_a_home_that_cannot_be_made_is_named(home):
    home.write_text("a file")
    with pytest.raises(RetapeError, match="Set RETAPE_HOME"):
        Authority.load()


def test_a_client_that_does_not_trust_the_ca_is_told_how_to(wire, tls_origin):
    agent = lambda proxy: outcome(proxy.httpx(verify=ssl.create_default_context()).get, tls_origin.url)  # noqa: E731
    assert wire.record(agent) == "ConnectError"
    assert "Retape's certificate for 127.0.0.1" in wire.warnings[0]
