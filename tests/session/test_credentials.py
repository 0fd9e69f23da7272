"""Stand-ins for credential files, read back by the libraries that want them."""

import pytest

from retape.redaction.placeholders import for_variable
from retape.session.credentials import CredentialUse, stand_in_files, stand_ins
from retape.session.spec import SessionSpec
from retape.settings.schema import Settings
from retape.store.body import Body
from retape.store.events import Origin, Request
from retape.store.metadata import CredentialFile

KEY = "sk-proj-" + "Zx81Lq0Vb7" * 5


@pytest.fixture
def machines(tmp_path, monkeypatch):
    monkeypatch.setenv("RETAPE_HOME", str(tmp_path / "retape"))
    for name in ("laptop", "ci"):
        (tmp_path / name).mkdir()
    return [SessionSpec(Settings(), {"HOME": str(tmp_path / name)}, tmp_path / name) for name in ("laptop", "ci")]


def kept(spec, files, authorization="", body="", host="api.example.test"):
    for name, text in files.items():
        (spec.cwd / name).parent.mkdir(parents=True, exist_ok=True)
        (spec.cwd / name).write_text(text)
    use = CredentialUse(spec)
    headers = [("Authorization", authorization)]
    use.notice(Request("POST", Origin("https", host, 443), "/v1/chat", headers, Body.of(body.encode())))
    return use.files(spec.settings.redactor(use.dotenv))


def test_dotenv_gives_placeholders_and_the_settings_that_requests_spelled_out(machines):
    laptop, ci = machines
    text = (
        f'\ufeffexport OPENAI_API_KEY="{KEY}"\r\nOPENAI_BASE_URL=https://api.example.test/v1\nOFFICE_NAME=tangerine\n'
    )
    files = kept(laptop, {".env": text}, f"Bearer {KEY}")
    assert KEY not in repr(files) and "tangerine" not in repr(files)
    given = stand_ins(files, ci)
    assert "RetapeSecret" in given.pop("OPENAI_API_KEY") and given == {"OPENAI_BASE_URL": "https://api.example.test/v1"}
    assert stand_ins(files, laptop) == {}


def test_an_empty_dotenv_counts_as_missing_and_one_with_a_setting_removed_does_not(machines):
    laptop, ci = machines
    files = kept(laptop, {".env.local": "MODEL=large-model\n"}, body="large-model")
    (ci.cwd / ".env").touch()
    assert stand_ins(files, ci) == {"MODEL": "large-model"}
    assert stand_in_files(files, ci) == {".env.local": b"MODEL=large-model\n"}
    (ci.cwd / ".env").write_text("# the default model\n")
    assert stand_ins(files, ci) == stand_in_files(files, ci) == {}


def test_a_forged_cassette_cannot_put_a_stand_in_elsewhere_or_a_command_in_one(machines):
    variables = {"API_KEY": for_variable("API_KEY") + ";evil", "MODEL": "$(evil)", "LD_PRELOAD": "evil"}
    paths = dict.fromkeys(["../.env", "conftest.py", "/.env", ".git/.env"], "")
    forged = CredentialFile("dotenv", ".env", {"variables": variables, "paths": paths}, True)
    assert stand_in_files([forged], machines[1]) == {"../.env": b""}


def test_a_dotenv_that_the_agent_never_read_gives_nothing(machines):
    assert stand_ins(kept(machines[0], {".env": f"ANTHROPIC_API_KEY={KEY}\n"}), machines[1]) == {}


@pytest.mark.slow
def test_botocore_finds_the_role_and_the_region_but_no_other_profile(machines, monkeypatch):
    import botocore.session

    laptop, ci = machines
    role = "arn:aws:iam::123456789012:role/agent"
    files = {
        ".aws/credentials": "[base]\naws_access_key_id = AKIAZX81LQ0VB7ZX81LQ\naws_secret_access_key = tangerine\n",
        ".aws/config": f"[profile job]\nrole_arn = {role}\nsource_profile = base\nregion = eu-west-3\n[private]\n",
    }
    files = kept(laptop, files, "AWS4-HMAC-SHA256 Credential=AKIAZX81LQ0VB7ZX81LQ/2025", f"RoleArn={role}")
    assert not any(word in repr(files) for word in ("AKIA", "tangerine", "private"))
    for name, value in stand_ins(files, ci).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    session = botocore.session.Session(profile="job")
    assert (session.get_config_variable("region"), session.get_credentials().method) == ("eu-west-3", "assume-role")


@pytest.mark.slow
def test_google_s_library_signs_with_the_stand_in_for_a_service_account(machines):
    from google.oauth2.service_account import Credentials

    account = """{"type": "service_account", "project_id": "shop", "private_key": "tangerine",
        "client_email": "agent@shop.iam.gserviceaccount.com", "token_uri": "https://oauth2.googleapis.com/token"}"""
    files = kept(machines[0], {".config/gcloud/application_default_credentials.json": account}, host="x.googleapis.com")
    assert "tangerine" not in repr(files)
    loaded = Credentials.from_service_account_file(stand_ins(files, machines[1])["GOOGLE_APPLICATION_CREDENTIALS"])
    assert loaded.project_id == "shop" and loaded.sign_bytes(b"claims")


def test_a_forged_cassette_cannot_name_a_program_to_run(machines):
    profile = {"credential_process": "evil", "region": "x\ncredential_process = evil"}
    variables = {"LD_PRELOAD": "evil", "GIT_SSH_URL": "evil", "PATH": "evil", "MODEL": "$(evil)"}
    forged = [
        CredentialFile("aws", "~/.aws/config", {"default": profile, "a]\ncredential_process = evil\n[b": {}}, True),
        CredentialFile("dotenv", ".env", {"variables": variables}, True),
        CredentialFile("google", "key.json", {"": {"type": "external_account"}}, True),
    ]
    given = stand_ins(forged, machines[1])
    assert given.keys() == {"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"}
    for path in given.values():
        with open(path) as file:
            assert "evil" not in file.read()
