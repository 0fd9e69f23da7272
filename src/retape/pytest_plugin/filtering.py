"""Puts pytest's process under a seccomp filter on Linux, so that the worker hears of every `connect` and `sendto`.

A filter cannot be taken off, and it costs an ordinary user `sudo`. But it belongs to threads. So where other tests
share the process, one thread stays outside it, and starts their subprocesses.
"""

from __future__ import annotations

import _socket
import _thread
import contextlib
import ctypes
import errno
import functools
import os
import queue
import socket
import struct
import subprocess
from collections.abc import Callable, Mapping
from typing import Any

_SET_FILTER, _NO_NEW_PRIVILEGES, _SET_TRACER = 1, 38, 0x59616D61
_REQUEST = struct.Struct("=3Q")


class ConnectionFilter:
    def __init__(
        self, recipe: Mapping[str, Any] | None, handover: socket.socket, is_wanted: Callable[[], bool], *, alone: bool
    ) -> None:
        """`is_wanted` says whether a marked test is running. `alone`: nothing else will run. Raises OSError."""
        if recipe is None or recipe["machine"] != os.uname().machine or struct.calcsize("P") != 8:
            raise OSError(errno.ENOSYS, "it takes Linux 5.9 or later, on x86-64 or ARM64")
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._prctl(_SET_TRACER, recipe["watcher"])
        if _only_ancestors_may_look():
            _thread.start_new_thread(lend_memory, (_socket.socket(fileno=os.dup(handover.fileno())),))
        else:
            handover.shutdown(socket.SHUT_RD)
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._outside: set[str] = set()
        if not alone:
            _thread.start_new_thread(self._work, ())
            self._outside = set(os.listdir("/proc/self/task")) - {str(_thread.get_native_id())}
        listener = self._install(recipe, recipe["flags"] | recipe["all_threads"] * alone)
        try:
            passed = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))]
            _socket.socket.sendmsg(handover, [b"L"], passed, recipe["handover"])
        finally:
            os.close(listener)
        if not alone:
            self._spare_other_subprocesses(is_wanted)

    def covers_this_thread(self) -> bool:
        return str(_thread.get_native_id()) not in self._outside

    def _install(self, recipe: Mapping[str, Any], flags: int) -> int:
        code = bytes.fromhex(recipe["program"])
        instructions = ctypes.create_string_buffer(code)
        program = ctypes.create_string_buffer(struct.pack("HP", len(code) // 8, ctypes.addressof(instructions)))
        flags, dropped = flags | recipe["killable"], False
        while True:
            arguments = recipe["call"], _SET_FILTER, flags, ctypes.addressof(program)
            listener: int = self._libc.syscall(*map(ctypes.c_long, arguments))
            if listener >= 0:
                return listener
            error = ctypes.get_errno()
            if error == errno.EINVAL and flags & recipe["killable"]:  # It came in Linux 5.19.
                flags &= ~recipe["killable"]
            elif error == errno.EACCES and not dropped:
                self._prctl(_NO_NEW_PRIVILEGES, 1)
                dropped = True
            else:
                raise OSError(error, os.strerror(error))

    def _prctl(self, option: int, value: int) -> None:
        self._libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))

    def _work(self) -> None:
        while True:
            self._tasks.get()()

    def _spare_other_subprocesses(self, is_wanted: Callable[[], bool]) -> None:
        original, pid = subprocess.Popen._execute_child, os.getpid()  # type: ignore[attr-defined]

        @functools.wraps(original)
        def execute(*arguments: Any, **options: Any) -> None:
            if is_wanted() or os.getpid() != pid or not self.covers_this_thread():
                original(*arguments, **options)
                return
            outcome: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

            def task() -> None:
                try:
                    outcome.put(original(*arguments, **options))
                except BaseException as error:
                    outcome.put(error)

            self._tasks.put(task)
            if (error := outcome.get()) is not None:
                raise error

        subprocess.Popen._execute_child = execute  # type: ignore[attr-defined]


def lend_memory(watcher: _socket.socket) -> None:
    """Read the addresses in subprocesses' calls for the watcher, until it has gone."""
    with contextlib.closing(watcher), contextlib.suppress(OSError):
        watcher.setblocking(True)
        while request := watcher.recv(_REQUEST.size):
            thread, address, size = _REQUEST.unpack(request)
            reply = b"-"
            with contextlib.suppress(OSError, OverflowError):
                memory = _open(f"/proc/{thread}/mem", os.O_RDONLY)
                try:
                    reply = b"+" + _pread(memory, size, address)
                finally:
                    _close(memory)
            watcher.send(reply)


_open, _pread, _close = os.open, os.pread, os.close  # as they are before any test replaces them


def _only_ancestors_may_look() -> bool:
    with contextlib.suppress(OSError), open("/proc/sys/kernel/yama/ptrace_scope") as file:
        return file.read().strip() == "1"
    return False
