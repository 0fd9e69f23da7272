"""Model calls other than chat: embeddings, reranking, tokens, images, speech, bare text completion.

Every provider spells these its own way, but all put text in a few well-known fields.
"""

from collections.abc import Iterator
from typing import Any

from retape.dialects import cohere, gemini, openai_chat
from retape.dialects.dialect import Dialect, sampling
from retape.dialects.turn import ChatMessage, Prompt, Reply, Text, Usage, texts
from retape.jsontext.values import Object, array, count, dig, obj, objects, string
from retape.terminal import plural

_INPUTS = (
    "query", "input", "inputs", "inputText", "prompt", "text", "texts", "documents", "requests", "instances",
    "content", "parts", "singleEmbeddingParams", "value",
)  # fmt: skip
_OUTPUTS: tuple[tuple[str | int, ...], ...] = (
    ("text",), ("completion",), ("generation",), ("outputText",), ("results", 0, "outputText"),
    ("outputs", 0, "text"), ("generations", 0, "text"),
)  # fmt: skip
_VECTORS = ("data", "predictions", "embeddings", "embedding", "values", "float", "int8", "uint8", "binary")
_COUNTED = {"tokens": "token", "results": "result", "data": "result", "predictions": "result"}


def read_prompt(body: Object) -> Prompt:
    parameters = sampling(body, obj(body, "parameters"), obj(body, "textGenerationConfig"))
    parameters.pop("text", None)
    return Prompt(messages=[ChatMessage("user", [Text(text)]) for text in _inputs(body)], parameters=parameters)


def _inputs(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for inner in [value.get(key) for key in _INPUTS] if isinstance(value, dict) else array(value):
        yield from _inputs(inner)


def read_reply(body: Object) -> Reply:
    fed = count(body, "inputTextTokenCount") or count(body, "prompt_token_count") or count(body, "prompt_eval_count")
    made = count(body, "generation_token_count") or count(body, "results", 0, "tokenCount")
    usage = (
        openai_chat.read_usage(obj(body, "usage"))
        or gemini.read_usage(obj(body, "usageMetadata"))
        or cohere.read_usage(obj(body, "meta"))
        or (Usage(fed, made) if fed or made else None)
    )
    text = _output(body)
    finish_reason = string(body, "stop_reason") or string(body, "results", 0, "completionReason")
    return Reply(texts(text), finish_reason, usage, string(body, "model"), summary="" if text else _summary(body))


def _output(body: Object) -> str:
    return next(filter(None, (string(body, *steps) for steps in _OUTPUTS)), "")


def _summary(body: Object) -> str:
    if sizes := list(_vector_sizes(body)):
        return plural(len(sizes), "embedding") + (f" of {plural(sizes[0], 'dimension')}" if sizes[0] else "")
    return next((plural(len(array(body, key)), noun) for key, noun in _COUNTED.items() if array(body, key)), "")


def _vector_sizes(value: Any) -> Iterator[int]:
    """0 stands for a vector in base64, whose size depends on a number type that the answer does not name."""
    if isinstance(dig(value, 0), int | float):
        yield len(value)
    elif string(value, "embedding"):
        yield 0
    else:
        for inner in [value.get(key) for key in _VECTORS] if isinstance(value, dict) else array(value):
            yield from _vector_sizes(inner)


def join_stream(events: list[Object]) -> Object:
    last = obj(objects(events), -1)
    if string(last, "type").endswith((".done", ".completed")):
        return last
    return last | {"text": "".join(_output(event) or string(event, "delta") for event in events)}


TASKS = Dialect(
    read_prompt,
    read_reply,
    join_stream,
    delta_fields=("text", "completion", "generation", "outputText", "delta", "token"),
)
