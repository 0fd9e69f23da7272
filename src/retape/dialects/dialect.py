"""What each dialect provides, and the parts that dialects share."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from retape.dialects.turn import Prompt, Reply
from retape.jsontext.framing import SSE, server_event
from retape.jsontext.values import Object
from retape.store.events import Request

type Content = tuple[str, list[bytes]]
"""The media type and the chunks of a response body."""
type ReplyWriter = Callable[[Reply, Request, Object], Content]
"""Writes a reply as the provider would answer this request and its parsed body, streamed if that asks for it.

The reply's parts are only its `output`, and its finish reason is one of `gen_ai.FINISH_REASONS`.
"""


class Dialect(NamedTuple):
    """How one API is read and written. No body may make a reader raise."""

    read_prompt: Callable[[Object], Prompt]
    read_reply: Callable[[Object], Reply]
    join_stream: Callable[[list[Object]], Object]
    """Builds, from a stream's events, the body of the same response unstreamed."""
    delta_fields: tuple[str, ...] = ()
    """The members in which a stream sends text piece by piece. Redaction joins the pieces to find a split secret."""
    index_fields: tuple[str, ...] = ()
    """The members that say which text a piece belongs to."""
    writers: Mapping[str, ReplyWriter] = {}
    """By operation. An imported trace replays only the operations that have one."""
    read_conversation: Callable[[list[Object]], Iterable[tuple[Prompt, Reply]]] = lambda messages: ()
    """Reads the messages of a WebSocket."""


_SAMPLING = frozenset(
    """
    temperature top_p top_k min_p top_a typical_p seed n stop max_tokens min_tokens frequency_penalty
    presence_penalty repetition_penalty repeat_penalty logit_bias reasoning reasoning_effort thinking think
    verbosity tool_choice parallel_tool_calls response_format response_mime_type response_schema output_config
    text format dimensions input_type task_type voice num_ctx safety_mode thinking_level
    """.split()  # noqa: SIM905
)
_ALIASES = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "max_response_output_tokens": "max_tokens",
    "max_new_tokens": "max_tokens",
    "max_gen_len": "max_tokens",
    "max_token_count": "max_tokens",
    "max_tokens_to_sample": "max_tokens",
    "num_predict": "max_tokens",
    "stop_sequences": "stop",
    "candidate_count": "n",
    "random_seed": "seed",
    "p": "top_p",
    "k": "top_k",
    "thinking_config": "thinking",
    "response_json_schema": "response_schema",
    "function_calling_config": "tool_choice",
    "output_dimensionality": "dimensions",
}
_CAPITAL = re.compile("(?<=[a-z])([A-Z])")


def snake_keys(fields: Object) -> Object:
    """Convert keys to snake case, since Google's APIs accept camel case too."""
    return {_CAPITAL.sub(r"_\1", key).lower(): value for key, value in fields.items()}


def sampling(*holders: Object) -> Object:
    """Collect the sampling parameters in these objects, under one set of names."""
    named = ((_ALIASES.get(key, key), value) for holder in holders for key, value in snake_keys(holder).items())
    return {key: value for key, value in named if key in _SAMPLING and value not in (None, [], {})}


def minified(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def json_content(document: object) -> Content:
    return "application/json", [minified(document)]


def sse_content(events: Iterable[Object]) -> Content:
    """An event that has a `type` is named after it."""
    return SSE, [server_event(minified(event), event.get("type", "")) for event in events]
