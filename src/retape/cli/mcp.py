"""`retape mcp`."""

import click

from retape.mcp.stand_in import stand_in


@click.command()
@click.option("--name", metavar="NAME", help="What tells this server from others in a run. By default, its command.")
@click.argument("argv", metavar="-- SERVER...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(name: str | None, argv: tuple[str, ...]) -> int:
    """Stand in for an MCP server on stdio, inside a run.

    Give this to the MCP client as the server's command. In a recording it starts SERVER, and each request
    becomes an event. In a replay SERVER is never started. Outside a run it is just SERVER.

    \b
    Examples:
      retape mcp -- python server.py
      retape mcp --name files -- npx -y @modelcontextprotocol/server-filesystem .
    """
    return stand_in(argv, name)
