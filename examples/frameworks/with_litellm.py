"""A tool loop on LiteLLM. Each result joins the prompt as it finishes, so their order counts."""

import asyncio
import json
from typing import Any

import litellm
from task import INSTRUCTIONS, MODEL, QUESTION, get_weather

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": PARAMETERS}}]


async def main() -> None:
    messages: list[Any] = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": QUESTION}]

    async def run(call: Any) -> None:
        result = await get_weather(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    while True:
        chunks = []
        async for chunk in await litellm.acompletion(f"openai/{MODEL}", messages, tools=TOOLS, stream=True):
            print(chunk.choices[0].delta.content or "", end="", flush=True)
            chunks.append(chunk)
        messages.append(reply := litellm.stream_chunk_builder(chunks).choices[0].message)
        if not reply.tool_calls:
            break
        await asyncio.gather(*map(run, reply.tool_calls))
    print()


asyncio.run(main())
