"""`retape mcp`: an MCP server on stdio, as boundary calls."""
