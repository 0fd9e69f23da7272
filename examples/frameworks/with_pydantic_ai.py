"""A pydantic-ai agent."""

import asyncio

from pydantic_ai import Agent
from task import INSTRUCTIONS, MODEL, QUESTION, get_weather


async def main() -> None:
    agent = Agent(f"openai-chat:{MODEL}", instructions=INSTRUCTIONS, tools=[get_weather])
    async with agent.run_stream(QUESTION) as result:
        async for text in result.stream_text(delta=True):
            print(text, end="", flush=True)
    print()


asyncio.run(main())
