"""A LangGraph agent, as LangChain builds it."""

import asyncio

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from task import INSTRUCTIONS, MODEL, QUESTION, get_weather


async def main() -> None:
    graph = create_agent(ChatOpenAI(model=MODEL), [get_weather], system_prompt=INSTRUCTIONS)
    async for message, origin in graph.astream({"messages": [("user", QUESTION)]}, stream_mode="messages"):
        if origin["langgraph_node"] == "model":
            print(message.text, end="", flush=True)
    print()


asyncio.run(main())
