import json

import pytest

from support.cases import checked, script
from support.steps import assistant

# It swallows every error, as agents do.
MAILER = """
import time, uuid

def call_tool(call):
    arguments = json.loads(call["function"]["arguments"])
    extra = {"call": call["id"], "idempotency_key": uuid.uuid4().hex, "at": time.time(), "ref": str(uuid.uuid4())}
    arguments |= {name: extra[name] for name in os.environ.get("ADD", "").split()}
    return send("POST", f"{os.environ['SHOP_URL']}/{call['function']['name']}", arguments)[1]

messages = [{"role": "system", "content": os.environ.get("PROMPT", "You send mail.")}]
messages.append({"role": "user", "content": os.environ.get("TASK", "lookup mail")})
while True:
    if len(messages) == int(os.environ.get("NUDGE_AT", 0)):
        messages.append({"role": "system", "content": "Hurry."})
    asked = {"model": "gpt-4o", "messages": messages} | json.loads(os.environ.get("EXTRA", "{}"))
    key = {"authorization": "Bearer " + os.environ.get("MODEL_API_KEY", "none")}
    status, text = send("POST", os.environ["MODEL_URL"], asked, 60, key)
    if status != 200:
        print("The model failed.")
        break
    messages.append(message := json.loads(text)["choices"][0]["message"])
    if not message.get("tool_calls"):
        print(message["content"])
        break
    for call in message["tool_calls"]:
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": call_tool(call)})
"""


class Mailer:
    """An agent, its model and its shop. The model calls the tools that the task names, or the prompt after `do:`."""

    def __init__(self, retape, start_origin):
        self.retape, self.command = retape, script(retape, MAILER)
        self.model, self.shop = start_origin(handler=self.decide), start_origin(handler=lambda request: {"ok": True})
        retape.environ |= {"MODEL_URL": f"{self.model.url}/v1/chat/completions", "SHOP_URL": self.shop.url}
        self.tape = retape.folder / "run.tape"

    def decide(self, request):
        messages = request.json["messages"]
        names = (messages[0]["content"].partition("do:")[2] or messages[1]["content"]).split()
        done = sum(message["role"] == "tool" for message in messages)
        calls = [(name.rstrip("!"), {"to": "ann", "text": name}) for name in names[done : done + 1]]
        message = assistant(None if calls else "Sent.", calls, len(self.model.requests))
        usage = {"prompt_tokens": 1000, "completion_tokens": 100}
        return {"model": "gpt-4o-2024-08-06", "choices": [{"message": message}], "usage": usage}

    def record(self, *flags, **env):
        self.retape.record(self.command, *flags, env=env)
        self.before = self.tape.read_bytes()
        self.forget()

    def forget(self):
        self._seen = len(self.model.requests), len(self.shop.requests)

    @property
    def live(self):
        """Since the recording: how often the model was asked, and what reached the shop."""
        return len(self.model.requests) - self._seen[0], [each.path for each in self.shop.requests[self._seen[1] :]]

    def update(self, *flags, expect=0, **env):
        (report := self.retape.folder / "update.json").unlink(missing_ok=True)
        done = self.retape(
            "update", "run.tape", "--report", report, *flags, "--", *self.command, env=env, expect=expect
        )
        done.report = checked(report, "update") if report.exists() else None
        return done

    def sources(self, tape="run.tape"):
        return " ".join(event.source for event in self.retape.events(tape))

    def listed(self):
        return json.loads(self.retape("ls", "run.tape", "--json", expect=0).stdout)["cassettes"][0]


@pytest.fixture
def mailer(retape, start_origin):
    return Mailer(retape, start_origin)
