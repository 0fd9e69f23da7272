"""Moves the wall clock of a command and its descendants, whatever their runtime, on x86-64.

Programs read the time through the vDSO, a page of code that the kernel maps into each process. Every program also calls
`arch_prctl` as it starts. At that call, the vDSO's three time functions are pointed at `_CODE`, which asks the kernel
and adds an offset. A fork inherits the change. Monotonic clocks are left alone, so sleeps take their time.

The kernel keeps the real time. So a wait until a wall time is stopped too, and its deadline is moved back in place.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import struct
import threading
import time

from retape.sandbox.linux import tree
from retape.sandbox.linux.seccomp import MACHINE, Argument, SystemCall, Trap

_CODE = bytes.fromhex(
    # 0x00: the offset in nanoseconds comes first.
    # 0x08: clock_gettime(edi = clock, rsi = timespec)
    "b8e4000000 0f05"  # mov eax, SYS_clock_gettime; syscall
    "85c0 7534"  # test eax, eax; jnz return
    "83ff0b 772f"  # cmp edi, 11; ja return
    "b921090000 0fa3f9 7325"  # mov ecx, the bits of REALTIME, its COARSE and ALARM, and TAI; bt ecx, edi; jnc return
    "48690600ca9a3b 48034608"  # imul rax, [rsi], 1000000000; add rax, [rsi + 8]
    "480305ccffffff"  # add rax, [offset]
    "31d2 b900ca9a3b 48f7f1"  # xor edx, edx; mov ecx, 1000000000; div rcx
    "488906 48895608 31c0"  # mov [rsi], rax; mov [rsi + 8], rdx; xor eax, eax
    "c3"  # return: ret
    # 0x48: now(), which gives seconds in rax and nanoseconds in rdx, and keeps rdi
    "57 4883ec10 31ff 4889e6"  # push rdi; sub rsp, 16; xor edi, edi; mov rsi, rsp
    "e8b1ffffff 58 5a 5f c3"  # call clock_gettime; pop rax; pop rdx; pop rdi; ret
    # 0x5b: time(rdi = result or null)
    "e8e8ffffff 4885ff 7403 488907 c3"  # call now; test rdi, rdi; jz return; mov [rdi], rax; return: ret
    # 0x69: gettimeofday(rdi = timeval or null, rsi = zone or null)
    "b860000000 0f05 4885ff 7419"  # mov eax, SYS_gettimeofday; syscall; test rdi, rdi; jz return
    "e8ceffffff 488907"  # call now; mov [rdi], rax
    "4869d2d34d6210 48c1ea26"  # imul rdx, rdx, 2 ** 38 / 1000; shr rdx, 38
    "48895708 31c0 c3"  # mov [rdi + 8], rdx; xor eax, eax; return: ret
)
_ENTRIES = {b"__vdso_clock_gettime": 0x08, b"__vdso_time": 0x5B, b"__vdso_gettimeofday": 0x69}
_JUMP = b"\xe9"

_SET_THREAD_POINTER, _VDSO_ADDRESS, _SYMBOL_TABLE = 0x1002, 33, 11
_REALTIME, _ABSOLUTE, _FUTEX_REALTIME, _FUTEX_COMMAND, _FUTEX_LOCK = 0, 1, 256, 0x7F, 6
_ALL = 0xFFFFFFFF
_SECOND, _MILLISECOND = 10**9, 10**6
_TIMESPEC = struct.Struct("=qq")
_REMEMBERED = 1 << 16


class MovedClock:
    """Raises OSError if this machine does not allow it."""

    def __init__(self, start: float) -> None:
        if MACHINE != "x86_64":
            raise OSError(errno.ENOSYS, f"Retape cannot move it on {MACHINE}")
        base = _vdso_address("self")
        self._code_at, self._jumps = _layout(base)
        try:
            with open("/proc/self/mem", "r+b", buffering=0) as memory:
                os.pwrite(memory.fileno(), ctypes.string_at(base, 1), base)
        except OSError as error:
            raise OSError(error.errno, "this kernel forbids writes to code through /proc/PID/mem") from None
        self._offset = round(start * _SECOND) - time.time_ns()
        self._memories: dict[int, tuple[int, int]] = {}
        """Each program's memory and vDSO address. Once started, one may forbid others to open its memory."""
        self._moved: dict[int, tuple[int, ...]] = {}
        self._lock = threading.Lock()
        self.missed = False
        """Whether some program kept the real time."""

    @property
    def offset(self) -> float:
        return self._offset / _SECOND

    def traps(self) -> list[Trap]:
        deadline = Argument(3)
        return [
            Trap("arch_prctl", self._patch, [Argument(0, _ALL, _SET_THREAD_POINTER)]),
            Trap("futex", self._futex, [Argument(1, _FUTEX_REALTIME), deadline]),
            Trap("futex", self._futex, [Argument(1, _FUTEX_COMMAND, _FUTEX_LOCK), deadline]),
            Trap("clock_nanosleep", self._sleep, [Argument(0, _ALL, _REALTIME), Argument(1, _ABSOLUTE)]),
            Trap("timerfd_settime", self._timer, [Argument(1, _ABSOLUTE)]),
            Trap("mq_timedsend", self._queue, [Argument(4)]),
            Trap("mq_timedreceive", self._queue, [Argument(4)]),
        ]

    def move(self, offset: float) -> None:
        """Give every process a new offset."""
        self._offset = round(offset * _SECOND)
        for pid in tree.descendants(os.getpid()):
            with self._lock, contextlib.suppress(OSError):
                # A descriptor that was opened before an exec, or for an earlier holder of the pid, writes nothing.
                if pid not in self._memories or not self._write_offset(*self._memories[pid]):
                    self._write_offset(*self._open(pid))

    def _write_offset(self, memory: int, base: int) -> int:
        return os.pwrite(memory, struct.pack("=q", self._offset), base + self._code_at)

    def _open(self, pid: int) -> tuple[int, int]:
        crowded = len(self._memories) > 64
        for known in list(self._memories):
            if known == pid or (crowded and not os.path.exists(f"/proc/{known}")):
                os.close(self._memories.pop(known)[0])
        if len(self._memories) > 256:
            os.close(self._memories.popitem()[1][0])
        base = _vdso_address(pid)
        self._memories[pid] = opened = os.open(f"/proc/{pid}/mem", os.O_RDWR), base
        if os.pread(opened[0], 5, base) != b"\x7fELF\x02":  # A 32-bit program has another vDSO.
            os.close(self._memories.pop(pid)[0])
            raise OSError(errno.ENOEXEC, "not a 64-bit program")
        return opened

    def _patch(self, call: SystemCall) -> None:
        try:
            with self._lock:
                memory, base = self._open(call.thread)
                os.pwrite(memory, struct.pack("=q", self._offset) + _CODE, base + self._code_at)
                for entry, jump in self._jumps:
                    os.pwrite(memory, jump, base + entry)
        except PermissionError:
            self.missed = True

    def _futex(self, call: SystemCall) -> None:
        self._move_deadline(call, call.arguments[3])
        call.proceed()

    def _sleep(self, call: SystemCall) -> None:
        self._move_deadline(call, call.arguments[2])

    def _queue(self, call: SystemCall) -> None:
        self._move_deadline(call, call.arguments[4])

    def _timer(self, call: SystemCall) -> None:
        with open(f"/proc/{call.thread}/fdinfo/{call.integer(0)}", "rb") as facts:
            if b"clockid: 0\n" in facts.read():
                self._move_deadline(call, call.arguments[2] + _TIMESPEC.size)

    def _move_deadline(self, call: SystemCall, address: int) -> None:
        """A caller that waits again passes the moved deadline, perhaps with whole milliseconds added.

        So the part below a millisecond is remembered, and made odd, which a time from a coarser clock never is.
        """
        if len(data := call.read(address, _TIMESPEC.size)) < _TIMESPEC.size:
            return
        seconds, nanoseconds = _TIMESPEC.unpack(data)
        earlier = self._moved.get(address, ())
        if not (0 < seconds < 1 << 33 and 0 <= nanoseconds < _SECOND) or nanoseconds % _MILLISECOND in earlier:
            return
        deadline = max(seconds * _SECOND + nanoseconds - self._offset, 0) | 1
        if len(self._moved) > _REMEMBERED:
            self._moved.clear()
        self._moved[address] = (deadline % _MILLISECOND, *earlier[:1])
        call.write(address, _TIMESPEC.pack(*divmod(deadline, _SECOND)))


def _vdso_address(pid: int | str) -> int:
    with open(f"/proc/{pid}/auxv", "rb", buffering=0) as file:
        vector = file.readall()
    pairs: dict[int, int] = dict(struct.iter_unpack("=QQ", vector[: len(vector) // 16 * 16]))
    if not pairs.get(_VDSO_ADDRESS):
        raise OSError(errno.ENOSYS, "this kernel gives programs no vDSO")
    return pairs[_VDSO_ADDRESS]


def _layout(base: int) -> tuple[int, list[tuple[int, bytes]]]:
    """Where the code goes in the vDSO at `base`, and the jump for each function's start.

    The code takes the place of the ELF section headers, which no running program reads.
    """
    table, size, count = struct.unpack("=40xQ10xHH2x", ctypes.string_at(base, 64))
    image = ctypes.string_at(base, table + size * count)
    sections = [struct.unpack_from("=4xI16xQQI", image, table + size * number) for number in range(count)]
    code_at, starts = table + size + -table % 8, {}
    for _, offset, length, strings in (section for section in sections if section[0] == _SYMBOL_TABLE):
        for name, start in struct.iter_unpack("=I4xQ8x", image[offset : offset + length]):
            starts[image[sections[strings][1] + name :].partition(b"\0")[0]] = start
    if code_at + 8 + len(_CODE) > len(image) or not all(0 < starts.get(name, 0) < table for name in _ENTRIES):
        raise OSError(errno.ENOSYS, "this kernel's vDSO is not laid out as Retape expects")
    distances = {starts[name]: code_at + entry - starts[name] - 5 for name, entry in _ENTRIES.items()}
    return code_at, [(start, _JUMP + struct.pack("=i", distance)) for start, distance in distances.items()]
