import contextlib
import json
import os
import random
import re
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from retape.errors import CassetteError
from retape.store.library import beside, exists, open_library
from retape.store.marks import add_mark
from retape.store.metadata import HOLD, INVALIDATE, RELEASE, Header, Parent, Seal
from retape.store.reader import cassette_bytes, open_cassette, open_for_replay
from retape.store.s3 import s3_configuration
from retape.store.writer import CassetteWriter
from support.command import ROOT
from support.seaweed import Seaweed
from support.tapes import event, read, unseal, varied_events, write

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Seaweed(tmp_path_factory.mktemp("s3"))
    yield server
    server.stop()


@pytest.fixture
def use(monkeypatch, retape, tmp_path):
    """Points this process and the `retape` command at a server of the test's own."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)

    def use(environ):
        files = {"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "keys")}
        retape.environ |= environ | files
        for name, value in (environ | files | {"RETAPE_HOME": str(tmp_path / "home")}).items():
            monkeypatch.setenv(name, value)

    return use


@pytest.fixture
def folder(server, use):
    use(server.environ())
    return f"s3://tapes/{os.urandom(4).hex()}"


def test_a_run_is_recorded_to_a_bucket_and_replayed_from_it(retape, origin, folder, keys, printed):
    curl, url = ["curl", "-s", origin.url], f"{folder}/café 100% #1+.tape"
    recorded = retape.record(curl, "--sign-key", keys.recorder, "--label", "env=prod", tape=url)
    assert url in recorded.stderr and not list(retape.folder.iterdir())
    assert retape.replay(curl, "--trust", f"{keys.recorder}.pub", tape=url).stdout == recorded.stdout
    assert [each["cassette"] for each in printed("ls", folder, "--label", "env=prod")["cassettes"]] == [url]
    assert "never overwrites" in retape.record(curl, "--force", tape=url, expect=125).stderr
    assert len(origin.requests) == 1
    retape("invalidate", url, "--reason", "stale", expect=0)
    assert "stale" in retape.replay(curl, tape=url, expect=125).stderr


def test_a_replay_keeps_no_thread_or_connection_from_its_fetch(retape, folder):
    write(f"{folder}/run.tape")
    script = f"""
        import psutil
        from retape.store.reader import open_for_replay
        print(len(open_for_replay("{folder}/run.tape").entries), psutil.Process().num_threads())
        print(psutil.Process().net_connections())
    """
    assert subprocess.check_output(retape.agent(script), env=retape.environ) == b"5 1\n[]\n"


def test_of_two_recorders_with_one_name_the_second_keeps_its_file(folder):
    first, second = (CassetteWriter(f"{folder}/run.tape", Header(run_id=name)) for name in ("first", "second"))
    assert first.seal(Seal()) == f"{folder}/run.tape"
    with pytest.raises(CassetteError, match="never overwrites") as raised:
        second.seal(Seal())
    assert open_cassette(f"{folder}/run.tape").header.run_id == "first"
    assert open_cassette(str(raised.value).rpartition("kept at ")[2]).header.run_id == "second"


@pytest.mark.parametrize("kind", ["folder", "bucket"])
def test_a_library_lists_fetches_and_lets_one_of_many_puts_win(folder, tmp_path, kind):
    library = open_library(folder + "/" if kind == "bucket" else str(tmp_path / "library"))

    def put(number):
        with contextlib.suppress(CassetteError):
            library.put("cases/a.toml", b"%d" % number)
            return b"%d" % number

    with ThreadPoolExecutor(8) as pool:
        assert list(filter(None, pool.map(put, range(8)))) == [library.fetch("cases/a.toml")]
    library.put("b.tape", data := write(tmp_path / "b.tape").read_bytes())
    assert (library.names(), library.names(".toml"), library.fetch("b.tape")) == (["b.tape"], ["cases/a.toml"], data)
    assert exists(beside(library.location("cases/a.toml"), "../b.tape"))
    library.remove("b.tape")
    assert not exists(library.location("b.tape"))


def test_marks_are_objects_of_their_own_and_travel_with_the_bytes(server, folder, tmp_path):
    open_library(folder).put("run.tape", data := unseal(write(tmp_path / "run.tape")).read_bytes())
    for name in (HOLD, RELEASE, HOLD):
        add_mark(url := f"{folder}/run.tape", name, "why")
    cassette = read(cassette_bytes(url))
    assert cassette.held and len(cassette.marks) == 3 and list(cassette.events()) == varied_events()
    tape, *marks = server.keys(folder.removeprefix("s3://tapes/"))
    assert server.client.get_object(Bucket="tapes", Key=tape)["Body"].read() == data
    release = server.client.get_object(Bucket="tapes", Key=marks[1])["Body"].read()
    server.client.put_object(Bucket="tapes", Key=marks[2].replace("3-hold", "4-hold"), Body=release)
    with pytest.raises(CassetteError, match="not what its name says"):
        open_for_replay(url)


def test_prune_removes_from_a_bucket_with_the_same_care(retape, server, folder):
    (retape.folder / ".git").mkdir()
    for name in ("held", "cased", "parent", "old"):
        write(f"{folder}/{name}.tape", [], run_id=name, expires=1e9)
    write(f"{folder}/fork.tape", [], parent=Parent("parent", "", ""))
    add_mark(f"{folder}/held.tape", HOLD)
    add_mark(f"{folder}/old.tape", INVALIDATE)
    retape.write("cases/a.toml", f'cassette = "{folder}/cased.tape"')
    retape("prune", folder, "--yes", expect=0)
    left = [key.split("/")[1] for key in server.keys(folder.removeprefix("s3://tapes/"))]
    assert sorted(left) == ["cased.tape", "fork.tape", "held.tape", "held.tape.marks", "parent.tape"]


def test_each_role_of_the_documented_policy_can_do_its_part_and_no_more(server, folder, use):
    policy = re.search(r"```json\n(.*?)```", (ROOT / "docs/custody.md").read_text(), re.S)[1]
    policy = json.loads(policy.replace("111122223333:role/", "000000000000:user/"))
    for statement in policy["Statement"]:
        statement["Principal"] = statement["Principal"]["AWS"]  # as SeaweedFS spells it
    server.client.put_bucket_policy(Bucket="tapes", Policy=json.dumps(policy))
    url = f"{folder}/run.tape"
    actions = {
        "record": lambda: write(f"{folder}/{os.urandom(4).hex()}.tape"),
        "read": lambda: open_cassette(url),
        "hold": lambda: add_mark(url, HOLD),
        "invalidate": lambda: add_mark(url, INVALIDATE),
        "remove": lambda: open_library(folder).remove("spare.tape"),
    }
    write(url), write(f"{folder}/spare.tape")
    allowed = {}
    for role in ("recorder", "reader", "invalidator", "keeper"):
        use(server.environ(role))
        for name, action in actions.items():
            with contextlib.suppress(CassetteError):
                action()
                allowed.setdefault(role, []).append(name)
    assert allowed == {
        "recorder": ["record"],
        "reader": ["read"],
        "invalidator": ["read", "invalidate"],
        "keeper": ["read", "hold", "remove"],
    }


def test_a_wrong_location_or_key_is_named(folder, use):
    for location, cause in [
        (f"{folder}/gone.tape", "does not exist"),
        ("s3://no-such-bucket/run.tape", "no such bucket"),
        ("s3://tapes", "is a folder"),
        ("s3:///run.tape", "s3://BUCKET/"),
        ("s3://tapes/a/../run.tape", "s3://BUCKET/"),
    ]:
        with pytest.raises(CassetteError, match=cause):
            open_cassette(location)
    use({"AWS_SECRET_ACCESS_KEY": "a wrong secret"})
    with pytest.raises(CassetteError, match=r"SignatureDoesNotMatch\. Check the credentials"):
        open_for_replay(f"{folder}/run.tape")


def test_credentials_come_from_variables_or_a_profile_and_from_the_instance_only_on_request(tmp_path):
    (tmp_path / "config").write_text("[profile ci]\nregion = eu-west-1\nendpoint_url = http://127.0.0.1:1\n")
    (tmp_path / "keys").write_text("[ci]\naws_access_key_id = id\naws_secret_access_key = 100%\n")
    files = {"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "keys")}
    place = {"region": "eu-west-1", "endpoint": "http://127.0.0.1:1"}
    profile = files | {"AWS_PROFILE": "ci"}
    assert s3_configuration(profile) == place | {"access_key_id": "id", "secret_access_key": "100%"}
    assert s3_configuration(profile | {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}) == place
    assert s3_configuration(files | {"AWS_EC2_METADATA_DISABLED": "false"}) == {}
    with pytest.raises(CassetteError, match="no credentials"):
        s3_configuration(files)


@contextlib.contextmanager
def relay(server, limit, at_limit):
    """A way to `server` that calls `at_limit` and breaks once a connection has carried `limit` bytes one way."""

    def carry(source, target):
        with contextlib.suppress(OSError):
            carried = 0
            while carried < limit and (data := source.recv(65536)):
                target.sendall(data)
                carried += len(data)
            if carried >= limit:
                at_limit()
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                near = sockets.enter_context(listener.accept()[0])
                try:
                    far = sockets.enter_context(socket.create_connection(("127.0.0.1", server.port)))
                except OSError:
                    near.close()
                    continue
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    with contextlib.ExitStack() as sockets:
        listener = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=accept, daemon=True).start()
        yield {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.getsockname()[1]}"}


def test_a_fetch_that_breaks_midway_is_an_error_and_not_a_shorter_cassette(server, folder, use):
    write(url := f"{folder}/run.tape", [event(seq, b"", random.Random(seq).randbytes(1 << 20)) for seq in range(1, 9)])
    with relay(server, 300_000, lambda: None) as environ:
        use(environ)
        with pytest.raises(CassetteError, match="cannot fetch"):
            open_for_replay(url)


def test_a_server_stopped_midway_through_the_upload_costs_nothing(retape, origin, use, tmp_path_factory):
    origin.handler = lambda request: random.Random(1).randbytes(3 << 20)
    curl = ["curl", "-so", "/dev/null", origin.url]
    server = Seaweed(tmp_path_factory.mktemp("doomed"))
    try:
        with relay(server, 1 << 20, server.stop) as environ:
            use(server.environ() | environ)
            done = retape.record(curl, tape="s3://tapes/run.tape", expect=125)
            assert server.process.poll() is not None and "cannot upload s3://tapes/run.tape" in done.stderr
            kept = re.search(r"kept at (.*)", done.stderr)[1]
            retape("verify", kept, expect=0)
            retape.replay(curl, tape=kept)
            during_outage = retape.record(curl, tape="s3://tapes/next.tape", expect=125).stderr
            assert "Recording goes ahead" in during_outage and "kept at" in during_outage
    finally:
        server.stop()
