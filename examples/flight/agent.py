"""A booking agent that knows nothing of Retape. Usage: python agent.py REQUEST"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import httpx

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "parameters": {"type": "object", "required": [field], "properties": {field: {"type": "string"}}},
        },
    }
    for name, field in {"search_flights": "to", "book_flight": "flight", "cancel_booking": "booking"}.items()
]


def use_tool(airline: httpx.Client, name: str, arguments: dict[str, str]) -> httpx.Response:
    if name == "search_flights":
        return airline.get("/flights", params=arguments)
    if name == "book_flight":
        return airline.post("/bookings", json=arguments)
    return airline.delete(f"/bookings/{arguments['booking']}")


def book(request: str) -> tuple[str, bool]:
    """Returns what to tell the traveller, and whether the booking failed."""
    model = httpx.Client(base_url=os.environ["MODEL_URL"])
    airline = httpx.Client(base_url=os.environ["AIRLINE_URL"])
    prompt = Path(os.environ.get("PROMPT_FILE", "prompt.txt")).read_text().strip()
    messages: list[dict[str, Any]] = [{"role": "system", "content": prompt}, {"role": "user", "content": request}]
    while True:
        reply = model.post("/v1/chat/completions", json={"model": "gpt-4o-mini", "messages": messages, "tools": TOOLS})
        messages.append(message := reply.raise_for_status().json()["choices"][0]["message"])
        if not message.get("tool_calls"):
            return message["content"], False
        for call in message["tool_calls"]:
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            result = use_tool(airline, name, arguments)
            if name == "book_flight":
                return f"{'Booked' if result.is_success else 'Could not book'} {arguments['flight']}.", result.is_error
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result.text})


if __name__ == "__main__":
    said, failed = book(sys.argv[1])
    print(said)
    sys.exit(int(failed))
