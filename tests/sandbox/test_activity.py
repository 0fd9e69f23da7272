import os
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

CROWD = """
import threading
for _ in range(60):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
input("ready\\n")
print("working", flush=True)
while True:
    pass
"""


@pytest.fixture
def crowd():
    """A process of many sleeping threads, which starts to work when it is sent a line, and the watch on it."""
    from retape.sandbox.linux.tree import Activity

    shell = ["sh", "-c", '"$0" -c "$1"; :', sys.executable, CROWD]
    with subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, process_group=0) as process:
        try:
            process.stdout.readline()
            activity = Activity(process.pid)
            while not activity.is_idle():
                time.sleep(0.01)
            yield process, activity
        finally:
            os.killpg(process.pid, 9)


def test_one_working_thread_among_many_is_seen(crowd):
    process, activity = crowd
    process.stdin.write(b"\n")
    process.stdout.readline()
    assert not activity.is_idle()


@pytest.mark.parametrize(
    ("running", "blocked", "reads_threads"), [(1, 0, False), (2, 0, True), (1, 1, True), (0, 0, True)]
)
def test_many_threads_go_unread_only_if_the_whole_machine_rests(crowd, monkeypatch, running, blocked, reads_threads):
    from retape.sandbox.linux import tree

    paths, read = [], tree._read
    counts = b"processes 9\nprocs_running %d\nprocs_blocked %d\n" % (running, blocked)
    monkeypatch.setattr(
        tree, "_read", lambda path: counts if path == "/proc/stat" else paths.append(path) or read(path)
    )
    assert crowd[1].is_idle()
    assert bool(paths) == reads_threads
