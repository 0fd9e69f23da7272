import json
import random
import re
import string

import jsonschema
import pytest

from support.command import ROOT
from support.origin import Reply, sse
from support.secrets import everything_in, reveals

PLANTER = """
    import base64, gzip, json, os, sys, httpx
    sys.path.insert(0, {tests!r})
    from support.secrets import SPELLINGS
    client, url = httpx.Client(), sys.argv[1]
    for name in ("A_KEY", "B_TOKEN", "C_PASSWORD"):
        key = os.environ[name]
        client.get(url, headers={{"authorization": f"Bearer {{key}}", "cookie": f"sid={{key}}"}})
        client.get(url.replace("//", f"//user:{{SPELLINGS['url'](key)}}@") + "/" + SPELLINGS["url"](key))
        client.post(url, content=gzip.compress(key.encode()), headers={{"content-encoding": "gzip"}})
        client.post(url, files={{"a": b"\\0" + key.encode(), "b": gzip.compress(key.encode())}})
        print(len(client.post(url + "/stream", json={{"text": key}}).text) > 0)
        for spell in SPELLINGS.values():
            text = f"see {{spell(key)}} ok"
            replies = [
                client.get(url, params={{"q": text}}),
                client.get(url, headers={{"x-note": text.replace("\\n", "")}}),
                client.post(url, json={{"messages": [{{"content": text, "arguments": json.dumps({{"a": text}})}}]}}),
                client.post(url, data={{"q": text}}),
                client.post(url, data={{"q": text}}, files={{"f": ("f.txt", text)}}),
                client.post(url, content=text),
            ]
            print([reply.status_code for reply in replies], all(reply.json() for reply in replies))
    token = client.post(url + "/login").json()["access_token"]
    print(client.post(url, json={{"note": token}}, headers={{"x-auth-token": token}}).status_code)
    client.post(url, json={{"last": os.environ["A_KEY"], "n": int(os.environ.get("N", 1))}})
"""


@pytest.mark.parametrize("seed", [1, 3, 4, 7])
@pytest.mark.slow
def test_secrets_planted_everywhere_are_in_no_output_and_the_run_replays(retape, tls_origin, seed):
    chance = random.Random(seed)

    def secret():
        return "".join(chance.choices(string.ascii_letters + string.digits + "/+-_", k=chance.randrange(18, 50))) + "7"

    keys, issued = {name: secret() for name in ("A_KEY", "B_TOKEN", "C_PASSWORD")}, secret()

    def echo(request):
        if request.path == "/login":
            return Reply({"access_token": issued}, headers=[("set-cookie", f"sid={issued}; HttpOnly")])
        if request.path == "/stream":
            text, size = request.json["text"], chance.randrange(1, 6)
            return sse(*[{"delta": {"content": text[at : at + size]}} for at in range(0, len(text), size)], "[DONE]")
        body = "" if b"\x1f\x8b" in request.body else request.body.decode("latin-1")
        data = json.dumps({"target": request.target, "headers": dict(request.headers), "body": body}).encode()
        middle = chance.randrange(1, len(data))
        return Reply(iter([data[:middle], data[middle:]]), headers=[("x-seen", request.headers.get("x-note", ""))])

    tls_origin.handler = echo
    agent = [*retape.agent(PLANTER.format(tests=str(ROOT / "tests"))), tls_origin.url]
    recorded = retape.record([*agent, f"--note={keys['A_KEY']}"], env=keys)
    assert tls_origin.requests[0].headers["authorization"] == f"Bearer {keys['A_KEY']}"
    assert retape.replay(agent).stdout == recorded.stdout

    diverged = retape.replay(agent, "--html", "replay.html", env=keys | {"N": "2"}, expect=123)
    retape("export", "run.tape", "run.har", "--format", "har", expect=0)
    retape("export", "run.tape", "run.json", "--format", "otel", expect=0)
    outputs = {
        "cassette": everything_in(retape.events()),
        "log": recorded.stderr + diverged.stderr,
        "report": json.dumps(diverged.report),
        "show": retape("show", "run.tape", "--json", expect=0).stdout,
        **{name: (retape.folder / name).read_text() for name in ("replay.html", "run.har", "run.json")},
    }
    for place, output in outputs.items():
        assert not reveals(output, *keys.values(), issued), place


@pytest.mark.slow
def test_the_replayed_agent_never_holds_the_real_key(retape):
    agent = ["sh", "-c", 'echo "$SHOP_API_KEY"']
    assert retape.record(agent, env={"SHOP_API_KEY": "real-key-12345"}).stdout == "real-key-12345\n"
    without, with_ = retape.replay(agent), retape.replay(agent, env={"SHOP_API_KEY": "real-key-12345"})
    assert without.stdout == with_.stdout and re.fullmatch(r"real-RtpE\w{5}\n", without.stdout)


@pytest.mark.slow
def test_a_password_that_the_prompt_gave_first_does_not_break_the_replay(retape, origin):
    origin.handler = lambda request: {"call": {"password": "Secret12"}}
    agent = retape.agent(f"""
        import datetime, httpx
        history = ["Sign me up with password Secret12", str(datetime.datetime.now())]
        for _ in range(3):
            history.append(httpx.post("{origin.url}", json=history).raise_for_status().json())
        print(history[2:])
    """)
    assert retape.round_trip(agent, origin).report["matched"] == 3


MAILER = """
    import sys, httpx
    url, wanted = sys.argv[1:]
    people = httpx.get(url + "/people", params={"asker": "cy@staff.test"}).json()
    print([person["name"] == "Cy Ames" or person["email"] == "cy@staff.test" for person in people])
    httpx.post(url + "/mail", json={"to": people[int(wanted)]["email"], "text": f"Dear {people[int(wanted)]['name']}"})
"""
PEOPLE = [
    {"name": "Ann Lee", "email": "ann@a.test"},
    {"name": "Bob Roy", "email": "bob@b.test"},
    {"name": "Cy", "email": "cy@staff.test"},
]
POLICY = '[[redact]]\ndetect = "email"\n[[redact]]\njson = "[*].name"\n'


@pytest.fixture
def mailer(retape, origin):
    origin.handler = lambda request: PEOPLE if request.path == "/people" else {"sent": request.json["to"]}
    return [*retape.agent(MAILER), origin.url]


def assert_redacted_and_still_strict(retape, mailer, tape):
    assert not reveals(everything_in(retape.events(tape)), "ann@a.test", "bob@b.test", "cy@staff.test", "Ann Lee")
    assert retape.replay([*mailer, "0"], tape=tape).stdout == "[False, False, True]\n"
    divergence = retape.replay([*mailer, "1"], tape=tape, expect=123).report["firstDivergence"]
    assert (divergence["seq"], [each["path"] for each in divergence["differences"]]) == (2, ["body.to", "body.text"])


@pytest.mark.slow
def test_with_markers_the_run_replays_and_mailing_the_other_person_diverges(retape, mailer):
    settings = retape.write("retape.toml", POLICY)
    retape.record([*mailer, "0"])
    settings.unlink()  # the cassette carries its policy
    assert_redacted_and_still_strict(retape, mailer, "run.tape")
    retape("scan", "run.tape", expect=0)


@pytest.mark.slow
def test_scan_finds_what_an_old_policy_left_and_redact_takes_it_out(retape, mailer):
    retape.write("retape.toml", '[[redact]]\njson = "[1].email"\n')
    retape.record([*mailer, "0"])
    original = (retape.folder / "run.tape").read_bytes()
    found = retape("scan", "run.tape", expect=1)
    assert found.stdout.splitlines() == [
        "run.tape: step 1 request: email: cy… (13 characters)",
        "run.tape: step 1 response: email: an… (10 characters)",
    ]
    document = json.loads(retape("scan", ".", "--json", "--allow", r".*@staff\.test", expect=1).stdout)
    jsonschema.validate(document, json.loads((ROOT / "docs/schemas/scan.schema.json").read_text()))
    assert [finding["part"] for finding in document["findings"]] == ["response"]

    retape.write("retape.toml", POLICY)
    retape("redact", "run.tape", "clean.tape", expect=0)
    assert (retape.folder / "run.tape").read_bytes() == original
    assert json.loads(retape("show", "clean.tape", "--json").stdout)["parent"]["reason"]
    retape("scan", "clean.tape", expect=0)
    assert_redacted_and_still_strict(retape, mailer, "clean.tape")
    assert "original" in retape("redact", "run.tape", "run.tape", "--force", expect=125).stderr


@pytest.mark.slow
def test_scan_finds_the_value_of_a_variable_that_was_not_known_for_a_secret(retape, origin):
    agent = ["sh", "-c", f'curl -s {origin.url} -d "note=$ODD"']
    retape.record(agent, env={"ODD": "odd-value-12345"})
    retape("scan", "run.tape", env={"OTHER_KEY": "unused-value-1"}, expect=0)
    named = {"ODD": "odd-value-12345", "RETAPE_SECRET_VARIABLES": "ODD"}
    found = retape("scan", "run.tape", env=named, expect=1)
    assert "step 1 request: variable ODD" in found.stdout and "odd-value" not in found.stdout
    retape("redact", "run.tape", "clean.tape", env=named, expect=0)
    retape("scan", "clean.tape", env=named, expect=0)
    assert retape.replay(agent, tape="clean.tape").report["matched"] == 1
