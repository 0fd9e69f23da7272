"""Starts the wrapped command with its traffic routed to Retape, and ends it with the run.

Importing this module loads neither asyncio nor ssl, so that the command starts while they load.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from retape.errors import CommandError, RetapeError
from retape.sandbox.addresses import PROXY_PORT
from retape.sandbox.environment import client_variables
from retape.sandbox.local_services import LocalServices
from retape.sandbox.loopback import Loopback
from retape.sandbox.outside import Outside
from retape.sandbox.portable import PortableProcess
from retape.sandbox.process import Command, NoIsolation, Process, Settled, Sockets, SocketWatch
from retape.sandbox.signals import Forwarding
from retape.sandbox.spec import SandboxSpec
from retape.settings.schema import Isolate

if TYPE_CHECKING:
    from retape.proxy.authority import Authority
    from retape.proxy.session import ProxySession

if sys.platform == "linux":
    from retape.sandbox.linux import namespace, supervised_process

    Spare = supervised_process.Spare
else:
    Spare = object  # Only Linux has a supervisor to prepare.


_BACKLOG = 4096


class IsolationError(RetapeError):
    def __init__(self, reason: str, isolate: Isolate) -> None:
        needs = "a network namespace and a seccomp listener" if isolate == Isolate.STRICT else "a network namespace"
        super().__init__(
            f"--isolate {isolate} needs {needs}, but {reason}. "
            "Run `retape doctor` for the fix, or accept a weaker guarantee with --isolate auto."
        )
        self.reason = reason


class Child:
    def __init__(
        self,
        spec: SandboxSpec,
        process: Process,
        sockets: Sockets,
        loopback: Loopback,
        authority: Authority,
        signals: Forwarding,
        held: contextlib.ExitStack,
        weaker: str | None,
    ) -> None:
        self.spec = spec
        self.isolation = "namespace" if process.network else "variables"
        self.weaker = weaker
        """Why `auto` fell back to the variables, as one line for the user."""
        self.surroundings = process.surroundings
        self.settled = Settled([], [])
        """What became of the command's files. `run` sets it."""
        self._process = process
        self._sockets = sockets
        self._loopback = loopback
        self._authority = authority
        self._signals = signals
        self._held = held
        self._services = LocalServices(_local_ports(spec))
        self._outside: Outside | None = None
        held.callback(self._services.close)

    @property
    def refused(self) -> frozenset[int]:
        """The localhost ports that the command found closed."""
        return self._loopback.refused

    @property
    def interrupted(self) -> bool:
        """Whether Retape was told to stop while the command ran."""
        return self._signals.interrupted

    def confine(self) -> None:
        """Take the network from Retape's own process, unless the command shares it."""
        if self._process.network:
            self._services.keep_reachable()
            confine()

    async def run(self, session: ProxySession) -> int:
        """Serve the command until it and its descendants have ended. Gives the exit code as a shell does."""
        from retape.sandbox.serving import serving

        network, process = self.spec.network, self._process
        self._outside = outside = Outside(
            session, network.replaying, network.local, strict=network.isolate == Isolate.STRICT
        )
        with self._held:
            async with serving(
                process, self._sockets, self._loopback, self._authority, session, outside, self._services
            ):
                status = await self._process.wait()
            self.settled = self.surroundings.finish()
        return 128 - status if status < 0 else status

    def connect(self, port: int) -> socket.socket | None:
        """A connection to the command's own server. None if the command does not listen on `port`."""
        from retape.sandbox.serving import connect_to_own

        return connect_to_own(self._process, self._loopback, port)

    def signal(self, number: int) -> None:
        self._process.signal(number)

    def intercept_signals(self, hear: Callable[[int], None]) -> None:
        """Give `hear` the signals that Retape gets. The command gets those that it passes to `signal`."""
        self._signals.deliver_to(hear)

    def kill(self) -> None:
        """End the command and its descendants at once. `run` then returns."""
        self._process.kill()

    def close(self) -> None:
        """In place of `run`: kill the command, and give back its sockets and this process's signals."""
        self._held.close()

    def idle(self, timers: float = 0.0) -> bool | None:
        """Whether every thread of every process of the command is waiting. None if the system cannot tell.

        A thread that sleeps on a timer of at most `timers` seconds is not waiting.
        """
        return self._process.idle(timers)


def launch(spec: SandboxSpec, authority: Authority, spare: Spare | None = None) -> Child:
    """Start the command, with the variables that lead it to the proxy added to its environment."""
    network = spec.network

    def start(isolated: bool, weaker: str | None = None) -> Child:
        with contextlib.ExitStack() as held:
            signals = Forwarding()
            held.callback(signals.stop)
            published = [
                held.enter_context(each) for port in set(network.publish) if isolated for each in _publish(port)
            ]
            proxy = None if isolated else held.enter_context(socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG))
            proxy_port = proxy.getsockname()[1] if proxy else PROXY_PORT
            url = f"http://127.0.0.1:{proxy_port}"
            replays, strict = network.replaying is not None, network.isolate == Isolate.STRICT
            watch = SocketWatch(replays, strict and replays, proxy_port, _may_drop_setuid(network.isolate))
            clients = client_variables(url, authority, spec.environ, isolated=isolated)
            environment = {**spec.environ, **clients, "RETAPE_URL": url}
            own_group = spec.timeout is not None or not _has_terminal()
            described = Command(spec.argv, environment, spec.cwd, *spec.stdio, own_group, spec.files, spec.clock)
            try:
                process = _start(described, authority.certificate, watch, isolated=isolated, spare=spare)
            except OSError as error:
                raise _cannot_start(described, error) from None
            held.callback(process.close)
            signals.deliver_to(process.signal)
            proxy = process.network.proxy if process.network else proxy
            assert proxy is not None
            reserved = network.publish if isolated else ()
            loopback = Loopback(network.replaying, network.refused, reserved, _local_ports(spec))
            return Child(spec, process, Sockets(proxy, published), loopback, authority, signals, held.pop_all(), weaker)

    try:
        return start(isolated=network.isolate != Isolate.OFF)
    except NoIsolation as reason:
        if network.isolate != Isolate.AUTO:
            raise IsolationError(str(reason), network.isolate) from None
        weaker = (
            f"no network namespace ({reason}), so the guarantee is weaker: "
            "a client that ignores the proxy variables can reach live hosts"
        )
    return start(isolated=False, weaker=weaker)


def confine() -> None:
    """Put this process in an empty network namespace, where allowed. Call it before any thread starts.

    Sockets that are already bound keep working.
    """
    if sys.platform == "linux":
        namespace.confine()


def _start(command: Command, certificate: Path, watch: SocketWatch, *, isolated: bool, spare: Spare | None) -> Process:
    """Raises NoIsolation, before the command has run, or the OSError that kept it from starting."""
    if sys.platform == "linux":
        return supervised_process.SupervisedProcess(command, certificate, watch, isolated=isolated, spare=spare)
    if isolated:
        raise NoIsolation("only Linux has them")
    return PortableProcess(command)


def _may_drop_setuid(isolate: Isolate) -> bool:
    """`--isolate off` is the way to keep `sudo` working."""
    return isolate != Isolate.OFF or (sys.platform == "linux" and (os.geteuid() == 0 or not shutil.which("sudo")))


def _local_ports(spec: SandboxSpec) -> list[int]:
    return [target for target in spec.network.local if isinstance(target, int)]


def _publish(port: int) -> list[socket.socket]:
    try:
        sockets = [socket.create_server(("127.0.0.1", port), backlog=_BACKLOG)]
    except OSError as error:
        advice = "Publish one above 1023" if error.errno == errno.EACCES else "Free the port, or publish another"
        raise RetapeError(f"cannot publish port {port}: {os.strerror(error.errno or 0)}. {advice}.") from None
    with contextlib.suppress(OSError):  # The host may have no IPv6.
        sockets.append(socket.create_server(("::1", port), family=socket.AF_INET6, backlog=_BACKLOG))
    return sockets


def _has_terminal() -> bool:
    if sys.platform == "win32":
        return True
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _cannot_start(command: Command, error: OSError) -> RetapeError:
    program, cwd = command.argv[0], command.cwd
    if cwd is not None and not os.path.isdir(cwd):
        return RetapeError(f"cannot run {program} in {cwd}: no such folder. Create it, or correct the path.")
    # The error alone does not tell: a folder on PATH that may not be searched gives EACCES too.
    folders = [""] if os.sep in program else os.get_exec_path(command.environment)
    places = [os.path.join(cwd or "", folder, program) for folder in folders]
    if os.sep in program and os.path.isdir(places[0]):
        return CommandError(f"cannot run {program}: it is a folder. Name the program in it.", 126)
    unseen = (errno.ENOENT, errno.ENOTDIR) if os.sep in program else (errno.ENOENT, errno.ENOTDIR, errno.EACCES)
    if error.errno in unseen and not any(map(os.path.isfile, places)):
        advice = "Give each word as an argument of its own" if " " in program else "Check its spelling and your PATH"
        return CommandError(f"{program}: command not found. {advice}.", 127)
    advice = {
        errno.ENOENT: "the interpreter on its #! line is missing. Correct that line",
        errno.EACCES: "permission denied. Make it executable, or put its interpreter before it",
        errno.ENOEXEC: "not a program. Give it a #! line, or put its interpreter before it",
    }.get(error.errno or 0, f"{error.strerror}. Correct that and try again")
    return CommandError(f"cannot run {program}: {advice}.", 126)
