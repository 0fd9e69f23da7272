"""More calls at once than a low limit on open files allows."""

import resource
import threading

import pytest

from retape.store.events import Ending

pytestmark = pytest.mark.slow

CALLS = 150

AGENT = """
    import resource, sys, urllib.request
    from concurrent.futures import ThreadPoolExecutor

    def call(number):
        try:
            with urllib.request.urlopen(f"{sys.argv[1]}/{number}", timeout=100) as response:
                response.read()
                return response.status
        except OSError as error:
            return type(error).__name__

    with ThreadPoolExecutor(int(sys.argv[2])) as pool:
        print(resource.getrlimit(resource.RLIMIT_NOFILE)[0], *set(pool.map(call, range(int(sys.argv[2])))))
"""


def limited(soft, hard=None):
    return lambda: resource.setrlimit(
        resource.RLIMIT_NOFILE, (soft, hard or resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )


def test_a_low_soft_limit_holds_for_the_agent_but_not_for_retape(retape, origin):
    together = threading.Barrier(CALLS, timeout=100)
    origin.handler = lambda _: str(together.wait())
    command = [*retape.agent(AGENT), "http://api.test", CALLS]
    assert retape.record(command, env=origin.as_proxy, preexec_fn=limited(256)).stdout == "256 200\n"
    assert [event.ending for event in retape.events()] == [Ending.COMPLETE] * CALLS


def test_reaching_the_hard_limit_is_retapes_failure_and_no_call_hangs(retape, origin):
    together = threading.Barrier(CALLS, timeout=5)

    def held(_):
        try:
            together.wait()
        except threading.BrokenBarrierError:
            return "late"

    origin.handler = held
    command = [*retape.agent(AGENT), "http://api.test", CALLS]
    done = retape.record(command, env=origin.as_proxy, preexec_fn=limited(170, 170), expect=125)
    assert "run out of open files" in done.stderr and "cannot reach" not in done.stderr
    assert done.stdout and "Timeout" not in done.stdout and "Traceback" not in done.stderr
