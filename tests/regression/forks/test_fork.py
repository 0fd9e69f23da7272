import json

import pyrage
import pytest

from retape.store.access import Access
from retape.store.events import Role, Source
from retape.store.reader import open_cassette
from retape.store.writer import write_cassette
from support.cases import REFUNDER, SHOP, player, refund_steps, script
from support.origin import sse
from support.steps import function, http, write_tape

STOCK = f"{SHOP}/stock"


@pytest.fixture
def tape(retape):
    steps = [
        http("GET", STOCK, None, {"items": [{"sku": "teapot", "left": 3}]}),
        http("GET", f"{SHOP}/teapot", None, "ok"),
    ]
    return write_tape(retape.folder / "run.tape", steps)


def fork(retape, *flags, at=1, expect=0, **options):
    return retape("fork", "run.tape", "new.tape", "--at", at, "--reason", "what if", *flags, expect=expect, **options)


def test_a_fork_names_its_parent_and_leaves_it_untouched(retape, tape):
    before = (retape.folder / "run.tape").read_bytes()
    done = fork(retape, "--set", "items[0].sku=kettle")
    new = open_cassette(str(retape.folder / "new.tape"))
    assert (retape.folder / "run.tape").read_bytes() == before
    assert new.header.run_id != tape.header.run_id and new.digest != tape.digest
    assert (new.header.parent.run_id, new.header.parent.digest) == (tape.header.run_id, tape.digest)
    assert [entry.source for entry in new.entries] == [Source.FIXTURE, Source.CASSETTE]
    assert "quote the old answer: 2" in done.stderr
    assert json.loads(retape("show", "new.tape", "--json").stdout)["parent"]["reason"] == "what if"


@pytest.mark.parametrize(
    ("flags", "seen"),
    [
        (["--status", "503", "--body", "down"], "503 down"),
        (["--set", "items[0].left=0"], '200 {"items": [{"sku": "teapot", "left": 0}]}'),
        (["--reset"], "ConnectionResetError"),
        (["--cut", "20%"], "IncompleteRead"),
        (["--delay", "30s"], "TimeoutError"),
    ],
)
@pytest.mark.slow
def test_the_agent_gets_the_changed_answer(retape, tape, flags, seen):
    fork(retape, *flags)
    command = player(retape, ("GET", STOCK, None, 1.5 if "--delay" in flags else 60), ("GET", f"{SHOP}/teapot"))
    first, second = retape.replay(command, tape="new.tape").stdout.splitlines()
    assert first.startswith(seen) and second == "200 ok"


def test_a_stream_is_cut_between_events(retape, origin):
    origin.handler = lambda request: sse({"n": 1}, {"n": 2}, {"n": 3})
    command = player(retape, ("GET", origin.url))
    retape.record(command)
    fork(retape, "--cut", "2")
    expected = b'data: {"n": 1}\n\ndata: {"n": 2}\n\n'
    assert retape.replay(command, tape="new.tape").stdout.strip() == f"IncompleteRead {expected}"


def test_a_function_can_be_made_to_raise(retape):
    write_tape(retape.folder / "run.tape", [function("price", {}, 3)])
    fork(retape, "--body", '{"error": {"type": "TimeoutError", "message": "slow"}}')
    assert retape.events("new.tape")[0].response.status == 500
    fork(retape, "--body", "4", "--force")
    assert json.loads(retape.events("new.tape")[0].response.body.read()) == {"result": 4}


def test_what_follows_from_the_change_is_a_consequence_and_can_be_saved(retape):
    write_tape(retape.folder / "run.tape", refund_steps())
    fork(retape, "--status", "503", at=2)
    agent = script(retape, REFUNDER)
    done = retape.replay(agent, "--save-result", tape="new.tape", expect=123)
    assert "this is a fork" in done.stderr and "consequences of the change" in done.stderr
    assert done.report["fork"]["changed"] == [2]
    assert done.report["fork"]["consequences"][0]["operation"] == "POST shop.test/archive/get_order"
    (mark,) = open_cassette(str(retape.folder / "new.tape")).marks
    assert (mark.name, mark.data["verdict"], mark.data["exitCode"]) == ("result", "diverged", 0)

    earlier = retape.replay(agent, tape="new.tape", expect=123, env={"PROMPT": "Another."})
    assert earlier.report["fork"]["consequences"] == []
    assert "only a fork takes a result" in retape.replay(agent, "--save-result", expect=125).stderr


def test_new_text_is_redacted(retape, tape):
    secret = "c0ffee-a-long-private-value"
    arguments = ["--at", 1, "--body", json.dumps({"note": secret}), "--header", f"x-note: {secret}"]
    retape(
        "fork", "run.tape", "new.tape", *arguments, "--reason", f"try {secret}", env={"SHOP_TOKEN": secret}, expect=0
    )
    new = open_cassette(str(retape.folder / "new.tape"))
    response = new.entries[0].response()
    assert secret not in repr((new.header, response.headers, response.body.read()))


def test_a_fork_of_an_encrypted_cassette_is_encrypted(retape, tape):
    identity = pyrage.x25519.Identity.generate()
    retape.write("key", str(identity))
    access = Access(recipients=(str(identity.to_public()),))
    write_cassette(tape.name, tape.header, tape.events(), tape.seal, access, force=True)
    fork(retape, "--status", "500", "--identity", "key")
    assert "encrypted" in retape("show", "new.tape", expect=125).stderr


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        ([], 2, "Say what to change"),
        (["--status", "500", "--at", "9"], 125, "has no step 9"),
        (["--status", "500", "--at", "3"], 125, "only there to be read"),
        (["--status", "500", "--at", "2"], 125, "is a function call"),
        (["--status", "500", "--reason", " "], 125, "needs a reason"),
        (["--set", "left=1"], 125, "It has: items[0].left"),
        (["--cut", "5"], 125, "would cut nothing"),
        (["--delay", "soon"], 2, "such as"),
    ],
)
@pytest.mark.slow
def test_a_change_that_cannot_be_made_writes_nothing(retape, flags, code, said):
    steps = [
        http("GET", STOCK, None, {"items": [{"left": 3}]}),
        function("f", {}, 1),
        http("GET", STOCK, role=Role.KEPT),
    ]
    write_tape(retape.folder / "run.tape", steps)
    assert said in fork(retape, *flags, expect=code).stderr
    assert not (retape.folder / "new.tape").exists()


def test_not_even_force_replaces_the_original(retape, tape):
    (retape.folder / "new.tape").symlink_to("run.tape")
    assert "is the original" in fork(retape, "--status", "500", "--force", expect=125).stderr
