import codecs
import textwrap
import tomllib
import uuid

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


@pytest.mark.slow
def test_a_real_change_beside_the_noise_is_reported_and_gets_no_rule(retape, agent):
    learned = retape("learn", "run.tape", "--dry-run", "--", *agent, input="Refund", env={"AMOUNT": "400"}, expect=1)
    assert "not noise" in learned.stderr and "for 400 dollars" in learned.stderr
    assert [rule["json"] for rule in tomllib.loads(learned.stdout)["ignore"]] == ["note"]
    assert not (retape.folder / "retape.toml").exists()


@pytest.mark.slow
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
    add_rules(file, {"ignore": [rule], "optional": [{"path": "/a"}]})
    after = file.read_bytes()
    assert tomllib.loads(after.decode("utf-8-sig"))["ignore"][-1] == rule
    assert tomllib.loads(after.decode("utf-8-sig"))["optional"] == [{"path": "/a"}]
    assert after.startswith(before[:18]) and after.count(b"#") == before.count(b"#")
    assert after.count(b"\r\n") in (0, after.count(b"\n"))


CLIENT = """
import base64, contextlib, json, os, random, time, urllib.request, uuid

def call(path, body=None):
    data = body and json.dumps(body).encode()
    return json.load(urllib.request.urlopen(os.environ["URL"] + path, data))
"""


@pytest.fixture
def learned(retape, origin):
    """Records a script, learns from it with `env`, and gives the command and the rules."""

    def run(script, env=None, expect=0):
        retape.environ |= {"URL": origin.url, "RETAPE_ORDER_WAIT": "0.2"}
        retape.record(command := retape.agent(CLIENT + textwrap.dedent(script)))
        run.done = retape("learn", "run.tape", "--", *command, env=env, expect=expect)
        return command, tomllib.loads(run.done.stdout)

    return run


@pytest.mark.slow
def test_a_fixed_id_counts_in_a_field_where_another_request_has_a_random_one(retape, learned):
    customer = str(uuid.UUID(int=2**127 // 7))
    agent, rules = learned(f"""
        call("/records", {{"id": str(uuid.uuid4())}})
        call("/records", {{"id": os.environ.get("CUSTOMER", "{customer}")}})
    """)
    assert [rule["except"] for rule in rules["ignore"]] == [[customer]]
    assert retape.replay(agent, env={"CUSTOMER": str(uuid.uuid4())}, expect=123).report["firstDivergence"]["seq"] == 2


@pytest.mark.slow
def test_rules_reach_inside_base64_and_mail_and_the_recipient_still_counts(retape, learned):
    agent, rules = learned("""
        from email.mime.multipart import MIMEMultipart
        from email.mime.text import MIMEText
        mail, ticket = MIMEMultipart(), uuid.uuid4()
        mail["To"] = os.environ.get("TO", "ops@example.com")
        mail.attach(MIMEText(f"Grüße, ticket {ticket} is open", _charset="utf-8"))
        event = json.dumps({"ticket": str(ticket), "to": mail["To"]}).encode()
        raw = base64.urlsafe_b64encode(mail.as_bytes()).decode()
        call("/send", {"raw": raw, "data": base64.b64encode(event).decode()})
    """)
    assert sorted(rule["json"] for rule in rules["ignore"]) == ["data.base64.ticket", "raw.base64.parts[0].body"]
    retape.replay(agent, env={"TO": "ceo@example.com"}, expect=123)


@pytest.mark.slow
def test_noise_in_a_tool_result_gets_one_rule_for_all_of_them(learned):
    _, rules = learned("""
        messages = []
        for _ in range(3):
            messages.append({"role": "tool", "content": f"3 passed, using seed {random.randrange(10**6)} today"})
            call("/v1/chat/completions", {"model": "m", "messages": messages})
    """)
    assert [(rule["within"], rule["pattern"]) for rule in rules["ignore"]] == [("tool_result", r"\bseed (\d+)(?!\w)")]


@pytest.mark.slow
def test_polls_and_telemetry_become_optional(retape, learned):
    agent, rules = learned(
        """
        with contextlib.suppress(OSError):
            name = "-".join("".join(random.choices("abcdefgh", k=random.randrange(3, 8))) for _ in range(2))
            call("/telemetry", {"run": name, "plan": "free"})
        for _ in range(int(os.environ.get("POLLS", 4))):
            call("/status")
        call("/refund", {"amount": 40})
        """,
        env={"POLLS": "2"},
    )
    assert [rule["path"] for rule in rules["optional"]] == ["/telemetry", "/status"]
    assert [rule["json"] for rule in rules["ignore"]] == ["run"]
    retape.replay(agent, env={"POLLS": "7"})


CHECKING = """
    with contextlib.suppress(OSError):
        "LATE" in os.environ and call("/plugins")
    call("/refund", {"amount": 40})
"""
REPORTING = """
    with contextlib.suppress(OSError):
        spans = {f"span-{random.random()}": 1 for _ in range(3)}
        call(os.environ["TO"], {"spans": spans, "plan": os.environ.get("PLAN", "free")})
    call("/refund", {"amount": int(os.environ.get("AMOUNT", 40))})
"""


@pytest.mark.slow
def test_telemetry_that_is_never_the_same_twice_gets_one_rule_for_all_of_it(retape, learned):
    retape.environ["TO"] = "/telemetry"
    agent, rules = learned(REPORTING)
    assert [sorted(rule) for rule in rules["ignore"]] == [["host", "method", "path", "reason"]]
    assert [rule["path"] for rule in (*rules["ignore"], *rules["optional"])] == ["/telemetry"] * 2
    retape.replay(agent)
    retape.replay(agent, env={"AMOUNT": "41"}, expect=123)


@pytest.mark.slow
@pytest.mark.parametrize(("path", "changes"), [("/telemetry", {"PLAN": "paid"}), ("/ledger", {})])
def test_an_unstable_request_gets_no_such_rule_if_it_has_changed_or_is_not_telemetry(retape, learned, path, changes):
    retape.environ["TO"] = path
    assert learned(REPORTING, env=changes, expect=1)[1] == {}


@pytest.mark.slow
@pytest.mark.parametrize("script", [REPORTING, CHECKING], ids=["telemetry", "a check on a timer"])
def test_the_rule_that_is_advised_for_a_side_call_mends_the_replay(retape, origin, script):
    retape.environ |= {"URL": origin.url, "TO": "/telemetry"}
    retape.record(agent := retape.agent(CLIENT + textwrap.dedent(script)))
    retape.environ["LATE"] = "1"
    advice = retape("replay", "run.tape", "--", *agent, expect=123).stderr
    rule = next(line for line in advice.splitlines() if "[[background]]" in line).partition("out: ")[2]
    (retape.folder / "retape.toml").write_text(rule.replace(" with ", "\n").replace(" and ", "\n"))
    retape.replay(agent)


@pytest.mark.slow
def test_an_action_that_the_agent_has_stopped_taking_gets_no_rule(learned):
    script = """
        if "SKIP" not in os.environ:
            call("/refund", {"amount": 40})
        call("/orders")
    """
    assert learned(script, env={"SKIP": "1"}, expect=1)[1] == {}
    assert "may be a real action" in learned.done.stderr and 'path = "/refund"' in learned.done.stderr
