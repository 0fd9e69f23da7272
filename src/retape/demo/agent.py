"""A refund agent that knows nothing of Retape. With --cents it has a bug: it sends the amount in cents."""

import json
import os
import sys
from typing import Any

import httpx

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}
    for name, properties in {
        "get_order": {"order": {"type": "string"}},
        "refund": {"order": {"type": "string"}, "amount": {"type": "number"}},
    }.items()
]


def use_tool(shop: httpx.Client, name: str, arguments: dict[str, Any]) -> httpx.Response:
    if name == "get_order":
        return shop.get(f"/orders/{arguments['order']}")
    if "--cents" in sys.argv:
        arguments["amount"] *= 100
    return shop.post("/refund", json=arguments)


def main() -> None:
    key = {"authorization": f"Bearer {os.environ['DEMO_API_KEY']}"}
    model = httpx.Client(base_url=os.environ["DEMO_MODEL_URL"], headers=key)
    shop = httpx.Client(base_url=os.environ["DEMO_SHOP_URL"], headers=key)
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Order A-1001 arrived broken. Please refund it."}]
    while True:
        reply = model.post("/v1/chat/completions", json={"model": "demo-1", "messages": messages, "tools": TOOLS})
        messages.append(message := reply.raise_for_status().json()["choices"][0]["message"])
        if not message.get("tool_calls"):
            print(f"agent: {message['content']}")
            return
        for call in message["tool_calls"]:
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            result = use_tool(shop, name, arguments)
            print(f"agent: {name}({json.dumps(arguments)}) -> {result.status_code}", flush=True)
            if result.is_error:
                print("agent: Sorry, something went wrong.")  # and it exits 0, as agents do
                return
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result.text})


if __name__ == "__main__":
    main()
