import codecs
import tomllib

import pytest

from retape.learn.rulefile import add_rules

AGENT = """
import json, os, random, sys, urllib.request, uuid

def call(path, body=None):
    data = body and json.dumps(body).encode()
    return json.load(urllib.request.urlopen(os.environ["URL"] + path, data))

order, amount = str(uuid.uuid4()), int(os.environ.get("AMOUNT", 40))
made = call("/orders", {"note": f"{sys.stdin.read()} order {order} for {amount} dollars", "amount": 1})
assert order in made["body"]
call(f"/orders/{order}")
call(f"/jobs/{uuid.uuid4().hex}?nonce={random.getrandbits(60)}&page=2")
call("/chat", {"messages": [{"arguments": json.dumps({"took": random.random(), "order": order})}]})
"""


@pytest.fixture
def agent(retape, origin):
    command = retape.agent(AGENT)
    retape.environ["URL"] = origin.url
    retape.record(command, input="Refund")
    return command


@pytest.mark.slow
def test_one_learn_makes_an_agent_with_its_own_ids_replay_and_an_amount_still_counts(retape, agent, origin):
    settings = retape.write("retape.toml", "# Ours.\norder_wait = 3  # slow CI\n\n[labels]\nteam = 'a'\n")
    before, cassette, connections = settings.read_text(), (retape.folder / "run.tape").read_bytes(), origin.connections
    learned = retape("learn", "run.tape", "--", *agent, input="Refund", expect=0)
    assert settings.read_text() == f"{before}\n{learned.stdout}"
    assert ((retape.folder / "run.tape").read_bytes(), origin.connections) == (cassette, connections)
    rules = tomllib.loads(learned.stdout)["ignore"]
    assert sorted((rule["path"], rule.get("json", rule.get("query", ""))) for rule in rules) == [
        ("/chat", "messages[0].arguments.took"),
        ("/jobs/*", ""),
        ("/jobs/*", "nonce"),
        ("/orders", "note"),
    ]
    retape.replay(agent, input="Refund")
    first = retape.replay(agent, input="Refund", env={"AMOUNT": "400"}, expect=123).report["firstDivergence"]
    assert (first["seq"], first["differences"][0]["path"]) == (1, "body.note")
    assert "nothing to learn" in retape("learn", "run.tape", "--", *agent, input="Refund", expect=0).stderr


def test_a_real_change_beside_the_noise_is_reported_and_gets_no_rule(retape, agent):
    learned = retape("learn", "run.tape", "--dry-run", "--", *agent, input="Refund", env={"AMOUNT": "400"}, expect=1)
    assert "not noise" in learned.stderr and "for 400 dollars" in learned.stderr
    assert [rule["json"] for rule in tomllib.loads(learned.stdout)["ignore"]] == ["note"]
    assert not (retape.folder / "retape.toml").exists()


def test_values_that_only_trade_places_get_no_rule_and_a_boundarys_id_does(retape):
    agent = retape.agent("""
        import pathlib, uuid, retape
        runs = pathlib.Path("runs")
        runs.write_text(turn := runs.read_text() + "x" if runs.exists() else "")
        pay = retape.boundary("tool", name="pay")(lambda key, amounts: None)
        pay(uuid.uuid4(), ([10, 20, 30] * 2)[len(turn) % 3 :][:3])
    """)
    retape.record(agent)
    learned = retape("learn", "run.tape", "--", *agent, expect=1)
    assert [(rule["path"], rule["json"]) for rule in tomllib.loads(learned.stdout)["ignore"]] == [
        ("/pay", "arguments.key.value")
    ]


@pytest.mark.parametrize(
    "before",
    [b"", b"pace = 0 # no line end", codecs.BOM_UTF8 + b"# a\r\npace = 0\r\n", b"# a\nignore = [{json = 'x'}] # b\n"],
)
def test_the_settings_file_keeps_its_comments_and_line_ends(tmp_path, before):
    file, rule = tmp_path / "retape.toml", {"json": '["a\'b"]', "pattern": "it's\n(\\d+)"}
    file.write_bytes(before)
    add_rules(file, [rule])
    after = file.read_bytes()
    assert tomllib.loads(after.decode("utf-8-sig"))["ignore"][-1] == rule
    assert after.startswith(before[:18]) and after.count(b"#") == before.count(b"#")
    assert after.count(b"\r\n") in (0, after.count(b"\n"))
