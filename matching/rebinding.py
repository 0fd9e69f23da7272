"""Giving a recorded answer the ids that this run made."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from typing import Any

from retape.matching.tolerance import Bindings
from retape.store.body import Body, Chunk
from retape.store.events import Message, Response

_TOKEN = re.compile(rb'("(?:[^"\\]|\\.)*")(\s*:\s*("(?:[^"\\]|\\.)*"|-?\d+)?)?|[{}]')


def rebound(response: Response, bindings: Bindings, rpc_ids: dict[Any, Any]) -> Response:
    """`rpc_ids` are the JSON-RPC ids, old to new, that apply to this answer."""
    if response.body.is_large:
        return response
    chunks = list(response.body.chunks())
    headers = response.headers
    if bindings.renamed:
        from retape.matching.redaction.rewrite import rewrite

        chunks = list(rewrite(chunks, headers, bindings.renamed))
        headers = [(name, bindings.as_sent(value)) for name, value in headers]
    return replace(response, headers=headers, body=Body(with_rpc_ids(chunks, rpc_ids)))


def rebound_messages(messages: list[Message], bindings: Bindings) -> list[Message]:
    """For a run of a server's messages, across which an id may be split."""
    if bindings.renamed:
        from retape.matching.redaction.rewrite import rewrite_messages

        messages = rewrite_messages(messages, bindings.renamed)
    return [each._replace(data=with_rpc_ids([Chunk(each.data)], bindings.rpc_ids)[0].data) for each in messages]


def with_rpc_ids(chunks: list[Chunk], ids: dict[Any, Any]) -> list[Chunk]:
    """Only the ids change: the bytes around them, and the chunk boundaries, stay."""
    if all(old == new for old, new in ids.items()):
        return chunks
    data = b"".join(chunk.data for chunk in chunks)
    edits = _rpc_edits(data, ids) if b'"jsonrpc"' in data else []
    result, place, end = [], 0, 0
    for chunk in chunks:
        end += len(chunk.data)
        piece = b""
        while edits and edits[0][0] < end:
            start, stop, text = edits.pop(0)
            piece += data[place:start] + text
            place = stop
        result.append(Chunk(piece + data[place:end], chunk.at))
        place = max(place, end)
    return result


def _rpc_edits(data: bytes, ids: dict[Any, Any]) -> list[tuple[int, int, bytes]]:
    """Works on JSON and on server-sent events alike, by following braces outside strings."""
    edits: list[tuple[int, int, bytes]] = []
    depth = 0
    members: dict[tuple[int, bytes], re.Match[bytes]] = {}
    for token in _TOKEN.finditer(data):
        if token[2] is not None:
            members[depth, token[1]] = token
        elif token[0] == b"{":
            depth += 1
        elif token[0] == b"}" and (depth := depth - 1) == 0:
            # The id of a request that the server makes is the server's own.
            found = members.get((2, b'"progressToken"') if (1, b'"method"') in members else (1, b'"id"'))
            if (1, b'"jsonrpc"') in members and found and found[3] and (old := json.loads(found[3])) in ids:
                edits.append((*found.span(3), json.dumps(ids[old]).encode()))
            members = {}
    return edits
