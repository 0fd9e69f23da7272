"""An MCP server with one tool: on stdio, or on Streamable HTTP if it is given a port."""

import sys

from mcp.server.mcpserver import Context, MCPServer
from task import fetch_weather

server = MCPServer("weather", log_level="WARNING")


@server.tool()
async def get_weather(city: str, context: Context, units: str = "metric") -> str:
    """The weather in a city."""
    await context.report_progress(0, 1, f"asking about {city}")
    return await fetch_weather(city, units)


if sys.argv[1:]:
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()
