"""Stops chosen system calls of a process tree, and lets handlers answer them (seccomp user notification).

A process tree can have only one listener, so everything that needs one adds its `Trap`s to a single table:

    def refuse(call: SystemCall) -> None:
        if call.read(call.arguments[1], call.arguments[2]).startswith(UNIX):
            call.fail(errno.EACCES)

    traps = [Trap("connect", refuse)]
    CallListener(install(traps), traps)

A call that its handler leaves unanswered goes ahead. The thread that serves the listener must not be under the
filter itself, and needs the right to trace the caller: the supervisor has both. To filter a process that is already
running, `install` there and send the descriptor to another process. A thread of the same interpreter would deadlock
on a call that is made while the GIL is held.

The caller can change its memory after a handler has read it, so this guards against accidents only. 32-bit programs
and io_uring's operations are not stopped.
"""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import errno
import fcntl
import os
import queue
import select
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

# The numbers on x86-64 and on aarch64, which lacks the older calls.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "arch_prctl": (158, None),
    "bind": (49, 200),
    "chmod": (90, None),
    "clock_gettime": (228, 113),
    "clock_nanosleep": (230, 115),
    "connect": (42, 203),
    "creat": (85, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "futex": (202, 98),
    "io_uring_setup": (425, 425),
    "link": (86, None),
    "linkat": (265, 37),
    "listen": (50, 201),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mq_timedreceive": (243, 183),
    "mq_timedsend": (242, 182),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "pidfd_getfd": (438, 438),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "rmdir": (84, None),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "socket": (41, 198),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "timerfd_settime": (286, 86),
    "truncate": (76, 45),
    "unlink": (87, None),
    "unlinkat": (263, 35),
}
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
"""The column of `_NUMBERS`, and the kernel's AUDIT_ARCH value."""
MACHINE = os.uname().machine

_LOAD, _AND, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_SET_FILTER, _NO_NEW_PRIVILEGES = 1, 38
_ALL_THREADS, _KEEP_SPECULATION, _NEW_LISTENER, _WAIT_KILLABLE = 0x11, 0x4, 0x8, 0x20
_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_CONTINUE = _AT_NUMBER = _WAKE_ON_SAME_CORE = 1
_NOTIFICATION, _RESPONSE = struct.Struct("=QI4xi12x6Q"), struct.Struct("=QqiI")
_VECTOR, _ZERO, _ONE = struct.Struct("=QQ"), ctypes.c_ulong(0), ctypes.c_ulong(1)
_USUAL_PATH, _PATH_MAX = 256, 4096
_UsualPath = ctypes.c_char * _USUAL_PATH

_libc = ctypes.CDLL(None, use_errno=True)


class Argument(NamedTuple):
    """A condition that the kernel tests, so that other calls cost nothing. `Argument(4)` means "is not null"."""

    position: int
    mask: int = (1 << 64) - 1
    equals: int | None = None
    """What the low 32 bits must be under the mask. With None, any bit of the mask must be set."""


class Trap(NamedTuple):
    """One row of the table. A call that this machine lacks is left out. Rows for one call run until one answers."""

    name: str
    handler: Callable[[SystemCall], None]
    when: Sequence[Argument] = ()
    """All of these must hold. A handler that shares its call with another row must test them again."""


class SystemCall:
    """A call that is stopped. Reading raises OSError if the caller has gone or may not be traced."""

    __slots__ = ("_id", "_listener", "answered", "arguments", "name", "thread")

    def __init__(self, listener: int, identifier: int, thread: int, name: str, arguments: Sequence[int]) -> None:
        self._listener, self._id = listener, identifier
        self.thread, self.name, self.arguments = thread, name, arguments
        self.answered = False

    def integer(self, position: int) -> int:
        """An argument of C's type `int`, such as a descriptor."""
        return ((self.arguments[position] & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000

    def read(self, address: int, size: int) -> bytes:
        """Less than `size` if the caller's memory ends sooner."""
        buffer = ctypes.create_string_buffer(size)
        return ctypes.string_at(buffer, self._transfer(_libc.process_vm_readv, buffer, address))

    def read_string(self, address: int) -> bytes:
        """A C string no longer than a path."""
        buffer = _UsualPath()
        self._transfer(_libc.process_vm_readv, buffer, address)
        text = buffer.value
        return text if len(text) < _USUAL_PATH else self.read(address, _PATH_MAX).partition(b"\0")[0]

    def write(self, address: int, data: bytes) -> None:
        # Had the caller gone, its id might now be another process's.
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("=Q", self._id))
        self._transfer(_libc.process_vm_writev, ctypes.create_string_buffer(data, len(data)), address)

    def _transfer(self, function: Callable[..., int], buffer: ctypes.Array[ctypes.c_char], address: int) -> int:
        """Unlike /proc/PID/mem, this also reaches a process that has made itself undumpable."""
        here, there = _VECTOR.pack(ctypes.addressof(buffer), len(buffer)), _VECTOR.pack(address, len(buffer))
        if (count := function(self.thread, here, _ONE, there, _ONE, _ZERO)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return count

    def copy_descriptor(self, number: int) -> int:
        """A descriptor in this process for the file that the caller has open as `number`."""
        with open(f"/proc/{self.thread}/status", "rb") as status:
            process = os.pidfd_open(int(status.read().partition(b"\nTgid:")[2].split()[0]))
        try:
            return _call("pidfd_getfd", process, number, 0)
        finally:
            os.close(process)

    def add_descriptor(self, descriptor: int, *, at: int | None = None, close_on_exec: bool = True) -> int:
        """Give the caller a copy of `descriptor`, in place of its own number `at` if given. Returns the number."""
        flags = 0 if at is None else _AT_NUMBER, descriptor, at or 0, os.O_CLOEXEC * close_on_exec
        return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, bytearray(struct.pack("=QIIII", self._id, *flags))))

    def proceed(self) -> None:
        """Let the kernel carry the call out."""
        self._answer(0, 0, _CONTINUE)

    def succeed(self, result: int = 0) -> None:
        """Return `result` without carrying the call out."""
        self._answer(result, 0, 0)

    def fail(self, code: int) -> None:
        """Return this errno without carrying the call out."""
        self._answer(0, -code, 0)

    def _answer(self, result: int, error: int, flags: int) -> None:
        self.answered = True
        try:  # noqa: SIM105 (this runs for each file that a command writes)
            fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, result, error, flags))
        except FileNotFoundError:
            pass  # The caller was killed or interrupted.


class CallListener:
    """Hands each stopped call to its handlers. Once it is closed, the trapped calls fail with ENOSYS."""

    def __init__(self, descriptor: int, traps: Sequence[Trap]) -> None:
        self._descriptor = descriptor
        self._traps: dict[int | None, list[Trap]] = {}
        for trap in traps:
            self._traps.setdefault(_number(trap.name), []).append(trap)
        self._events = select.poll()
        self._events.register(descriptor, select.POLLIN)
        with contextlib.suppress(OSError):  # Since Linux 6.6.
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_SAME_CORE)

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        os.close(self._descriptor)

    def serve(self) -> None:
        """Answer calls until no process is left under the filter."""
        while self.answer_next():
            pass

    def answer_next(self, timeout: float | None = None) -> bool:
        """Answer one call, if one comes in time. False once no process is left. An event loop passes 0."""
        ready = self._events.poll(None if timeout is None else timeout * 1000)
        if not ready or not ready[0][1] & select.POLLIN:
            return not ready
        notification = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self._descriptor, _RECEIVE, notification)
        except (FileNotFoundError, InterruptedError):
            return True
        identifier, thread, number, *arguments = _NOTIFICATION.unpack(notification)
        traps = self._traps[number]
        call = SystemCall(self._descriptor, identifier, thread, traps[0].name, arguments)
        try:
            for trap in traps:
                if not call.answered:
                    trap.handler(call)
        except OSError:
            pass  # A bad pointer is the kernel's to report. A handler that must refuse such a call catches this itself.
        except BaseException:
            call.fail(errno.ENOSYS)
            raise
        if not call.answered:
            call.proceed()
        return True


def install(traps: Sequence[Trap], *, all_threads: bool = False, drop_setuid: bool = False) -> int:
    """Put this thread, and all that it starts, under the filter for good. Returns the listener's descriptor.

    It takes CAP_SYS_ADMIN, as the owner of a user namespace has, or else `drop_setuid`, after which `sudo` no longer
    works. Raises OSError: EACCES without either, EBUSY if there is a listener already.
    """
    if MACHINE not in _MACHINES or struct.calcsize("P") != 8:
        raise OSError(errno.ENOSYS, f"Retape has no table of system calls for {MACHINE}")
    code = _compile(traps)
    instructions = ctypes.create_string_buffer(code)
    program = ctypes.create_string_buffer(struct.pack("HP", len(code) // 8, ctypes.addressof(instructions)))
    flags = _NEW_LISTENER | _KEEP_SPECULATION | _ALL_THREADS * all_threads

    def load() -> int:
        try:
            # Without this flag, which came in Linux 5.19, any signal interrupts a call that a handler is busy with.
            return _call("seccomp", _SET_FILTER, flags | _WAIT_KILLABLE, ctypes.addressof(program))
        except OSError as error:
            # Before 5.5 a stopped call cannot be continued.
            if error.errno != errno.EINVAL or [int(part) for part in os.uname().release.split(".")[:2]] < [5, 5]:
                raise
        return _call("seccomp", _SET_FILTER, flags, ctypes.addressof(program))

    try:
        return load()
    except PermissionError:
        if not drop_setuid:
            raise
    _libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    return load()


def installation(traps: Sequence[Trap]) -> dict[str, int | str] | None:
    """What a process that cannot import this module needs to install the filter. None if this machine has none."""
    if MACHINE not in _MACHINES or [int(part) for part in os.uname().release.split(".")[:2]] < [5, 9]:
        return None
    flags = {"flags": _NEW_LISTENER | _KEEP_SPECULATION, "all_threads": _ALL_THREADS, "killable": _WAIT_KILLABLE}
    return {"machine": MACHINE, "call": _number("seccomp") or -1, "program": _compile(traps).hex(), **flags}


class FilteredThread:
    """A thread under the filter, from which to start a command, while another thread serves the listener.

    The rest of the process stays unfiltered. Raises OSError as `install` does. If a handler raises, the listener
    is closed, so that its callers fail and do not hang.
    """

    def __init__(self, traps: Sequence[Trap], *, drop_setuid: bool = False) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[tuple[object, Exception | None]] = queue.SimpleQueue()
        _thread.start_new_thread(self._work, ())
        try:
            self.listener = CallListener(self.run(lambda: install(traps, drop_setuid=drop_setuid)), traps)
        except OSError:
            self._tasks.put(None)
            raise
        _thread.start_new_thread(self._serve, ())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._tasks.put(None)

    def run[T](self, task: Callable[[], T]) -> T:
        self._tasks.put(task)
        result, error = self._results.get()
        if error is not None:
            raise error
        return result  # type: ignore[return-value]

    def _work(self) -> None:
        while task := self._tasks.get():
            try:
                self._results.put((task(), None))
            except Exception as error:
                self._results.put((None, error))

    def _serve(self) -> None:
        with contextlib.closing(self.listener):
            self.listener.serve()


def _number(name: str) -> int | None:
    return _NUMBERS[name][_MACHINES[MACHINE][0]]


def _call(name: str, *arguments: int) -> int:
    result: int = _libc.syscall(*map(ctypes.c_long, (_number(name) or -1, *arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _compile(traps: Sequence[Trap]) -> bytes:
    """The classic BPF program. An instruction is its code, how many to skip if true and if false, and an operand."""
    program = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, _MACHINES[MACHINE][1]), (_RETURN, 0, 0, _ALLOW)]
    for trap in traps:
        if (number := _number(trap.name)) is None:
            continue
        # Built from the end, so that a failed test knows how far it is to the next row.
        row = [(_RETURN, 0, 0, _NOTIFY)]
        for position, mask, equals in reversed(trap.when):
            low, rest = _ARGUMENTS_AT + 8 * position, len(row)
            if equals is None:
                row[:0] = [(_LOAD, 0, 0, low + 4), (_IF_ANY_BIT, 0, rest, mask >> 32)]
                row[:0] = [(_LOAD, 0, 0, low), (_IF_ANY_BIT, 2, 0, mask & 0xFFFFFFFF)]
            else:
                row[:0] = [(_LOAD, 0, 0, low), (_AND, 0, 0, mask & 0xFFFFFFFF), (_IF_EQUAL, 0, rest, equals)]
        program += [(_LOAD, 0, 0, _NUMBER_AT), (_IF_EQUAL, 0, len(row), number), *row]
    return b"".join(struct.pack("=HBBI", *each) for each in (*program, (_RETURN, 0, 0, _ALLOW)))
