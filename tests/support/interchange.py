"""Small files in other tools' formats, and importing them without starting the command."""

import json

from retape.interchange.importing import Choice, import_file
from retape.settings.schema import Settings
from retape.store.reader import open_cassette

BEGAN = 1_767_225_600


def imported(folder, content, *, hosts=(), trace=None, environ=None, **settings):
    """The cassette, which is `run.tape`, and the warnings. `content` is bytes, text or a JSON document."""
    content = content if isinstance(content, str | bytes) else json.dumps(content)
    (file := folder / "input").write_bytes(content.encode() if isinstance(content, str) else content)
    tape, choice = str(folder / "run.tape"), Choice(hosts, trace)
    result = import_file(str(file), tape, Settings(**settings), choice, force=True, environ=environ or {})
    return open_cassette(tape), result.warnings


def entry(url="https://shop.test/orders", text='{"city": "Zürich"}', *, request=None, response=None, **fields):
    answer = {
        "status": 200,
        "headers": [],
        "content": {"size": len(text), "mimeType": "application/json", "text": text},
    }
    return {
        "startedDateTime": "2026-01-01T01:00:00.000+01:00",
        "time": 20,
        "request": {"method": "GET", "url": url, "httpVersion": "HTTP/1.1", "headers": [], **(request or {})},
        "response": answer | (response or {}),
        **fields,
    }


def har(*entries):
    return {"log": {"version": "1.2", "creator": {"name": "WebInspector"}, "entries": list(entries)}}


def pairs(**headers):
    return [{"name": name.replace("_", "-"), "value": value} for name, value in headers.items()]


def said(role, *parts):
    return {"role": role, "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]}


def span(number, attributes, *, name="chat", parent=0, trace=1, **fields):
    def spelled(value):
        kind = {int: "intValue", float: "doubleValue", str: "stringValue"}.get(type(value))
        return {kind: value} if kind else {"stringValue": json.dumps(value, ensure_ascii=False)}

    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str((BEGAN + number) * 10**9),
        "endTimeUnixNano": str((BEGAN + number) * 10**9 + 10**8),
        "attributes": [{"key": key, "value": spelled(value)} for key, value in attributes.items() if value is not None],
        **fields,
    }


def chat_span(number, messages, answer, attributes=None, **fields):
    usual = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-5"}
    content = {"gen_ai.input.messages": messages, "gen_ai.output.messages": answer and [answer]}
    return span(number, usual | content | (attributes or {}), **fields)


def otlp(*spans, scope="opentelemetry.instrumentation.genai.openai"):
    return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": scope}, "spans": list(spans)}]}]}


VCR = """\
interactions:
- request:
    body: '{"city": "Zürich"}'
    headers:
      Content-Type: &json [application/json]
    method: POST
    uri: https://shop.test/orders
  response:
    body:
      string: |
        {"city":
          "Zürich"}
    headers:
      Content-Type: *json
      Date: ['Thu, 01 Jan 2026 00:00:00 GMT']
    status: {code: 200, message: OK}
version: 1
"""
