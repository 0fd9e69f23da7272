"""Giving a recorded answer the ids that this run made."""

from __future__ import annotations

import contextlib
import json
import re
from dataclasses import replace
from typing import Any

from retape.matching.tolerance import Bindings
from retape.redaction.edits import Edit, edited, edited_chunks
from retape.store.body import Body, Chunk
from retape.store.events import Message, Response

_STRING = rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_TOKEN = re.compile(rb"(%b)(\s*:\s*(%b|-?\d+)?)?|[{}]" % (_STRING, _STRING))
_IN_NOTIFICATION = ((2, b'"progressToken"'), (3, b'"io.modelcontextprotocol/subscriptionId"'))


def rebound(response: Response, bindings: Bindings, rpc_ids: dict[Any, Any]) -> Response:
    """`rpc_ids` are the JSON-RPC ids, old to new, that apply to this answer."""
    if bindings.renamed:
        response = bindings.rewriter.response(response)
    if response.body.is_large or _unchanged(rpc_ids):
        return response
    return replace(response, body=Body(with_rpc_ids(list(response.body.chunks()), rpc_ids)))


def rebound_messages(messages: list[Message], bindings: Bindings) -> list[Message]:
    """For a run of a server's messages, across which an id may be split."""
    if bindings.renamed:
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
    """Works on JSON and on server-sent events alike, by following braces outside strings."""
    edits: list[Edit] = []
    depth = 0
    members: dict[tuple[int, bytes], re.Match[bytes]] = {}
    for token in _TOKEN.finditer(data if b'"jsonrpc"' in data else b""):
        if token[2] is not None:
            members[depth, token[1]] = token
        elif token[0] == b"{":
            depth += 1
        elif token[0] == b"}" and depth and (depth := depth - 1) == 0:
            # The id of a request that the server makes is the server's own.
            places = _IN_NOTIFICATION if (1, b'"method"') in members else ((1, b'"id"'),)
            values = [members[place] for place in places if place in members and (1, b'"jsonrpc"') in members]
            for found in values:
                with contextlib.suppress(ValueError, KeyError):
                    edits.append(Edit(*found.span(3), json.dumps(ids[json.loads(found[3] or b"")]).encode()))
            members = {}
    return sorted(edits)
