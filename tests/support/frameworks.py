"""The agents in examples/frameworks, and the hosts that they are recorded against. The benchmark uses this too."""

import contextlib
import runpy
import shutil
import socket
import subprocess
from typing import NamedTuple

from support.command import ROOT, wait_for
from support.origin import Origin, Reply

FOLDER = ROOT / "examples" / "frameworks"
PYTHON = str(FOLDER / ".venv" / "bin" / "python")
CHANGE = {"LISBON_UNITS": "imperial"}


class Example(NamedTuple):
    command: list
    variables: dict
    mcp_over_http: bool = False

    @property
    def is_installed(self):
        return shutil.which(self.command[0]) and (self.command[0] != "node" or (FOLDER / "node_modules").exists())


def _python(name, mcp_over_http=False, **variables):
    return Example([PYTHON, str(FOLDER / f"with_{name}.py")], variables, mcp_over_http)


EXAMPLES = {
    "openai-agents": _python("openai_agents"),
    "langgraph": _python("langgraph", LANGSMITH_TRACING="true"),
    "pydantic-ai": _python("pydantic_ai"),
    "litellm": _python("litellm"),
    "vercel-ai": Example(["node", str(FOLDER / "with_vercel_ai.mjs")], {}),
    "mcp-stdio-2026": _python("mcp"),
    "mcp-stdio-2025": _python("mcp", MCP_MODE="legacy"),
    "mcp-http-2026": _python("mcp", mcp_over_http=True),
    "mcp-http-2025": _python("mcp", mcp_over_http=True, MCP_MODE="legacy"),
}


@contextlib.contextmanager
def live_hosts(example, authority, environ):
    """Gives the variables for a recording and for a replay, and the origin.

    The SDKs are pointed at OpenAI's own name, since some act differently there. The origin stands in for it.
    """
    loopback = runpy.run_path(str(FOLDER / "loopback.py"))

    def handler(request):
        if request.path == "/weather":
            return loopback["weather"](request.target)
        if request.path in ("/v1/responses", "/v1/chat/completions"):
            return Reply(
                loopback["stream"](request.path, request.json), headers=[("content-type", "text/event-stream")]
            )
        return Reply(status=404)

    with contextlib.ExitStack() as stack:
        origin = Origin(authority, handler=handler)
        stack.callback(origin.stop)
        variables = {"WEATHER_URL": origin.url, "OPENAI_BASE_URL": "https://api.openai.com/v1", **example.variables}
        if example.mcp_over_http:
            with socket.create_server(("127.0.0.1", 0)) as spare:
                port = spare.getsockname()[1]
            server = subprocess.Popen([PYTHON, FOLDER / "mcp_server.py", str(port)], env=environ | variables)
            stack.callback(server.wait)
            stack.callback(server.kill)
            wait_for(lambda: _listens(port), 120)
            variables["MCP_URL"] = f"http://127.0.0.1:{port}/mcp"
        live = {"OPENAI_API_KEY": "sk-test-0123456789abcdefghij", "NO_PROXY": "127.0.0.1", **origin.as_proxy}
        yield variables | live, variables, origin


def diverged_at_the_change(report, events):
    """Whether the first divergence is the tool call that CHANGE changes, and names only that argument."""
    first = report["firstDivergence"]
    values = [(each["expected"], each["received"]) for each in first["differences"]]
    if (first["kind"], first["reason"], values) != ("tool", "changed", [("metric", "imperial")]):
        return False
    request = events[first["seq"] - 1].request
    return b"Lisbon" in request.target.encode() + request.body.read()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
