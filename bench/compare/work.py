"""The work that every tool is given: distinct small calls, a coding agent's chat, or the tokens of a stream."""

import json
import random
import re
from collections.abc import Iterator
from typing import NamedTuple

KEY = "sk-proj-7d41c09be2a85f36Zq8Xw7Vt6Us5Rp4On3Lk2"


class Call(NamedTuple):
    step: int
    path: str
    body: bytes
    answer: bytes

    @property
    def headers(self) -> dict[str, str]:
        """As an SDK sends them. The origin picks its answer by `x-step`."""
        return {
            "accept": "application/json",
            "authorization": f"Bearer {KEY}",
            "content-length": str(len(self.body)),
            "content-type": "application/json",
            "user-agent": "bench/1.0",
            "x-step": str(self.step),
        }


def calls(work: str, count: int) -> Iterator[Call]:
    """The chat is `chat`, or `timed` with the time in each turn. `missed` adds a change to that, and `noisy` noise."""
    if work in ("chat", "timed", "missed", "noisy"):
        return _chat(count, work)
    return _tokens(count) if work == "stream" else _small(count)


def _small(count: int) -> Iterator[Call]:
    chance = random.Random(1)
    for step in range(count):
        asked = {"order": f"A-{step}", "fields": ["status", "total"], "locale": "en-GB"}
        items = [{"sku": f"S-{chance.randrange(10**6)}", "count": chance.randrange(1, 5)} for _ in range(3)]
        answer = {"order": f"A-{step}", "status": "shipped", "total": chance.randrange(10**5), "items": items}
        yield Call(step, "/v1/orders/lookup", json.dumps(asked).encode(), json.dumps(answer).encode())


def _chat(count: int, work: str) -> Iterator[Call]:
    import chat  # which would count in the start-up of the tools that run inside the client

    turns = chat.turns(count, dated=work != "chat", changed=work == "missed", noisy=work == "noisy")
    for step, (body, answer) in enumerate(turns):
        yield Call(step, chat.PATH, body, answer)


def _tokens(count: int) -> Iterator[Call]:
    """A model writes a module of the standard library, prose and code, in OpenAI's events."""
    with open(random.__file__) as file:
        tokens = re.findall(r" ?\w{1,6}|\s+|\W", file.read())
    for step, token in enumerate(tokens[:count]):
        event = {
            "id": "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG",
            "object": "chat.completion.chunk",
            "created": 1741570283,
            "model": "gpt-5",
            "service_tier": "default",
            "system_fingerprint": "fp_fc9f1d7035",
            "choices": [{"index": 0, "delta": {"content": token}, "logprobs": None, "finish_reason": None}],
        }
        yield Call(step, "/v1/chat/completions", b"", json.dumps(event, separators=(",", ":")).encode())
