"""The OpenAI Agents SDK, on the Responses API, with its tracing left on."""

import asyncio

from agents import Agent, Runner, function_tool
from task import INSTRUCTIONS, MODEL, QUESTION, get_weather


async def main() -> None:
    agent = Agent(name="forecaster", instructions=INSTRUCTIONS, model=MODEL, tools=[function_tool(get_weather)])
    async for event in Runner.run_streamed(agent, QUESTION).stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            print(event.data.delta, end="", flush=True)
    print()


asyncio.run(main())
