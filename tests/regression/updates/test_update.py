import os
import pty
import subprocess
import threading

import pytest

from retape.store.framing import NEW_FORMAT
from retape.store.reader import open_cassette
from support.cases import player, script
from support.command import wait_for
from support.origin import Reply, sse
from support.steps import chat, http, user, write_tape

pytestmark = pytest.mark.slow

KEY = "sk-proj-Zq8vK2mXw4Lp7Rt1Yb6Nc3Hd9Fg5Js0A"


def test_an_unchanged_agent_makes_no_live_call_and_leaves_the_file_alone(mailer):
    mailer.record()
    done = mailer.update()
    assert mailer.live == (0, []) and mailer.tape.read_bytes() == mailer.before
    assert (done.report["status"], done.report["reused"]) == ("unchanged", 5)


def test_a_prompt_edit_asks_the_model_and_sends_no_mail(mailer, retape):
    mailer.record("--label", "team=post", MODEL_API_KEY=KEY)
    done = mailer.update(PROMPT="You send short mail.", MODEL_API_KEY=KEY)
    assert mailer.live == (3, []) and mailer.sources() == "live cassette live cassette live"
    assert mailer.model.requests[-1].headers["authorization"] == f"Bearer {KEY}"
    assert "2 reused, 3 live model calls, 0 live tool calls, 3,000→300 tokens, $0.0105" in done.stderr
    assert done.report["sameDecisions"] and KEY not in repr([each.request.headers for each in retape.events()])
    assert mailer.listed()["labels"] == {"team": "post"}
    assert retape.replay(mailer.command, env={"PROMPT": "You send short mail."}).stdout == "Sent.\n"
    assert [path.name for path in retape.folder.glob("*.tape")] == ["run.tape"]


def test_a_change_at_step_39_of_41_makes_no_live_call_before_it(mailer):
    task = " ".join(f"tool{number}" for number in range(20))
    mailer.record(TASK=task)
    mailer.update(TASK=task, NUDGE_AT="40")
    assert mailer.live == (2, []) and mailer.sources() == "cassette " * 38 + "live cassette live"
    mailer.forget()
    mailer.update("--from", "38", "--out", "b.tape", "--reason", "again", TASK=task, NUDGE_AT="40")
    assert mailer.live == (2, []) and mailer.sources("b.tape") == "cassette " * 38 + "live cassette live"


@pytest.mark.parametrize(
    ("added", "prompt"),
    [("", "do: mail lookup"), ("", "do: lookup mail mail"), ("call idempotency_key at", "Be brief.")],
    ids=["in another order", "twice", "with a new call id, key and time"],
)
def test_a_recorded_call_is_not_sent_again_even_if_all_is_allowed(mailer, added, prompt):
    mailer.record(ADD=added)
    done = mailer.update("--allow", "* *", PROMPT=prompt, ADD=added)
    assert mailer.live[1] == [] and done.report["status"] == "updated"
    assert all(event.response.status == 200 for event in mailer.retape.events())


def test_a_call_that_differs_only_in_a_generated_value_is_not_sent(mailer):
    mailer.record(ADD="ref")
    done = mailer.update("--allow", "* *", ADD="ref", expect=123)
    assert mailer.live == (0, []) and "may be a call that was made before" in done.stderr


def test_a_recorded_retry_is_served_and_one_more_is_not_sent(retape, origin):
    mail = ("POST", f"{origin.url}/mail", {"to": "ann"})
    write_tape(retape.folder / "run.tape", [http(*mail, "busy", 503), http(*mail, "sent")])
    done = retape("update", "run.tape", "--allow", "* *", "--", *player(retape, mail, mail, mail), expect=0)
    assert done.stdout == "503 busy\n200 sent\n200 sent\n" and origin.connections == 0
    assert "asked for again" in done.stderr


def test_a_new_call_stops_the_run_and_the_next_try_reuses_what_was_paid_for(mailer):
    mailer.record()
    done = mailer.update(PROMPT="do: lookup mail! archive", expect=123)
    rule = f"POST 127.0.0.1:{mailer.shop.port}/mail"
    assert f"--allow '{rule}'" in done.stderr and "body.text: mail → mail!" in done.stderr and done.stdout == ""
    assert mailer.live == (2, []) and mailer.tape.read_bytes() == mailer.before

    mailer.update("--allow", rule, PROMPT="do: lookup mail! archive", expect=123)
    assert mailer.live == (3, ["/mail"])
    done = mailer.update("--allow", "POST 127.0.0.1/*", PROMPT="do: lookup mail! archive")
    assert mailer.live == (4, ["/mail", "/archive"]) and done.report["keptFromEarlierTry"] == 4
    assert mailer.sources() == "live cassette live live live live live" and not done.report["sameActions"]
    mailer.retape.replay(mailer.command, env={"PROMPT": "do: lookup mail! archive"})


def test_a_killed_update_leaves_the_cassette_whole_and_its_call_is_not_sent_again(mailer, retape):
    mailer.record()
    released = threading.Event()
    mailer.shop.handler = lambda request: released.wait(60) and {}
    flags, env = ("--allow", "POST 127.0.0.1/pay"), {"PROMPT": "do: lookup pay"}
    with retape.start("update", "run.tape", *flags, "--", *mailer.command, env=env) as running:
        wait_for(lambda: mailer.live[1])
        running.kill()
    released.set()
    assert mailer.tape.read_bytes() == mailer.before and len(list(retape.folder.glob("*.tape"))) == 1
    done = mailer.update(*flags, expect=123, **env)
    assert mailer.live == (2, ["/pay"]) and "an earlier update sent it" in done.stderr


@pytest.mark.parametrize(("reply", "code", "sent"), [("y", 0, ["/pay"]), ("", 123, [])])
def test_a_new_call_can_be_confirmed_at_a_terminal(mailer, retape, reply, code, sent):
    mailer.record()
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{reply}\n".encode())
    options = {"stdin": terminal, "stderr": terminal, "start_new_session": True}
    with retape.start("update", "run.tape", "--", *mailer.command, env={"PROMPT": "do: pay"}, **options) as running:
        assert running.wait(120) == code
    assert b"Send it for real?" in os.read(keyboard, 4096) and mailer.live[1] == sent
    os.close(keyboard), os.close(terminal)


def test_a_failure_of_the_model_that_the_agent_swallows_is_not_kept(mailer):
    mailer.record()
    mailer.model.handler = lambda request: Reply({"error": {"message": "Bad key"}}, 401)
    done = mailer.update(PROMPT="New.", expect=125)
    assert "401: Bad key" in done.stderr and mailer.tape.read_bytes() == mailer.before
    mailer.model.handler = mailer.decide
    assert mailer.update(PROMPT="New.").stdout == "Sent.\n"


def test_the_cap_and_the_provider_s_effects_stop_an_update(mailer):
    mailer.record()
    assert "--allow-remote-tools" in mailer.update(EXTRA='{"web_search_options": {}}', expect=123).stderr
    stored = mailer.update("--allow-remote-tools", EXTRA='{"conversation": "conv_7"}', expect=123)
    assert "conversation conv_7" in stored.stderr and mailer.live == (0, [])
    assert "--max-live-calls" in mailer.update("--max-live-calls", "2", PROMPT="New.", expect=123).stderr
    assert mailer.live == (2, []) and mailer.tape.read_bytes() == mailer.before


def test_a_branch_of_a_fork_goes_on_past_the_changed_answer(mailer, retape):
    mailer.record()
    retape(
        "fork",
        "run.tape",
        "fork.tape",
        "--at",
        "2",
        "--status",
        "500",
        "--body",
        "down",
        "--reason",
        "outage",
        expect=0,
    )
    flags = ("--from", "2", "--out", "on.tape", "--reason", "what next")
    retape("update", "fork.tape", *flags, "--", *mailer.command, expect=0)
    assert mailer.live == (2, []) and mailer.sources("on.tape") == "cassette fixture live cassette live"
    fork, branch = (open_cassette(str(retape.folder / name)) for name in ("fork.tape", "on.tape"))
    assert (branch.header.parent.digest, branch.header.parent.reason) == (fork.digest, "what next")


def test_holds_signatures_and_encryption_are_honoured(mailer, retape):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", retape.folder / "key"], check=True)
    mailer.record("--sign-key", "key", "--recipient", "key.pub")
    keys = ("--identity", "key", "--trust", "key.pub")
    assert "--sign-key" in mailer.update(*keys, PROMPT="New.", expect=125).stderr
    retape("hold", "run.tape", "--reason", "audit", expect=0)
    assert "is held" in mailer.update(*keys, "--sign-key", "key", PROMPT="New.", expect=125).stderr
    assert mailer.live == (0, [])
    retape("hold", "run.tape", "--release", "--reason", "done", expect=0)
    mailer.update(*keys, "--sign-key", "key", "--max-live-calls", "1", PROMPT="New.", expect=123)
    mailer.update(*keys, "--sign-key", "key", PROMPT="New.")
    assert mailer.live == (3, []) and mailer.listed()["outcome"] == "locked"
    retape.replay(mailer.command, *keys, env={"PROMPT": "New."})


def test_accept_is_offline_says_so_and_update_refreshes_it(mailer, retape):
    mailer.record()
    changed = retape("accept", "run.tape", "--", *mailer.command, env={"PROMPT": "New.", "ADD": "call"}, expect=123)
    assert "retape update" in changed.stderr and mailer.tape.read_bytes() == mailer.before
    retape("accept", "run.tape", "--", *mailer.command, env={"PROMPT": "New."}, expect=0)
    assert mailer.live == (0, []) and mailer.sources() == "fixture cassette fixture cassette fixture"
    assert "never saw" in retape("show", "run.tape", expect=0).stdout and mailer.listed()["acceptedSteps"] == [1, 3, 5]
    retape.replay(mailer.command, env={"PROMPT": "New."})
    retape.replay(mailer.command, expect=123)
    mailer.update(PROMPT="New.")
    assert mailer.live == (3, []) and mailer.listed()["acceptedSteps"] == []


def test_update_writes_the_new_format_and_accept_keeps_the_old(retape, origin):
    url, origin.handler = f"{origin.url}/v1/chat/completions", lambda request: {"choices": []}
    old = chat([user("Old")], "Hi") | {"request": http("POST", url, {"messages": [user("Old")]})["request"]}
    write_tape(retape.folder / "run.tape", [old], format=1)
    command = player(retape, ("POST", url, {"messages": [user("New")]}))
    for verb, number in (("accept", 1), ("update", NEW_FORMAT)):
        retape(verb, "run.tape", "--", *command, expect=0)
        assert open_cassette(str(retape.folder / "run.tape")).format == number
        retape.replay(command)


def test_a_function_runs_only_if_it_is_allowed_and_its_recorded_calls_are_not_sent(retape, origin):
    agent = retape.agent(f"""
        import os, urllib.request, uuid, retape

        @retape.boundary(kind="tool")
        def notify(text):
            open("ran.log", "a").write(text + " ")
            return [urllib.request.urlopen("{origin.url}/" + path, b"{{}}").status for path in ("mail", text)]

        for text in os.environ["TEXTS"].split():
            notify(text)
    """)
    retape.record(agent, env={"TEXTS": "one"})
    refused = retape("update", "run.tape", "--", *agent, env={"TEXTS": "one one two"}, expect=123)
    rule = refused.stderr.partition("--allow '")[2].partition("'")[0]
    retape("update", "run.tape", "--allow", rule, "--", *agent, env={"TEXTS": "one one two"}, expect=0)
    assert (retape.folder / "ran.log").read_text() == "one two "
    assert [request.path for request in origin.requests] == ["/mail", "/one", "/two"]
    retape.replay(agent, env={"TEXTS": "one one two"})


def test_an_mcp_call_under_a_new_id_is_served_and_a_new_one_is_refused_by_name(retape, origin):
    def call(number, name):
        message = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {"name": name}}
        return "POST", f"{origin.url}/mcp", message, 60, {"mcp-session-id": "7"}

    write_tape(retape.folder / "run.tape", [http(*call(1, "mail")[:3], {"jsonrpc": "2.0", "id": 1, "result": {}})])
    command = player(retape, call(8, "mail"), call(9, "mail"))
    done = retape("update", "run.tape", "--allow", "* *", "--", *command, expect=0)
    assert '"id": 8' in done.stdout and '"id": 9' in done.stdout
    done = retape("update", "run.tape", "--allow", "* *", "--", *player(retape, call(1, "pay")), expect=123)
    assert "mcp/tools/call pay was not sent" in done.stderr and origin.connections == 0


def test_the_token_exchange_that_the_model_needs_is_live_and_a_tool_s_is_not(retape, start_origin):
    login = start_origin(handler=lambda request: {"access_token": f"ya29.{os.urandom(20).hex()}"})
    model = start_origin(handler=lambda request: {"choices": []})
    agent = script(
        retape,
        f"""
def bearer(path):
    _, text = send("POST", "{login.url}" + path, {{"grant_type": "client_credentials"}})
    return {{"authorization": "Bearer " + json.loads(text)["access_token"]}}

send("GET", "{login.url}/orders", None, 60, bearer("/shop/token"))
send("POST", "{model.url}/v1/chat/completions", {{"messages": [sys.argv[1]]}}, 60, bearer("/model/token"))
""",
    )
    retape.record([*agent, "old"])
    done = retape("update", "run.tape", "--", *agent, "new", expect=0)
    assert [request.path for request in login.requests[3:]] == ["/model/token"]
    assert model.requests[-1].headers["authorization"].startswith("Bearer ya29.")
    assert "/model/token" in done.stderr and "/shop/token" not in done.stderr
    retape.replay([*agent, "new"])

    done = retape("update", "run.tape", "--", *agent, "new", expect=0)
    assert (len(model.requests), len(login.requests)) == (2, 4) and "is up to date" in done.stderr
    assert model.requests[-1].headers["authorization"][12:] not in repr([each.request for each in retape.events()])

    login.handler = lambda request: Reply(status=401)
    done = retape("update", "run.tape", "--", *agent, "newer", expect=123)
    assert "was answered 401" in done.stderr and len(model.requests) == 2


def test_a_token_that_cannot_wait_is_fetched_and_counted_and_the_model_is_not_asked(retape, start_origin):
    login = start_origin(handler=lambda request: {"access_token": f"ya29.{os.urandom(20).hex()}"})
    model = start_origin(handler=lambda request: {"choices": []})
    agent = script(
        retape,
        f"""
_, text = send("POST", "{login.url}/token", {{"grant_type": "client_credentials", "scope": sys.argv[1]}})
signed = {{"x-amz-security-token": json.loads(text)["access_token"]}}
send("POST", "{model.url}/v1/chat/completions", {{"messages": ["Hi."]}}, 60, signed)
""",
    )
    retape.record([*agent, "read"])
    done = retape("update", "run.tape", "--", *agent, "read", expect=0)
    assert "in every run" in done.stderr and "is up to date" in done.stderr and "1 token exchange" in done.stderr
    retape("update", "run.tape", "--", *agent, "write", expect=0)
    assert (len(model.requests), len(login.requests)) == (1, 3)
    retape.replay([*agent, "write"])


def test_an_sdk_s_parallel_streams_go_live_only_where_they_changed(retape, start_origin):
    def chunks(request):
        words = ["Re: ", request.json["messages"][0]["content"]]
        return sse(*[{"model": "m", "choices": [{"index": 0, "delta": {"content": word}}]} for word in words], "[DONE]")

    model = start_origin(tls=True, handler=chunks)
    agent = retape.agent(f"""
        import asyncio, sys, openai
        client, done = openai.AsyncOpenAI(base_url="{model.url}/v1"), []

        async def ask(text):
            stream = await client.chat.completions.create(model="m", messages=[{{"content": text}}], stream=True)
            done.append("".join([chunk.choices[0].delta.content async for chunk in stream]))

        async def main():
            await asyncio.gather(*map(ask, "abc"))
            await ask(" ".join(done))
            await ask(sys.argv[1])
            print(done[-1])

        asyncio.run(main())
    """)
    retape.record([*agent, "old"], env={"OPENAI_API_KEY": KEY})
    done = retape("update", "run.tape", "--", *agent, "new", env={"OPENAI_API_KEY": KEY}, expect=0)
    assert done.stdout == "Re: new\n" and len(model.requests) == 6
    retape.replay([*agent, "new"])


def test_an_mcp_server_on_stdio_is_not_started_for_a_recorded_call(retape):
    server = retape.agent(
        """
        import json, sys
        open("started.log", "a").write("x")
        for line in sys.stdin:
            asked = json.loads(line)
            print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": asked["params"]}), flush=True)
        """,
        "server.py",
    )
    client = retape.agent(f"""
        import json, subprocess, sys
        server = subprocess.Popen(["retape", "mcp", "--", *{server}], stdin=-1, stdout=-1, text=True)
        for number, name in enumerate(sys.argv[1:]):
            asked = {{"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {{"name": name}}}}
            print(json.dumps(asked), file=server.stdin, flush=True)
            print(json.loads(server.stdout.readline())["result"]["name"])
        server.communicate()
    """)
    retape.record([*client, "look", "mail"])
    done = retape("update", "run.tape", "--allow", "CALL *", "--", *client, "mail", "look", "mail", expect=0)
    assert done.stdout.split() == ["mail", "look", "mail"]
    done = retape("update", "run.tape", "--allow", "CALL *", "--", *client, "pay", expect=123)
    assert "mcp/tools/call pay was not sent" in done.stderr and (retape.folder / "started.log").read_text() == "x"


def test_a_new_call_is_not_sent_to_a_redacted_address_and_markers_stay_distinct(retape, origin):
    retape.write("retape.toml", '[[redact]]\ndetect = "email"\n')
    origin.handler = lambda request: {"email": f"{request.path[1:]}@harbour.org"}
    agent = script(
        retape,
        f"""
found = [json.loads(send("GET", "{origin.url}/" + name)[1])["email"] for name in sys.argv[2:]]
print(len(set(found)))
if sys.argv[1] == "mail":
    send("POST", "{origin.url}/mail", {{"to": found[0]}})
""",
    )
    retape.record([*agent, "look", "ann"])
    done = retape("update", "run.tape", "--allow", "* *", "--", *agent, "mail", "ann", expect=123)
    assert "stands for a redacted value" in done.stderr
    retape("update", "run.tape", "--allow", "* *", "--", *agent, "look", "ann", "bob", expect=0)
    assert [request.path for request in origin.requests] == ["/ann", "/bob"]
    assert retape.replay([*agent, "look", "ann", "bob"]).stdout == "2\n"


def test_a_reworded_mail_is_not_sent_under_a_broad_rule_and_an_ignore_rule_serves_it(mailer, retape):
    mailer.record()
    for rule in ("* *", "POST 127.0.0.1", "POST */mail"):
        done = mailer.update("--allow", rule, PROMPT="do: lookup mail!", expect=123)
        assert "may repeat a call" in done.stderr and "[[ignore]]" in done.stderr and mailer.live == (2, [])
    retape.write("retape.toml", '[[ignore]]\npath = "/mail"\njson = "text"\n')
    mailer.update("--allow", "* *", PROMPT="do: lookup mail!")
    assert mailer.live == (3, [])


def test_a_reworded_mail_that_is_allowed_by_name_is_sent_with_a_warning(mailer):
    mailer.record()
    done = mailer.update("--allow", "POST 127.0.0.1/mail", PROMPT="do: lookup mail!")
    assert mailer.live == (3, ["/mail"]) and "a second time" in done.report["warnings"][0]


def test_a_broad_rule_allows_a_further_mail_after_the_recorded_one(mailer):
    mailer.record()
    done = mailer.update("--allow", "* *", PROMPT="do: lookup mail mail!")
    assert mailer.live == (4, ["/mail"]) and not done.report["warnings"]


def test_an_allowed_mcp_call_goes_in_a_new_session_and_the_recorded_one_is_not_sent(retape, start_origin):
    def serve(request):
        opened = [("mcp-session-id", f"s{len(server.requests)}")] if request.json["method"] == "initialize" else []
        return Reply({"jsonrpc": "2.0", "id": request.json.get("id"), "result": {}}, headers=opened)

    server = start_origin(handler=serve)
    agent = script(
        retape,
        f"""
import urllib.request

def rpc(message, **session):
    headers = {{"content-type": "application/json", **session}}
    asked = urllib.request.Request("{server.url}/mcp", json.dumps({{"jsonrpc": "2.0", **message}}).encode(), headers)
    return urllib.request.urlopen(asked).headers

session = {{"mcp-session-id": rpc({{"id": 0, "method": "initialize", "params": {{}}}})["mcp-session-id"]}}
rpc({{"method": "notifications/initialized"}}, **session)
for number, name in enumerate(sys.argv[1:], 1):
    rpc({{"id": number, "method": "tools/call", "params": {{"name": name}}}}, **session)
""",
    )
    retape.record([*agent, "mail"])
    retape("update", "run.tape", "--allow", "CALL mcp/*", "--", *agent, "mail", "look", "pay", expect=0)
    sent = [(each.json.get("params", {}).get("name"), each.headers["mcp-session-id"]) for each in server.requests[3:]]
    assert sent == [(None, None), (None, "s4"), ("look", "s4"), ("pay", "s4")]
    retape.replay([*agent, "mail", "look", "pay"])
