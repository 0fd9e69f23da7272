"""A tool loop on the MCP Python SDK.

MCP_URL names a Streamable HTTP server; without it the server runs on stdio, behind `retape mcp`.
MCP_MODE=legacy speaks revision 2025-11-25 in place of 2026-07-28.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters, stdio_client
from openai import AsyncOpenAI
from task import INSTRUCTIONS, MODEL, QUESTION, WEATHER_URL, units_for

SERVER = StdioServerParameters(
    command="retape",
    args=["mcp", "--", sys.executable, str(Path(__file__).with_name("mcp_server.py"))],
    env={"WEATHER_URL": WEATHER_URL},
)


async def converse(client: Client) -> None:
    model = AsyncOpenAI()
    messages: list[Any] = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": QUESTION}]
    listed = (await client.list_tools()).tools
    tools = [{"type": "function", "function": {"name": each.name, "parameters": each.input_schema}} for each in listed]

    async def progress(done: float, total: float | None, message: str | None) -> None:
        print(message, file=sys.stderr)

    async def run(call: Any) -> None:
        arguments = json.loads(call.function.arguments)
        arguments["units"] = units_for(arguments["city"])
        result = await client.call_tool(call.function.name, arguments, progress_callback=progress)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result.content[0].text})

    while True:
        async with model.chat.completions.stream(model=MODEL, messages=messages, tools=tools) as stream:
            async for event in stream:
                print(event.delta if event.type == "content.delta" else "", end="", flush=True)
            messages.append(reply := (await stream.get_final_completion()).choices[0].message)
        if not reply.tool_calls:
            break
        await asyncio.gather(*map(run, reply.tool_calls))
    print()


async def main() -> None:
    server = os.environ.get("MCP_URL") or stdio_client(SERVER)
    async with Client(server, mode=os.environ.get("MCP_MODE", "auto")) as client:
        await converse(client)


asyncio.run(main())
