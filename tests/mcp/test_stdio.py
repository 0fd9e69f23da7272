import json
import sys

import pytest

from retape.mcp.messages import server_name

SERVER = """
import json, os, sys, urllib.request

def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

open("started", "w").close()
print("a banner that is no message", flush=True)
for line in sys.stdin:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    name = params.get("name")
    if method == "initialize":
        send(id=message["id"], result={"page": urllib.request.urlopen(sys.argv[1]).status, "me": sys.argv[2]})
    elif method == "notifications/initialized":
        send(method="notifications/tools/list_changed")
    elif name == "roll":
        send(method="notifications/progress", params={"progressToken": params["_meta"]["progressToken"]})
        send(id=message["id"], result={"rolled": os.urandom(4).hex()})
    elif name == "confirm":
        send(id="s1", method="elicitation/create", params={"message": "Sure?"})
        send(id=message["id"], result=json.loads(sys.stdin.readline())["result"])
    elif name == "crash":
        sys.exit(7)
    elif name == "unknown":
        send(id=message["id"], error={"code": -32602, "message": "no such tool"})
"""

CLIENT = """
import json, os, subprocess, sys, time

first = int.from_bytes(os.urandom(3))
command = ["retape", "mcp", "--", sys.executable, "server.py", os.environ["URL"], os.environ.get("ME", "a")]
server = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env={"PATH": os.environ["PATH"]})

def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

def read():
    while (line := server.stdout.readline()).startswith("a banner"):
        pass
    print(line and json.dumps(json.loads(line), sort_keys=True).replace(str(first), "FIRST"))

send(id=0, method="initialize", params={}); read()
if "ME" in os.environ:
    sys.exit()
send(method="notifications/initialized"); read()
send(id=first, method="tools/call", params={"name": "roll", "_meta": {"progressToken": first}}); read(); read()
send(id=2, method="tools/call", params={"name": "confirm"}); read()
time.sleep(0.2)
send(id="s1", result={"action": os.environ.get("ACTION", "accept")}); read()
send(id=3, method="tools/call", params={"name": "slow"})
send(method="notifications/cancelled", params={"requestId": 3})
if "PING" in os.environ:
    send(id=9, method="ping")
    assert json.loads(server.stdout.readline()) == {"jsonrpc": "2.0", "id": 9, "result": {}}
send(id=4, method="tools/call", params={"name": "unknown"}); read()
send(id=5, method="tools/call", params={"name": "crash"}); read()
print(server.wait())
"""


@pytest.fixture
def session(retape, tls_origin):
    retape.write("server.py", SERVER)
    client = retape.agent(CLIENT)
    retape.environ["URL"] = tls_origin.url
    output = retape.record(client).stdout
    (retape.folder / "started").unlink()
    return client, output


@pytest.mark.slow
def test_a_whole_session_replays_with_new_ids_and_no_server(retape, session):
    client, output = session
    assert all(
        word in output for word in ('"page": 200', "list_changed", "FIRST", "Sure?", "accept", "-32602", "\n7\n")
    )
    assert retape.replay(client, env={"PING": "1"}).stdout == output
    assert retape.replay(client, "--isolate", "off").stdout == output
    assert not (retape.folder / "started").exists()
    assert "mcp/tools/call roll" in [event.operation for event in retape.events()]


@pytest.mark.slow
def test_another_reply_or_another_server_diverges_and_starts_nothing(retape, session):
    replied = retape.replay(session[0], env={"ACTION": "decline"}, expect=123).report["firstDivergence"]
    assert replied["differences"] == [
        {"path": "body.arguments.result.action", "expected": "accept", "received": "decline"}
    ]
    other = retape.replay(session[0], env={"ME": "b"}, expect=123)
    assert other.report["firstDivergence"]["differences"][0]["path"] == "body.server"
    assert "Retape: replay diverged" in json.loads(other.stdout)["error"]["message"]
    assert not (retape.folder / "started").exists()


def test_outside_a_run_it_is_the_server(retape):
    assert retape("mcp", "--", "cat", input="hello\n", expect=0).stdout == "hello\n"
    assert "cannot start the MCP server nowhere" in retape("mcp", "--", "nowhere", expect=127).stderr


def test_a_server_that_could_not_start_fails_again_in_replay(retape):
    command, ask = ["retape", "mcp", "--", "nowhere"], '{"jsonrpc": "2.0", "id": 1, "method": "initialize"}\n'
    retape.record(command, input=ask, expect=127)
    retape.replay(command, input=ask, expect=127)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ([sys.executable, "/srv/app/server.py", "--root=/srv/data/"], "python server.py --root=data"),
        (["/usr/bin/python3.13", "-m", "shop"], "python -m shop"),
        (["npx.cmd", "-y", "@a/db", "postgres://me:pw@db/x"], "npx -y @a/db postgres://db/x"),
        (["docker", "run", "-e", "API_TOKEN=abc", "img", "--api-key", "abc", "-v"], "docker run -e img --api-key -v"),
    ],
)
def test_a_servers_name_has_no_credentials_and_nothing_of_the_machine(command, name):
    assert server_name(command) == name
