"""Small agents and cases, for the tests of fork, trial, promote and test."""

import json
import sys

import jsonschema
import tomlkit

from support.command import ROOT
from support.steps import assistant, chat, http, user

SHOP, MODEL = "http://shop.test", "http://model.test/v1/chat/completions"

# http.client starts in a fraction of the time of an SDK.
CLIENT = """
import http.client, json, os, sys

def send(method, url, body=None, timeout=60, headers={}):
    proxy = http.client.HTTPConnection(os.environ["HTTP_PROXY"].removeprefix("http://"), timeout=timeout)
    typed = {} if body is None else {"content-type": "application/json"}
    proxy.request(method, url, None if body is None else json.dumps(body), typed | headers)
    answer = proxy.getresponse()
    return answer.status, answer.read().decode()
"""

PLAYER = """
for request in json.loads(os.environ.get("REQUESTS") or sys.argv[1]):
    try:
        print(*send(*request))
    except (OSError, http.client.HTTPException) as error:
        print(type(error).__name__, getattr(error, "partial", ""))
"""

# It swallows every error, as agents do.
REFUNDER = """
names = os.environ.get("TOOLS", "get_order refund delete_order").split()
tools = [{"type": "function", "function": {"name": name}} for name in names]
messages = [{"role": "system", "content": os.environ.get("PROMPT", "You handle refunds.")}]
messages.append({"role": "user", "content": "Refund A-1."})
while True:
    asked = {"model": os.environ.get("MODEL", "gpt-4o"), "messages": messages, "tools": tools}
    asked |= json.loads(os.environ.get("EXTRA", "{}"))
    key = {"authorization": "Bearer " + os.environ.get("MODEL_API_KEY", "none")}
    status, text = send("POST", os.environ.get("MODEL_URL", "http://model.test/v1/chat/completions"), asked, 60, key)
    if status != 200:
        print("The model failed.")
        break
    messages.append(message := json.loads(text)["choices"][0]["message"])
    if not message.get("tool_calls"):
        print(os.environ.get("SAY") or message["content"])
        break
    for call in message["tool_calls"]:
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        if "amount" in arguments:
            arguments["amount"] *= int(os.environ.get("TIMES", 1))
        shop = os.environ.get("SHOP_URL", "http://shop.test")
        status, text = send("POST", f"{shop}/{name}", arguments)
        if status >= 500 and not os.environ.get("GIVE_UP"):
            status, text = send("POST", f"{shop}/archive/{name}", arguments)
        if name == "get_order" and status == 200 and json.loads(text)["state"] != "delivered":
            sys.exit("The order is not delivered.")
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
"""

ORDER = {"order": "A-1", "paid": 40, "state": "delivered", "customer": {"street": "12 Harbour Lane"}}
USES = [("get_order", {"order": "A-1"}, ORDER), ("refund", {"order": "A-1", "amount": 40}, {"ok": True})]


def script(retape, source, name="agent.py"):
    return [sys.executable, "-S", str(retape.write(name, CLIENT + source))]


def player(retape, *requests):
    """The command that sends these (method, url, body, timeout) in turn, and prints what comes back."""
    return [*script(retape, PLAYER, "player.py"), json.dumps(requests)]


def refund_steps(model=MODEL, shop=SHOP):
    """The run that REFUNDER makes: model, get_order, model, refund, model."""
    tools = [{"type": "function", "function": {"name": name}} for name in ("get_order", "refund", "delete_order")]
    messages, steps = [{"role": "system", "content": "You handle refunds."}, user("Refund A-1.")], []

    def ask(*reply):
        step = chat(list(messages), *reply, tools=tools)
        steps.append(step | {"request": http("POST", model, json.loads(step["request"].body.read()))["request"]})

    for name, arguments, result in USES:
        ask(None, [(name, arguments)])
        steps.append(http("POST", f"{shop}/{name}", arguments, result))
        messages.append(said := assistant(calls=[(name, arguments)], turn=len(messages)))
        messages.append({"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": json.dumps(result)})
    ask("Refunded 40.")
    return steps


def write_case(retape, name, command, *assertions, **keys):
    document = {"cassette": str(retape.folder / "run.tape"), "command": command, **keys}
    return retape.write(f"cases/{name}.toml", tomlkit.dumps(document | {"assert": list(assertions)}))


def checked(path, schema):
    document = json.loads(path.read_text())
    jsonschema.validate(document, json.loads((ROOT / f"docs/schemas/{schema}.schema.json").read_text()))
    return document


def run_suite(retape, *flags, expect, path="cases", **options):
    """The result has the JSON `report`, which has met its schema, and its `cases` by name."""
    done = retape("test", path, "--report", "report.json", *flags, expect=expect, **options)
    done.report = checked(retape.folder / "report.json", "test")
    done.cases = {case["name"]: case for case in done.report["cases"]}
    return done
