"""The supervisor: a fork of Retape that builds the namespace, starts the command and outlasts its descendants.

Every orphan of the command becomes the supervisor's child, so none can slip away, and the supervisor notices when
Retape is gone, even by SIGKILL. A PID namespace would do the same, but would give the agent process ids that
mean nothing outside it.

Its messages to Retape are `map`, `refused REASON`, `error MESSAGE`, `failed ERRNO`, `started PID ROLE...` (with
its sockets) and `exited STATUS`. Retape sends the number of a signal, or of an address family on `supply`.
"""

import contextlib
import errno
import gc
import os
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

from retape.errors import RetapeError
from retape.sandbox.channel import Channel
from retape.sandbox.linux import libc, namespace, rules, seccomp, tree
from retape.sandbox.linux.socket_calls import SocketCalls
from retape.sandbox.linux.surroundings import KernelSurroundings, receive, send
from retape.sandbox.process import GRACE, Command, NoIsolation, SocketWatch
from retape.sandbox.signals import FORWARDED, KEYBOARD

_ECHO = 1.0
"""For this many seconds after the whole group got a signal, Retape's word of it is taken to be that same signal."""


class Launch(NamedTuple):
    """What the supervisor is to start, and in what surroundings. It may be pickled."""

    command: Command
    certificate: Path | None
    """The CA certificate to trust in the namespace. None asks for no namespace."""
    watch: SocketWatch


def main(task: Callable[[], Launch], control: socket.socket, supply: socket.socket) -> NoReturn:
    """Run the forked process to its end."""
    try:
        # Retape's objects live on in this copy, and none of them may close or flush anything from here.
        gc.disable()
        signal.set_wakeup_fd(-1)
        launch = task()
        with contextlib.closing(KernelSurroundings(launch.command, launch.certificate)) as surroundings:
            _Supervisor(launch, surroundings, control, supply).run()
    except RetapeError as error:
        control.send(f"error {error}".encode(errors="replace"))
    except NoIsolation as reason:
        control.send(f"refused {reason}".encode())
    finally:
        os._exit(0)


class _Supervisor:
    def __init__(
        self, launch: Launch, surroundings: KernelSurroundings, control: socket.socket, supply: socket.socket
    ) -> None:
        self._surroundings = surroundings
        self._link, self._far_link = socket.socketpair()
        self._launch, self._command = launch, launch.command
        self._traps: list[seccomp.Trap] = []
        """The command's system calls that a thread of this process answers."""
        self._kept = {control.fileno(), supply.fileno(), self._link.fileno()}
        """The descriptors that stay open here once the command has started."""
        self._announced = threading.Event()
        """Set once Retape has been told of the start, and so can answer for the socket calls."""
        self._control = control
        self._supply = supply
        self._pid = 0
        self._held: list[object] = []
        """Never dropped: a Popen would reap its process, and a socket would warn or close a reused number."""
        self._status: int | None = None
        self._heard: dict[int, float] = {}
        self._unclaimed: set[int] = set()

    def run(self) -> None:
        certificate = self._launch.certificate
        # A handler, unlike SIG_IGN, does not pass to the command.
        for number in {signal.SIGCHLD, *FORWARDED}:
            if number == signal.SIGCHLD or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._hear)
        sockets = namespace.enter(certificate, self._have_ids_mapped) if certificate else {}
        self._held.append(sockets)
        if "rules" in sockets:
            self._kept.add(sockets["rules"].fileno())
        with contextlib.suppress(OSError):  # Some emulators lack it.
            libc.adopt_orphans()
        sockets["calls"] = self._watch_sockets()
        sockets["surroundings"] = self._far_link
        # Listed now, since what is opened from here on is in use. The list's own descriptor is closed by then.
        inherited = {int(name) for name in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{name}")}
        self._command = self._surroundings.cover(self._command)
        self._traps += self._surroundings.traps()
        try:
            child = self._spawn(sockets)
        except (OSError, ValueError) as error:
            self._control.send(b"failed %d" % (getattr(error, "errno", None) or errno.EINVAL))
            return
        self._held.append(child)
        self._pid = child.pid
        self._heard.clear()  # The command was not there to hear these.
        try:
            if self._command.own_group:
                os.setpgid(0, 0)  # Out of reach of a SIGKILL to Retape's group.
            shared = {role: each.fileno() for role, each in sockets.items() if role != "rules"}
            started = " ".join(["started", str(child.pid), *shared])
            socket.send_fds(self._control, [started.encode()], list(shared.values()))
            send(self._link, self._surroundings.arranged)
            # A pipe or a lock that stayed open here would keep its other users waiting.
            for descriptor in inherited - self._kept:
                os.close(descriptor)
            self._announced.set()
            self._watch()
        finally:
            self._kill_all()
        with contextlib.suppress(OSError):  # Even if Retape has gone, the writes that go through must be made.
            self._control.send(b"exited %d" % (-signal.SIGKILL if self._status is None else self._status))
        send(self._link, self._surroundings.finish())

    def _watch_sockets(self) -> socket.socket:
        """Add the rows for socket calls. Returns the end of the channel on which Retape answers them."""
        watch, (ours, theirs) = self._launch.watch, Channel.pair()
        self._held += [ours, theirs]
        self._kept.add(ours.end.fileno())
        internet = watch.replays and self._launch.certificate is None
        calls = SocketCalls(
            ours,
            os.getpid(),
            self._announced.wait,
            internet=internet,
            own_ports=[watch.proxy_port],
            strict=watch.strict,
        )
        self._traps += calls.traps(datagrams=watch.replays)
        return theirs.end

    def _spawn(self, sockets: dict[str, socket.socket]) -> subprocess.Popen[bytes]:
        """Where the kernel refuses a filter, the command runs without, and `sockets` loses the channel for it."""
        try:
            filtered = seccomp.FilteredThread(self._traps, drop_setuid=self._launch.watch.drop_setuid)
        except OSError as error:
            if self._launch.watch.strict:
                raise NoIsolation(f"the kernel will not let Retape stop system calls: {error.strerror}") from None
            del sockets["calls"]
            self._surroundings.do_without_traps(error)
            return self._command.spawn()
        with filtered:
            return filtered.run(self._command.spawn)

    def _hear(self, number: int, _frame: object) -> None:
        self._heard[number] = time.monotonic()
        self._unclaimed.add(number)

    def _group_got(self, number: int) -> bool:
        """Two quick signals may reach the supervisor as one and Retape as two, so counting alone will not do."""
        unclaimed = number in self._unclaimed
        self._unclaimed.discard(number)
        return number in self._heard and (unclaimed or time.monotonic() - self._heard[number] < _ECHO)

    def _have_ids_mapped(self) -> None:
        self._control.send(b"map")
        if code := int(self._control.recv(16)):
            raise OSError(code, os.strerror(code))

    def _watch(self) -> None:
        """Returns when no descendant is left, or when those that are left must be killed."""
        woken, waker = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        events = select.poll()
        for source in (woken, self._control, self._supply, self._link):
            events.register(source, select.POLLIN)
        deadline = None
        while self._reap():
            if self._status is not None and deadline is None:
                deadline = time.monotonic() + GRACE
                self._signal_all(signal.SIGTERM)
            ready = dict(events.poll(None if deadline is None else max(0, deadline - time.monotonic()) * 1000))
            if not ready:
                return
            if woken in ready:
                os.read(woken, 4096)
            if self._control.fileno() in ready:
                number = int(self._control.recv(16) or signal.SIGKILL)
                if number == signal.SIGKILL:
                    return
                self._forward(number)
            elif self._supply.fileno() in ready:
                self._supply_socket()
            elif self._link.fileno() in ready:
                self._surroundings.move_clock(receive(self._link))
                send(self._link, None)

    def _forward(self, number: int) -> None:
        if self._status is not None:
            return
        with contextlib.suppress(OSError):
            if number in KEYBOARD and self._command.own_group:
                os.killpg(self._pid, number)
            # A second Ctrl-C would cut the command's clean-up short.
            elif number not in KEYBOARD or not self._group_got(number):
                os.kill(self._pid, number)

    def _supply_socket(self) -> None:
        with socket.socket(int(self._supply.recv(16))) as made:
            made.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, rules.DIRECT)
            socket.send_fds(self._supply, [b"socket"], [made.fileno()])

    def _reap(self) -> bool:
        """Whether any child is still alive."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _signal_all(self, number: int) -> None:
        for pid in tree.descendants(os.getpid()):
            with contextlib.suppress(OSError):
                os.kill(pid, number)

    def _kill_all(self) -> None:
        # In rounds, since one may fork as it is killed; and bounded, since one that sudo started cannot be.
        deadline = time.monotonic() + GRACE
        while self._reap() and time.monotonic() < deadline:
            self._signal_all(signal.SIGKILL)
            time.sleep(0.002)
