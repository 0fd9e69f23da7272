"""Cassettes written straight from a list of steps, for tests of what reads them.

write_tape(path, [chat([user("Hi")], calls=[("refund", {"amount": 40})]), http("POST", "https://shop.test/refund")])
"""

import hashlib
import json

from retape.dialects.identify import identify
from retape.store.body import Body
from retape.store.events import Event, Keys, Message, MessageType, Request, Response, Sender
from retape.store.metadata import Header, Seal
from retape.store.reader import open_cassette
from retape.store.writer import CassetteWriter

BEGAN = 1_767_225_600.0
JSON = [("content-type", "application/json")]
SEAL = Seal(["python", "agent.py"], 0)


def step(request, response, **fields):
    """`fields` are those of an Event. Without `start` and `end`, a step follows the one before it."""
    return {"request": request, "response": response, **fields}


def http(method, url, body=None, answer=None, status=200, **fields):
    request = Request.at(method, url, _headers(body), _bytes(body))
    return step(request, status and Response(status, _headers(answer), Body.of(_bytes(answer))), **fields)


def function(name, arguments, result, kind="tool", **fields):
    return http(
        "CALL", f"retape://boundary/{name}", {"kind": kind, "arguments": arguments}, {"result": result}, **fields
    )


def user(text):
    return {"role": "user", "content": text}


def assistant(text=None, calls=(), turn=0):
    spelled = [
        {"id": f"call_{turn}_{at}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for at, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": text} | ({"tool_calls": spelled} if calls else {})


def chat(messages, text=None, calls=(), revision="gpt-4o-2024-08-06", **body):
    choice = {"message": assistant(text, calls, len(messages)), "finish_reason": "tool_calls" if calls else "stop"}
    answer = {"model": revision, "choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}
    request = {"model": "gpt-4o", "messages": messages, **body}
    return http("POST", "https://api.openai.com/v1/chat/completions", request, answer)


def agent_run(*uses, answer="Refunded.", question="Please refund order A-1001.", **options):
    """A model calls each (tool, arguments, result) in turn, the agent carries it out, and the model answers."""
    messages, steps = [{"role": "system", "content": "You handle refunds."}, user(question)], []
    for name, arguments, result in uses:
        steps.append(chat(messages, calls=[(name, arguments)], **options))
        steps.append(http("POST", f"https://shop.test/{name}", arguments, result))
        said = assistant(calls=[(name, arguments)], turn=len(messages))
        reply = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": json.dumps(result)}
        messages = [*messages, said, reply]
    return [*steps, chat(messages, answer, **options)]


def socket_chat(*turns):
    """The Responses API on a gateway's WebSocket, as Codex uses it. A turn is (input items, output items)."""
    said = []
    for number, (given, made) in enumerate(turns):
        response = {"id": f"resp_{number}", "status": "completed", "output": made}
        said += [
            (Sender.CLIENT, {"type": "response.create", "model": "gpt-5", "input": given}),
            (Sender.SERVER, {"type": "response.created", "response": {"id": response["id"]}}),
            (Sender.SERVER, {"type": "response.completed", "response": response}),
        ]
    messages = [Message(who, MessageType.TEXT, _bytes(what), at / 10) for at, (who, what) in enumerate(said)]
    return http("GET", "https://gateway.test/v1/responses", status=101, messages=messages)


def socket_run(command="ls"):
    call = {"type": "function_call", "call_id": "c1", "name": "shell", "arguments": json.dumps({"cmd": command})}
    result = {"type": "function_call_output", "call_id": "c1", "output": "calc.py"}
    opening = [{"role": "developer", "content": "You fix tests."}, user("Fix it")]
    return [socket_chat((opening, [call]), ([result], [assistant("Fixed.")]))]


def event_of(fields, seq=1):
    request = fields["request"]
    digest = hashlib.sha256(request.url.encode() + request.body.read()).digest()
    known = {"seq": seq, "keys": Keys(digest, digest, digest, False), "start": seq - 1.0, "end": seq - 0.25}
    return Event(**identify(request)._asdict() | known | fields)


def write_tape(path, steps, seal=SEAL, **header):
    """The cassette, opened. `seal=None` leaves it as a killed recorder would."""
    writer = CassetteWriter(str(path), Header(**{"time": BEGAN, "utc_offset": 0} | header))
    for seq, fields in enumerate(steps, 1):
        writer.add(event_of(fields, seq))
    writer.seal(seal) if seal else writer.close()
    return open_cassette(str(path))


def _headers(body):
    return list(JSON) if isinstance(body, dict | list) else []


def _bytes(body):
    if body is None or isinstance(body, bytes):
        return body or b""
    return (body if isinstance(body, str) else json.dumps(body)).encode()
