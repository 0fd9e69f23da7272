"""The work that every tool is given: distinct small calls, or a chat that repeats its history."""

import json
import random
import string
from collections.abc import Iterator
from datetime import UTC, datetime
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
    """`work` is small, chat, or dated: a chat whose system prompt tells the time."""
    return _small(count) if work == "small" else _chat(count, dated=work == "dated")


def _small(count: int) -> Iterator[Call]:
    chance = random.Random(1)
    for step in range(count):
        asked = {"order": f"A-{step}", "fields": ["status", "total"], "locale": "en-GB"}
        items = [{"sku": f"S-{chance.randrange(10**6)}", "count": chance.randrange(1, 5)} for _ in range(3)]
        answer = {"order": f"A-{step}", "status": "shipped", "total": chance.randrange(10**5), "items": items}
        yield Call(step, "/v1/orders/lookup", json.dumps(asked).encode(), json.dumps(answer).encode())


def _chat(count: int, *, dated: bool) -> Iterator[Call]:
    chance = random.Random(2)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randrange(2, 10))) for _ in range(3000)]

    def prose(length: int) -> str:
        lines = (" ".join(chance.choices(words, k=20)) + "." for _ in range(length // 20))
        return "\n".join(lines)

    now = f"It is {datetime.now(UTC).isoformat()}. " * dated
    messages = [{"role": "system", "content": now + prose(200)}]
    for step in range(count):
        messages.append({"role": "user", "content": prose(300)})
        body = json.dumps({"model": "gpt-5", "messages": messages}).encode()
        messages.append({"role": "assistant", "content": prose(400)})
        answer = {"id": f"chatcmpl-{step}", "choices": [{"message": messages[-1], "finish_reason": "stop"}]}
        yield Call(step, "/v1/chat/completions", body, json.dumps(answer).encode())
