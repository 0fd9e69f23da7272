"""The wrapped command: started at once, with its traffic led to Retape, and gone when the run ends.

Importing this module loads neither asyncio nor ssl, so that the command starts while they load.
"""

from __future__ import annotations

import contextlib
import errno
import os
import socket
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from retape.errors import CommandError, RetapeError
from retape.runner.environment import client_variables
from retape.runner.isolation import system
from retape.runner.isolation.addresses import PROXY_PORT
from retape.runner.isolation.loopback import Loopback
from retape.runner.isolation.process import Command, NoIsolation, Process, Stream
from retape.runner.isolation.signals import Forwarding
from retape.settings.schema import Isolate

if TYPE_CHECKING:
    from retape.proxy.addon import Addon
    from retape.proxy.authority import Authority

_BACKLOG = 4096


class IsolationError(RetapeError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"--isolate on needs a network namespace, but {reason}. "
            "Run `retape doctor` for the fix, or accept a weaker guarantee with --isolate auto."
        )
        self.reason = reason


class Child:
    def __init__(
        self,
        process: Process,
        proxy: socket.socket,
        published: Sequence[socket.socket],
        loopback: Loopback,
        authority: Authority,
        weaker: str | None,
    ) -> None:
        self.isolation = "namespace" if process.network else "variables"
        self.weaker = weaker
        """Why `auto` fell back to the variables, as one line for the user."""
        self._process = process
        self._proxy = proxy
        self._published = published
        self._loopback = loopback
        self._authority = authority
        self._signals = Forwarding(process.signal)

    @property
    def refused(self) -> frozenset[int]:
        """The localhost ports that the command found closed. `launch` takes them back for the replay."""
        return self._loopback.refused

    @property
    def interrupted(self) -> bool:
        """Whether Retape was told to stop while the command ran."""
        return self._signals.interrupted

    def confine(self) -> None:
        """Take the network from Retape's own process, unless the command shares it."""
        if self._process.network:
            confine()

    async def run(self, addon: Addon) -> int:
        """Serve the command until it and its descendants have ended. Gives the exit code as a shell does."""
        from retape.runner.isolation.serving import serving

        with contextlib.ExitStack() as stack:
            stack.callback(self._signals.stop)
            stack.callback(self._process.close)
            for listening in (self._proxy, *self._published):
                stack.enter_context(listening)
            async with serving(
                self._process, self._proxy, self._published, self._loopback, self._authority, addon
            ):
                status = await self._process.wait()
        return 128 - status if status < 0 else status

    def kill(self) -> None:
        self._process.kill()

    def idle(self) -> bool | None:
        """Whether every thread of every process of the command is waiting. None if the system cannot tell."""
        return self._process.idle()


def launch(
    command: Sequence[str],
    variables: Mapping[str, str],
    authority: Authority,
    *,
    isolate: Isolate,
    publish: Sequence[int] = (),
    replaying: frozenset[tuple[str, int]] | None,
    refused: Collection[int] = (),
    cwd: str | Path | None = None,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
    own_group: bool = False,
) -> Child:
    """Start `command` with `variables` as its environment, plus those that lead it to the proxy.

    `replaying` is None when recording, else the hosts and ports that the cassette knows; `refused` is then
    the recording's `Child.refused`.
    """

    def start(port: int, isolated: bool) -> Process:
        url = f"http://127.0.0.1:{port}"
        clients = client_variables(url, authority, variables, isolated=isolated)
        environment = {**variables, **clients, "RETAPE_URL": url}
        grouped = own_group or not _has_terminal()
        described = Command(command, environment, cwd, stdin, stdout, stderr, grouped)
        try:
            return system.start(described, authority.folder, isolated=isolated)
        except OSError as error:
            raise _cannot_start(command[0], cwd, error) from None

    weaker = None
    if isolate != Isolate.OFF:
        try:
            with contextlib.ExitStack() as stack:
                published = [stack.enter_context(each) for port in set(publish) for each in _publish(port)]
                process = start(PROXY_PORT, isolated=True)
                stack.pop_all()
        except NoIsolation as reason:
            if isolate == Isolate.ON:
                raise IsolationError(str(reason)) from None
            weaker = (
                f"no network namespace ({reason}), so the guarantee is weaker: "
                "a client that ignores the proxy variables can reach live hosts"
            )
        else:
            assert process.network
            loopback = Loopback(replaying, refused, reserved=publish)
            return Child(process, process.network.proxy, published, loopback, authority, None)

    with contextlib.ExitStack() as stack:
        proxy = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG))
        process = start(proxy.getsockname()[1], isolated=False)
        stack.pop_all()
    return Child(process, proxy, (), Loopback(replaying, refused), authority, weaker)


def confine() -> None:
    """Put this process in an empty network namespace, where allowed. Call it before any thread starts.

    Sockets that are already bound keep working.
    """
    system.confine()


def _publish(port: int) -> list[socket.socket]:
    try:
        sockets = [socket.create_server(("127.0.0.1", port), backlog=_BACKLOG)]
    except OSError as error:
        raise RetapeError(
            f"cannot publish port {port}: {os.strerror(error.errno or 0)}. Free the port, or publish another."
        ) from None
    with contextlib.suppress(OSError):  # The host may have no IPv6.
        sockets.append(socket.create_server(("::1", port), family=socket.AF_INET6, backlog=_BACKLOG))
    return sockets


def _has_terminal() -> bool:
    if os.name == "nt":
        return True
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _cannot_start(program: str, cwd: str | Path | None, error: OSError) -> RetapeError:
    if cwd is not None and not os.path.isdir(cwd):
        return RetapeError(f"cannot run {program} in {cwd}: no such folder. Create it, or correct the path.")
    if error.errno == errno.ENOENT and not (os.sep in program and Path(cwd or "", program).is_file()):
        return CommandError(f"{program}: command not found. Check its spelling and your PATH.", 127)
    advice = {
        errno.ENOENT: "the interpreter on its #! line is missing. Correct that line",
        errno.EACCES: "permission denied. Make it executable, or put its interpreter before it",
        errno.ENOEXEC: "not a program. Give it a #! line, or put its interpreter before it",
    }.get(error.errno or 0, f"{error.strerror}. Correct that and try again")
    return CommandError(f"cannot run {program}: {advice}.", 126)
