"""Decides which captured runs are kept, bounds their memory, and has another process write them."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import os
import pickle
import random
import subprocess
import sys
import time
from typing import Any

from retape.errors import InputError
from retape.production.capture import CapturedRun
from retape.production.monitor import Drop, Monitor
from retape.production.outbox import Outbox
from retape.production.spec import PerRequestSpec
from retape.service.server import check_keys
from retape.session.inputs import Inputs
from retape.session.spec import SessionSpec
from retape.settings.schema import Settings
from retape.store.files import is_remote, refuse_other_urls

RUN_LIMIT = 32 << 20
MEMORY_LIMIT = 256 << 20
"""For all runs that are open, or wait to be written."""
_HEALTHY_BACKLOG = MEMORY_LIMIT // 4
"""Healthy runs that wait may take this much, which leaves room for failures."""

_WRITE_PATIENCE = 60.0
_LAST_WRITES = 30.0
_NICENESS = 5
"""The traffic comes first, but on a machine that is always busy failures must still be written."""
_HELP_AFTER = 1.0


class Archive:
    def __init__(self, spec: PerRequestSpec, settings: Settings, monitor: Monitor) -> None:
        self._spec, self._monitor = spec, monitor
        self._outbox = Outbox(spec.location, monitor) if is_remote(spec.location) else None
        self._folder = str(self._outbox.folder) if self._outbox else spec.location
        self._setup = spec, settings
        self._writer = _WriterProcess(self._setup, _NICENESS)
        self._memory = self._backlog = 0
        self._waiting: asyncio.PriorityQueue[tuple[bool, int, CapturedRun]] = asyncio.PriorityQueue()
        """Failures first."""
        self._numbers = itertools.count()
        self._task = asyncio.create_task(self._write_all(self._writer))
        monitor.gauges["captured_bytes"] = ("Memory held for cassettes not yet written.", lambda: self._memory)

    def reserve(self, run: CapturedRun, size: int) -> bool:
        """Let `run` grow by `size` bytes, or drop it."""
        run.size += size
        self._memory += size
        if run.size > RUN_LIMIT:
            self.drop(run, Drop.TOO_LARGE, f"the request and its calls exceed the limit of {RUN_LIMIT >> 20} MB.")
        elif self._memory > MEMORY_LIMIT:
            self.drop(run, Drop.MEMORY, f"the requests under way exceed the limit of {MEMORY_LIMIT >> 20} MB.")
        else:
            return True
        return False

    def release(self, run: CapturedRun) -> None:
        self._memory -= run.size

    def drop(self, run: CapturedRun, reason: Drop, message: str) -> None:
        self.release(run)
        self._monitor.dropped(run, reason, message)

    def submit(self, run: CapturedRun) -> None:
        healthy = run.failure is None
        if healthy and random.random() >= self._spec.sample:
            self.release(run)
            self._monitor.counts["sampled_out"] += 1
        elif healthy and self._backlog > _HEALTHY_BACKLOG:
            self.drop(run, Drop.MEMORY, "requests come faster than cassettes are written. Lower --sample.")
        else:
            self._backlog += run.size
            self._waiting.put_nowait((healthy, next(self._numbers), run))

    async def close(self) -> None:
        """Write and upload what waits, as far as time allows."""
        written, tasks = asyncio.create_task(self._waiting.join()), [self._task]
        # No traffic is left to yield to, and only root could raise the first writer's priority again.
        second = _WriterProcess(self._setup, 0)
        if not (await asyncio.wait([written], timeout=_HELP_AFTER))[0]:
            tasks.append(asyncio.create_task(self._write_all(second)))
            await asyncio.wait([written], timeout=_LAST_WRITES - _HELP_AFTER)
        for task in (written, *tasks):
            task.cancel()
        await asyncio.wait(tasks)
        await second.stop()
        while not self._waiting.empty():
            self.drop(self._waiting.get_nowait()[2], Drop.SHUTDOWN, "Retape stopped before it was written.")
        await self._writer.stop()
        if self._outbox is not None:
            await self._outbox.close()

    async def _write_all(self, writer: _WriterProcess) -> None:
        with contextlib.suppress(OSError):  # The first cassette will try again, and report it.
            await writer.start()
        while True:
            run = (await self._waiting.get())[2]
            try:
                await self._write(run, writer)
            except asyncio.CancelledError:
                self._monitor.dropped(run, Drop.SHUTDOWN, "Retape stopped before it was written.")
                raise
            except Exception as error:
                self._monitor.dropped(run, Drop.FAULT, f"the process that writes it failed: {type(error).__name__}.")
                await writer.stop()
            finally:
                self._backlog -= run.size
                self.release(run)
                self._waiting.task_done()
                del run

    async def _write(self, run: CapturedRun, writer: _WriterProcess) -> None:
        monitor, outbox = self._monitor, self._outbox
        if outbox is not None and not outbox.has_room(failure=run.failure is not None):
            monitor.dropped(run, Drop.OUTBOX, f"the outbox is full, as {self._spec.location} is slow or failing.")
            return
        path = os.path.join(self._folder, file_name(run))
        outcome = await asyncio.wait_for(writer.write((run, path)), _WRITE_PATIENCE)
        if "dropped" in outcome:
            monitor.dropped(run, Drop(outcome["dropped"]), outcome["message"])
            return
        monitor.counts["cassettes"] += 1
        monitor.counts["incomplete_cassettes"] += bool(+run.doubts)
        location = outbox.add(path, outcome["size"]) if outbox else path
        if run.failure is not None:
            monitor.log("failure_kept", traceId=run.trace_id, failure=run.failure, location=location)


def check_can_record(spec: PerRequestSpec, settings: Settings) -> None:
    """A wrong key or path should stop Retape as it starts, not cost every cassette later. A full disk should not."""
    refuse_other_urls(spec.location)
    check_keys(settings.access, replays=False)
    Inputs.to_keep(SessionSpec(settings))
    if is_remote(spec.location):
        from retape.store.s3 import check_folder

        check_folder(spec.location)
    elif os.path.lexists(spec.location) and not os.path.isdir(spec.location):
        raise InputError(f"{spec.location} is not a folder. With --per-request, name a folder for the cassettes.")


def file_name(run: CapturedRun) -> str:
    """It holds nothing that a user sent but the trace id, since a name is neither redacted nor encrypted."""
    moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(run.time))
    status = run.inbound.head.status if run.inbound.head else "none"
    return f"{moment}-{status}-{run.trace_id}-{run.key[:8]}.tape"


class _WriterProcess:
    """Runs `production.writer`, and starts it anew after it has failed."""

    def __init__(self, setup: tuple[PerRequestSpec, Settings], niceness: int) -> None:
        self._setup, self._niceness = setup, niceness
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> asyncio.subprocess.Process:
        if self._process is None or self._process.returncode is not None:
            # Its own process group keeps a terminal's Ctrl-C from it, and -P the server's modules.
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "retape.production.writer", str(self._niceness)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                process_group=0,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            assert self._process.stdin is not None
            self._process.stdin.write(pickle.dumps(self._setup))
        return self._process

    async def write(self, job: tuple[CapturedRun, str]) -> dict[str, Any]:
        process = await self.start()
        assert process.stdin is not None and process.stdout is not None
        process.stdin.write(pickle.dumps(job))
        await process.stdin.drain()
        outcome: dict[str, Any] = json.loads(await process.stdout.readline())
        return outcome

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(ProcessLookupError, TimeoutError):  # A hung disk can keep it from dying.
                process.kill()
                await asyncio.wait_for(process.wait(), 2)
