"""The flags of the commands whose model may be live."""

import click

allow = click.option(
    "--allow",
    metavar="'METHOD host/path'",
    multiple=True,
    help="Send new calls like this one for real. * is any text, and 'CALL name' is a function or an MCP tool.",
)
branch = click.option(
    "--from",
    "branch",
    metavar="SEQ",
    type=click.IntRange(1),
    help="Replay up to this step, and ask the model from there.",
)
max_live_calls = click.option(
    "--max-live-calls",
    metavar="N",
    type=click.IntRange(0),
    default=200,
    help="The cap for the whole command: 200 by default.",
)
allow_remote_tools = click.option(
    "--allow-remote-tools", is_flag=True, help="Let the provider run its own tools, such as web search, live."
)
