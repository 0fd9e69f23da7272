"""What waits for a bucket that takes nothing, or for a writer that gets no CPU."""

import asyncio
import threading
from pathlib import Path

from retape.production import archive as archiving
from retape.production import outbox
from retape.production.archive import Archive
from retape.production.capture import CapturedCall, CapturedRun
from retape.production.monitor import Drop, Monitor
from retape.production.spec import PerRequestSpec, Published
from retape.settings.schema import Settings
from retape.store.events import Ending, Origin, Response

SIZE = 5000


class Writer:
    def __init__(self, setup, niceness):
        self.niceness = niceness

    async def start(self):
        pass

    stop = start

    async def write(self, job):
        Path(job[1]).parent.mkdir(parents=True, exist_ok=True)
        return {"size": Path(job[1]).write_bytes(bytes(SIZE))}


def run(number, status):
    inbound = CapturedCall("GET", Origin("http", "localhost", 1), "/", [], head=Response(status))
    inbound.ending = Ending.COMPLETE
    return CapturedRun(f"{number:08x}" * 2, "1" * 32, inbound)


def test_a_full_outbox_drops_healthy_runs_first_and_takes_more_once_the_bucket_does(tmp_path, monkeypatch):
    monkeypatch.setenv("RETAPE_HOME", str(tmp_path))
    monkeypatch.setattr(outbox, "OUTBOX_LIMIT", 4 * SIZE)
    monkeypatch.setattr(outbox, "_HEALTHY_LIMIT", 3 * SIZE)
    monkeypatch.setattr(archiving, "_WriterProcess", Writer)
    bucket_is_back = threading.Event()
    monkeypatch.setattr(outbox.Outbox, "_upload", lambda _, path: bucket_is_back.wait() and Path(path).unlink())
    monitor = Monitor(lambda *arguments, **fields: None)

    async def story():
        archive = Archive(PerRequestSpec("s3://tapes/live", Published("", 1, 2)), Settings(), monitor)
        for number, status in enumerate([200] * 5 + [500] * 2):
            archive.submit(run(number, status))
            await archive._waiting.join()
        waiting = sorted(each.name.split("-")[1] for each in tmp_path.rglob("*.tape"))
        assert waiting == ["200", "200", "200", "500"] and monitor.drops == {Drop.OUTBOX: 3}
        bucket_is_back.set()
        while monitor.gauges["outbox_bytes"][1]():
            await asyncio.sleep(0.001)
        archive.submit(run(9, 200))
        await archive.close()

    asyncio.run(story())
    assert monitor.counts["uploads"] == 5 and not list(tmp_path.rglob("*.tape"))


def test_at_shutdown_a_writer_of_normal_priority_takes_what_a_starved_one_has_left(tmp_path, monkeypatch):
    class Starved(Writer):
        async def write(self, job):
            while self.niceness and monitor.counts["cassettes"] < 4:
                await asyncio.sleep(0.001)
            return await super().write(job)

    monkeypatch.setattr(archiving, "_WriterProcess", Starved)
    monkeypatch.setattr(archiving, "_HELP_AFTER", 0)
    monitor = Monitor(lambda *arguments, **fields: None)

    async def story():
        archive = Archive(PerRequestSpec(str(tmp_path), Published("", 1, 2)), Settings(), monitor)
        for number in range(5):
            archive.submit(run(number, 200))
        await archive.close()

    asyncio.run(story())
    assert len(list(tmp_path.glob("*.tape"))) == 5 and not monitor.drops
