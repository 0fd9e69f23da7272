"""Standing in for an MCP server. Retape's answer to the client's first message says whether to start it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence

from retape.boundaries import exchange
from retape.boundaries.address import VARIABLE, ancestral_variables, run_url
from retape.boundaries.exchange import BoundaryError, Document
from retape.errors import CommandError
from retape.mcp.messages import McpConnection, read_messages, server_name
from retape.mcp.recording import McpRecorder
from retape.mcp.replaying import McpReplayer
from retape.paths import as_a_shell_finds

type _Messages = Iterator[tuple[Document | None, bytes]]

_RUNTIME_OPTIONS = ("NODE_OPTIONS", "NODE_USE_ENV_PROXY", "JAVA_TOOL_OPTIONS")


def stand_in(command: Sequence[str], name: str | None = None) -> int:
    url, name, command = run_url(), name or server_name(command), as_a_shell_finds(command)
    if url is None:
        return _exec_server(command)
    connection = McpConnection(url, name)
    # Not sys.stdin, whose lock a blocked thread would still hold when Python shuts down.
    messages = read_messages(open(sys.stdin.fileno(), "rb", closefd=False))  # noqa: SIM115
    first, line = next(((message, line) for message, line in messages if message), (None, b""))
    if first is None:
        return 0
    asked = connection.ask(first)
    with contextlib.suppress(BoundaryError):
        if (answer := asked.answer()).keys() == {"call"}:
            return _record(connection, command, first, line, answer["call"], messages)
    replaying = McpReplayer(connection)
    replaying.from_client(first, asked)
    for message, _ in messages:
        if message is not None:
            replaying.from_client(message)
    replaying.finish()
    return 0


def _record(
    connection: McpConnection, command: Sequence[str], first: Document, line: bytes, number: int, rest: _Messages
) -> int:
    # It starts while the first call is open, so what it downloads on the way up belongs to that call.
    try:
        server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=_server_variables())
    except OSError as error:
        failed = _cannot_start(command, error)
        exchange.report(connection.url, number, {"result": None, "unanswered": True, "exit": failed.exit_code}).answer()
        raise failed from None
    recording = McpRecorder(connection, server)

    def stop(received: int, _: object) -> None:
        recording.client_left()
        if sys.platform != "win32":  # There the console has sent Ctrl-C to the server too.
            server.send_signal(received)

    def pass_on() -> None:
        for message, text in rest:
            recording.from_client(message, text)
        recording.client_left()

    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, stop)
    recording.from_client(first, line, number)
    threading.Thread(target=pass_on, daemon=True).start()
    return recording.from_server()


def _server_variables() -> Mapping[str, str]:
    """The server's environment, with the proxy and CA variables put back if the client dropped them."""
    run = {} if VARIABLE in os.environ else ancestral_variables()
    bundles = {run.get("SSL_CERT_FILE"), run.get("NODE_EXTRA_CA_CERTS")}
    return os.environ | {
        name: value
        for name, value in run.items()
        if name.lower().endswith("_proxy") or value in bundles or name in _RUNTIME_OPTIONS
    }


def _exec_server(command: Sequence[str]) -> int:
    try:
        if os.name == "posix":
            os.execvp(command[0], list(command))
        return subprocess.call(command)
    except OSError as error:
        raise _cannot_start(command, error) from None


def _cannot_start(command: Sequence[str], error: OSError) -> CommandError:
    message = f"cannot start the MCP server {command[0]}: {error.strerror}. Check its spelling and your PATH."
    return CommandError(message, 127 if isinstance(error, FileNotFoundError) else 126)
