import shutil
import ssl

import certifi
import pytest

from retape.pytest_plugin.public_roots import deferred_roots


def loaded(context):
    return ssl.SSLContext.cert_store_stats(context)["x509_ca"]


def connect(context, host):
    assert context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname=host).server_hostname == host


def test_a_context_from_a_replay_has_the_public_roots_when_a_live_test_uses_it():
    replaying = True
    with deferred_roots(lambda: replaying):
        context = ssl.create_default_context(cafile=certifi.where())
        connect(context, "api.example.test")
        assert loaded(context) == 0
    replaying = False

    connect(context, "api.example.test")

    assert loaded(context) > 100 and context.verify_mode is ssl.CERT_REQUIRED


@pytest.mark.parametrize("host", ["localhost", "shop.localhost", "127.0.0.1"])
def test_a_server_on_this_machine_is_checked_against_the_bundle(host):
    with deferred_roots(lambda: True):
        connect(context := ssl.create_default_context(cafile=certifi.where()), host)

    assert loaded(context) > 100


def test_the_systems_bundle_waits_too_unless_a_variable_names_one(monkeypatch):
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with deferred_roots(lambda: True):
        waiting = ssl.create_default_context()
        monkeypatch.setenv("SSL_CERT_FILE", certifi.where())
        assert loaded(waiting) == 0 and loaded(ssl.create_default_context()) > 100

    assert waiting.cert_store_stats()["x509_ca"] > 100


def test_asking_for_the_certificates_loads_them():
    with deferred_roots(lambda: True):
        assert len(ssl.create_default_context(cafile=certifi.where()).get_ca_certs()) > 100


def test_a_recording_and_a_projects_own_bundle_are_left_alone(tmp_path):
    with deferred_roots(lambda: False):
        assert loaded(ssl.create_default_context(cafile=certifi.where())) > 100
    with deferred_roots(lambda: True):
        assert loaded(ssl.create_default_context(cafile=shutil.copy(certifi.where(), tmp_path))) > 100
        with pytest.raises(FileNotFoundError):
            ssl.create_default_context(cafile=tmp_path / "certifi/cacert.pem")
