"""Giving a recorded answer the ids that this run made."""

from __future__ import annotations

import contextlib
import json
from dataclasses import replace
from typing import Any

from retape.jsontext.edits import Edit, edited, edited_chunks
from retape.jsontext.tokens import Token, Type, tokens
from retape.matching.tolerance import Bindings
from retape.store.body import Body, Chunk
from retape.store.events import Message, Response

_IN_NOTIFICATION = ((2, "progressToken"), (3, "io.modelcontextprotocol/subscriptionId"))
"""Members that hold a client's id, as the number of objects around them and their name."""


def rebound(response: Response, bindings: Bindings, rpc_ids: dict[Any, Any]) -> Response:
    """`rpc_ids` are the JSON-RPC ids, old to new, that apply to this answer."""
    if bindings.in_answers:
        response = bindings.rewriter.response(response)
    if response.body.is_large or _unchanged(rpc_ids):
        return response
    return replace(response, body=Body(with_rpc_ids(list(response.body.chunks()), rpc_ids)))


def rebound_messages(messages: list[Message], bindings: Bindings) -> list[Message]:
    """For a run of a server's messages, across which an id may be split."""
    if bindings.in_answers:
        messages = bindings.rewriter.messages(messages)
    if _unchanged(bindings.rpc_ids):
        return messages
    return [each._replace(data=edited(each.data, _rpc_edits(each.data, bindings.rpc_ids))) for each in messages]


def with_rpc_ids(chunks: list[Chunk], ids: dict[Any, Any]) -> list[Chunk]:
    """Only the ids change: the bytes around them, and the chunk boundaries, stay."""
    edits = [] if _unchanged(ids) else _rpc_edits(b"".join(chunk.data for chunk in chunks), ids)
    return edited_chunks(chunks, edits) if edits else chunks


def _unchanged(ids: dict[Any, Any]) -> bool:
    return all(old == new for old, new in ids.items())


def _rpc_edits(data: bytes, ids: dict[Any, Any]) -> list[Edit]:
    """Each outermost object is a message, so this works on a document, a batch and server-sent events alike."""
    edits: list[Edit] = []
    end = 0 if b'"jsonrpc"' in data else len(data)
    while (start := data.find(b"{", end)) >= 0:
        members: dict[tuple[int, object], Token] = {}
        for token in tokens(data, start):
            if not token.steps and token.type is not Type.NAME:
                end = token.end
                break
            if token.steps and token.lead < token.span[0]:
                members[sum(isinstance(step, str) for step in token.steps), token.steps[-1]] = token
        else:
            break  # cut short
        # The id of a request that the server makes is the server's own.
        for place in _IN_NOTIFICATION if (1, "method") in members else ((1, "id"),):
            if (1, "jsonrpc") in members and (found := members.get(place)):
                with contextlib.suppress(ValueError, KeyError):
                    if type(old := json.loads(data[slice(*found.span)])) in (str, int):
                        edits.append(Edit(*found.span, json.dumps(ids[old]).encode()))
    return sorted(edits)
