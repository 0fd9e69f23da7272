"""pytest's end of its connections to the worker."""

from __future__ import annotations

import _socket
import contextlib
import json
import os
import socket
import subprocess
import sys
from typing import Any

from retape.errors import RetapeError
from retape.pytest_plugin.command import INSTALL, command_environment, plugin_command

_LAST_WORDS = 10
_PATIENCE = 30
_NO_SUCH_COMMAND = 2


class WorkerClient:
    def __init__(self, mode: str) -> None:
        program = "worker" if mode in ("replay", "accept") else "live_worker"
        command = plugin_command(program)
        self.handover: socket.socket | None = None
        """On Linux, the way to the process that serves the seccomp listener."""
        with contextlib.ExitStack() as stack:
            shared: list[int] = []
            if sys.platform == "linux":
                self.handover, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                self.handover.setblocking(True)
                theirs.setblocking(True)
                shared = [stack.enter_context(theirs).fileno()]
            # In a session or group of its own, it outlives a Ctrl-C for long enough to seal the recording.
            self._process = subprocess.Popen(
                [*command, mode, str(os.getpid()), str(shared[0] if shared else -1)],
                env=command_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                pass_fds=shared,
            )
        self._number = 0

    def connect(self) -> None:
        """Wait until the worker has started."""
        try:
            self.greeting = self._answer()
        except RetapeError:
            self.close()
            if self._process.returncode == _NO_SUCH_COMMAND:
                raise RetapeError(f"the `retape` command on PATH is older than this plugin. {INSTALL}") from None
            raise
        self.port: int = self.greeting["port"]
        self.control_port: int = self.greeting["control"]

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def is_open(self) -> bool:
        return self._process.poll() is None

    def ask(self, verb: str, **details: object) -> dict[str, Any]:
        """Give an order. Only the thread that runs the tests may."""
        assert self._process.stdin is not None
        self._number += 1
        with contextlib.suppress(OSError):
            self._process.stdin.write(json.dumps({"verb": verb, "number": self._number, **details}).encode() + b"\n")
            self._process.stdin.flush()
        return self._answer()

    def query(self, *question: object, on: _socket.socket | None = None) -> Any:
        """Ask on the control port, from any thread or fork. With `on`, that socket is connected there and stays so.

        Only `_socket`'s own methods are used, which no library can patch. Even a non-blocking socket waits here.
        """
        plain, host = _socket.socket, "127.0.0.1"
        sock = plain() if on is None else on
        timeout = plain.gettimeout(sock)
        try:
            if sock.family == socket.AF_INET6:
                sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
                host = f"::ffff:{host}"
            plain.settimeout(sock, _PATIENCE)
            plain.connect(sock, (host, self.control_port))
            plain.sendall(sock, json.dumps(question).encode() + b"\n")
            line = b""
            # On a socket that stays, no more than the line is read: a server's greeting may follow.
            while not line.endswith(b"\n"):
                if not (more := plain.recv(sock, 1 << 16 if on is None else 1)):
                    raise ConnectionResetError("Retape's worker has ended")
                line += more
            return json.loads(line)
        finally:
            if on is None:
                sock.close()
            else:
                plain.settimeout(sock, timeout)

    def close(self) -> None:
        if self.handover is not None:
            self.handover.close()
        if self._process.stdin is None or self._process.stdin.closed:
            return
        try:
            self._process.communicate(timeout=_LAST_WORDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()

    def _answer(self) -> dict[str, Any]:
        """A test's time-out may have broken off the wait for an earlier answer."""
        assert self._process.stdout is not None
        for line in self._process.stdout:
            with contextlib.suppress(ValueError):
                answer: dict[str, Any] = json.loads(line)
                if answer["number"] == self._number:
                    if "error" in answer:
                        raise RetapeError(answer["error"])
                    return answer
        raise RetapeError(f"the proxy's process ended with code {self._process.wait()}. Its reason is on stderr.")
