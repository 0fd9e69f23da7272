"""`retape show --json`, as docs/schemas/show.schema.json describes it."""

from __future__ import annotations

import base64
import json
from decimal import Decimal
from typing import Any, TextIO, assert_never

from retape.analysis.figures import moment
from retape.analysis.file_changes import files_json
from retape.analysis.story import Step, Story
from retape.dialects.plain import as_text
from retape.dialects.turn import Attachment, Part, Text, Thinking, ToolCall, ToolResult, Turn, Usage
from retape.jsontext.values import Object, parse
from retape.store.body import Body
from retape.store.events import Message, MessageType, Response


def write_json(story: Story, steps: list[Step], out: TextIO) -> None:
    """Write a run as JSON, one event a line, with only one in memory at a time."""
    out.write(json.dumps(_run(story), indent=2, default=str).removesuffix("\n}") + ',\n  "events": [')
    for at, step in enumerate(steps):
        out.write(f"{',' if at else ''}\n    {json.dumps(_event(step))}")
    out.write("\n  ]\n}\n")


def _run(story: Story) -> Object:
    cassette = story.cassette
    header, seal, parent = cassette.header, cassette.seal, cassette.header.parent
    return {
        "runId": header.run_id,
        "parent": parent and {"runId": parent.run_id, "reason": parent.reason, "digest": parent.digest},
        "recordedAt": moment(header.time),
        "expiresAt": moment(header.expires) if header.expires else None,
        "retapeVersion": header.retape,
        "digest": cassette.digest,
        "sealed": seal is not None,
        "signer": cassette.signer,
        "encrypted": cassette.encrypted,
        "command": seal.command if seal else [],
        "exitCode": seal and seal.exit_code,
        "unrecorded": seal.unrecorded if seal else [],
        "snapshot": seal is not None and seal.snapshot,
        "files": files_json(cassette),
        "commit": header.commit,
        "labels": header.labels,
        "importedFrom": header.imported_from,
        "marks": [
            {"name": mark.name, "who": mark.who, "when": moment(mark.when), "reason": mark.reason}
            | {"data": mark.data, "signer": mark.signer}
            for mark in cassette.marks
        ],
        "models": [{"model": model, "revisions": revisions} for model, revisions in story.models.items()],
        "duration": story.duration,
        "usage": _usage(story.usage),
        "cost": story.cost,
    }


def _event(step: Step) -> Object:
    event = step.entry.event()
    request = event.request
    return {
        "seq": event.seq,
        "kind": event.kind,
        "operation": event.operation,
        "model": event.model,
        "requestHash": event.request_hash,
        "source": event.source,
        "role": event.role,
        "within": event.within,
        "start": event.start,
        "duration": round(event.duration, 6),
        "delay": event.delay,
        "ending": event.ending,
        "detail": event.detail,
        "protocol": event.protocol,
        "usage": _usage(step.usage),
        "cost": step.cost,
        "retrieved": step.retrieved,
        "turns": [_turn(turn, step.earlier) for turn in step.turns],
        "request": {"method": request.method, "url": request.url, "headers": request.headers, **_body(request.body)},
        "response": event.response and _response(event.response),
        "messages": [_message(message) for message in event.messages],
    }


def _response(response: Response) -> Object:
    head = {"status": response.status, "headers": response.headers, "trailers": response.trailers}
    return head | {"chunks": response.body.chunk_count} | _body(response.body)


def _message(message: Message) -> Object:
    body = _body(Body.of(message.data), binary=message.type is not MessageType.TEXT)
    return {"sender": message.sender, "type": message.type, "at": message.at} | body


def _body(body: Body, *, binary: bool = False) -> Object:
    encoding, value = ("omitted", None) if body.is_large else _encoded(body.read(), binary)
    return {"size": body.size, "bodyEncoding": encoding, "body": value}


def _encoded(data: bytes, binary: bool) -> tuple[str, Any]:
    text = None if binary else as_text(data)
    if text is None:
        return "base64", base64.b64encode(data).decode()
    if isinstance(parse(text), dict | list):
        try:
            return "json", json.loads(text, parse_float=_exact, parse_constant=_exact)
        except ValueError:
            pass
    return "text", text


def _exact(digits: str) -> float:
    """Decode a body. One with a number that a float would round stays text."""
    number = float(digits)
    if not digits[-1].isdigit() or (repr(number) != digits and (len(digits) > 40 or _rounds(digits, number))):
        raise ValueError(digits)
    return number


def _rounds(digits: str, number: float) -> bool:
    try:
        return Decimal(repr(number)) != Decimal(digits)
    except ArithmeticError:
        return True


def _turn(turn: Turn, earlier: int) -> Object:
    prompt, reply = turn.prompt, turn.reply
    return {
        "provider": turn.provider,
        "model": turn.model,
        "revision": reply.revision or None,
        "streamed": turn.streamed,
        "parameters": prompt.parameters,
        "system": prompt.system,
        "tools": [
            {"name": tool.name, "description": tool.description, "schema": tool.schema, "remote": tool.remote}
            for tool in prompt.tools
        ],
        "earlierMessages": earlier,
        "newMessages": [{"role": said.role, "parts": [*map(_part, said.parts)]} for said in prompt.messages],
        "reply": [*map(_part, reply.parts)],
        "text": reply.text,
        "toolCalls": [*map(_part, reply.calls)],
        "finishReason": reply.finish_reason or None,
        "error": reply.error or None,
        "usage": _usage(reply.usage),
    }


def _part(part: Part) -> Object:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Thinking():
            return {"type": "thinking", "text": part.text}
        case Attachment():
            return {"type": "attachment", "format": part.type, "reference": part.reference}
        case ToolCall():
            return {
                "type": "toolCall",
                "id": part.id,
                "name": part.name,
                "arguments": part.arguments,
                "remote": part.remote,
            }
        case ToolResult():
            return {
                "type": "toolResult",
                "id": part.id,
                "name": part.name,
                "content": part.content,
                "isError": part.is_error,
            }
        case _:
            assert_never(part)


def _usage(usage: Usage | None) -> Object | None:
    if usage is None:
        return None
    return {
        "inputTokens": usage.input,
        "outputTokens": usage.output,
        "cacheReadTokens": usage.cache_read,
        "cacheWriteTokens": usage.cache_write,
        "reasoningTokens": usage.reasoning,
    }
