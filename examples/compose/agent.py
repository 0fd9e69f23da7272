"""A refund agent for docker-compose.yml. With --cents it has a bug, and hides the error that follows."""

import json
import os
import sys
import urllib.error
import urllib.request
from typing import Any


def post(url: str, document: object) -> Any:
    headers = {"content-type": "application/json", "authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(document).encode(), headers)) as answer:
        return json.load(answer)


def ask(messages: list[dict[str, Any]]) -> Any:
    tools = [{"type": "function", "function": {"name": "refund"}}]
    reply = post("https://model.example/v1/chat/completions", {"model": "demo-1", "messages": messages, "tools": tools})
    messages.append(reply["choices"][0]["message"])
    return messages[-1]


def main() -> None:
    messages = [{"role": "user", "content": "Order A-1001, for $40, arrived broken. Please refund it."}]
    [call] = ask(messages)["tool_calls"]
    arguments = json.loads(call["function"]["arguments"])
    if "--cents" in sys.argv:
        arguments["amount"] *= 100
    try:
        result = post("https://shop.example/refund", arguments)
    except urllib.error.HTTPError:
        print("Sorry, something went wrong.")
        return
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    print(ask(messages)["content"])


main()
