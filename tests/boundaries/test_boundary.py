import asyncio
import inspect
import os
import shutil
import subprocess
import sys

import pytest

import retape as package
from retape.boundaries.address import run_url, run_variables
from retape.boundaries.decorator import KINDS
from retape.store.events import Kind
from support.command import ROOT
from support.origin import Reply

SHOP = """
import asyncio, dataclasses, os, random, sys, urllib.request
import retape

def ran(name):
    with open("ran.txt", "a") as log:
        print(name, file=log)

@dataclasses.dataclass
class Order:
    id: str
    total: float

class Refused(ValueError):
    pass

@retape.boundary("state", version=os.environ.get("VERSION", "1"), ignore=["connection"])
def load(connection, id, fresh=False):
    ran("load")
    urllib.request.urlopen(os.environ["URL"] + "/inside").read()
    return Order(id, retape.random())

class Till:
    @retape.boundary("tool")
    async def refund(self, order, amount):
        ran("refund")
        await asyncio.sleep(random.uniform(0.02, 0.2))
        if amount > 100:
            raise Refused(f"{amount} is too much")
        return {"refunded": amount}

async def main():
    order = load(object(), "A-1")
    print(order, retape.now(), retape.time(), retape.uuid4().hex, retape.random_seed())
    print(urllib.request.urlopen(os.environ["URL"] + "/outside").status)

    async def refund(amount):
        try:
            print(await Till().refund(order, amount=amount))
        except Refused as error:
            print(repr(error))
        except retape.Miss:
            print("swallowed")

    await asyncio.gather(*map(refund, (int(os.environ.get("AMOUNT", 40)), 1, 2, 500)))

asyncio.run(main())
"""


@pytest.fixture
def shop(retape, origin):
    agent = retape.agent(SHOP)
    retape.environ["URL"] = origin.url
    output = retape.record(agent).stdout
    (retape.folder / "ran.txt").unlink()
    return agent, output


@pytest.mark.slow
def test_functions_replay_in_sequence_with_http_and_their_bodies_never_run(retape, shop):
    agent, output = shop
    assert "Order(id='A-1'" in output and "Refused('500 is too much')" in output
    assert retape.replay(agent, env={"TZ": "Pacific/Auckland"}).stdout == output
    assert not (retape.folder / "ran.txt").exists()
    events = retape.events()
    assert [event.kind for event in events] == ["state", "tool", "clock", "clock", "id", "random", *["tool"] * 5]
    assert {event.role for event in events[2:]} == {"step"}
    assert (events[1].within, events[1].role, events[-1].operation) == (1, "kept", "Till.refund")


@pytest.mark.slow
def test_a_changed_argument_or_version_diverges_and_still_runs_no_body(retape, shop):
    swallowed = retape.replay(shop[0], env={"AMOUNT": "41"}, expect=123)
    assert "swallowed" in swallowed.stdout
    differences = swallowed.report["firstDivergence"]["differences"]
    assert differences == [{"path": "body.arguments.amount", "expected": 40, "received": 41}]
    first = retape.replay(shop[0], env={"VERSION": "2"}, expect=123).report["firstDivergence"]
    assert (first["seq"], first["kind"], first["differences"][0]["path"]) == (1, "state", "body.version")
    assert not (retape.folder / "ran.txt").exists()


@pytest.mark.slow
def test_http_beside_a_boundary_is_served_and_a_time_out_comes_again(retape, origin):
    agent = retape.agent(f"""
        import asyncio, urllib.request, retape

        @retape.boundary("tool")
        async def stall(seconds):
            if seconds == 1:  # a request that outlasted the boundary would be a step of its own
                await asyncio.to_thread(urllib.request.urlopen, "{origin.url}/inside")
            await asyncio.sleep(60)

        async def main():
            for seconds in (1, 1e-6):
                beside = asyncio.to_thread(urllib.request.urlopen, "{origin.url}/beside")
                stalled = asyncio.wait_for(stall(seconds), seconds)
                late, answer = await asyncio.gather(stalled, beside, return_exceptions=True)
                print(repr(late), answer.status)
            await asyncio.sleep(0.5)

        asyncio.run(main())
    """)
    assert retape.round_trip(agent, origin).stdout == "TimeoutError() 200\n" * 2


@pytest.mark.slow
def test_a_change_in_a_call_that_ran_wholly_during_another_is_found_at_its_own_step(retape):
    agent = retape.agent("""
        import os, threading, time, retape

        began, done = threading.Event(), threading.Event()
        slow = retape.boundary("tool", name="slow")(lambda: began.set() or done.wait())
        quick = retape.boundary("tool", name="quick")(lambda amount: amount)
        threading.Thread(target=slow).start()
        began.wait(0.5 if "AMOUNT" in os.environ else None)
        quick(int(os.environ.get("AMOUNT", 40)))
        done.set()
    """)
    retape.record(agent)
    retape.replay(agent, env={"AMOUNT": "40"})
    first = retape.replay(agent, env={"AMOUNT": "41"}, expect=123).report["firstDivergence"]
    assert (first["seq"], first["reason"], first["differences"][0]["received"]) == (2, "changed", 41)


@pytest.mark.slow
def test_threads_and_a_process_with_no_variables_are_part_of_the_run(retape):
    agent = retape.agent("""
        import concurrent.futures, os, subprocess, sys, retape

        @retape.boundary("tool")
        def draw(n):
            return os.urandom(4)

        print(list(concurrent.futures.ThreadPoolExecutor(8).map(draw, range(20))), flush=True)
        subprocess.run([sys.executable, "-c", "import retape; print(retape.uuid4())"], env={}, check=True)
    """)
    assert retape.round_trip(agent).report["matched"] == 21


def test_a_value_that_cannot_be_kept_is_explained_alike_in_both_modes(retape):
    agent = retape.agent("""
        import retape

        @retape.boundary("state")
        def query(cursor):
            return iter([])

        for cursor in (object(), None):
            try:
                query(cursor)
            except retape.BoundaryError as error:
                print(error)
    """)
    argument, result = retape.round_trip(agent).stdout.splitlines()
    assert "ignore=['cursor']" in argument and "list_iterator, in the result of query" in result


def test_a_secret_in_a_call_stays_out_of_the_cassette_and_the_run_replays(retape):
    agent = retape.agent("""
        import os, retape

        @retape.boundary("tool")
        def log_in(api_key):
            return {"access_token": os.urandom(16).hex(), "raw": api_key.encode()}

        @retape.boundary("tool")
        def use(note):
            return 1

        print(token := log_in(os.environ["SHOP_API_KEY"])["access_token"], use(f"with {token}"))
    """)
    token = retape.record(agent, env={"SHOP_API_KEY": "k8Zq2mVx91LpTt40"}).stdout.split()[0]
    kept = b"".join(event.request.body.read() + event.response.body.read() for event in retape.events())
    assert token.encode() not in kept and b"k8Zq2mVx91LpTt40" not in kept
    retape.replay(agent)


def test_outside_a_run_it_is_a_plain_function(monkeypatch):
    monkeypatch.setenv("RETAPE_URL", "")

    async def fetch(thing: object, limit: int = 3) -> object:
        """Its own words."""
        return thing

    wrapped, thing = package.boundary("tool")(fetch), object()
    assert asyncio.run(wrapped(thing)) is thing
    assert inspect.iscoroutinefunction(wrapped)
    assert (inspect.signature(wrapped), wrapped.__doc__) == (inspect.signature(fetch), "Its own words.")


def test_misuse_is_refused_where_the_function_is_defined():
    assert list(KINDS) == list(Kind)
    for misuse, words in (
        (lambda: package.boundary(len), "takes a kind"),
        (lambda: package.boundary("tool", ignore=["db"])(lambda: 1), "no parameter 'db'"),
        (lambda: package.boundary("tool")(lambda: (yield)), "generator"),
    ):
        with pytest.raises((TypeError, ValueError), match=words):
            misuse()


def test_the_runs_credentials_are_sent_and_no_failure_runs_the_body(monkeypatch, origin):
    body = package.boundary("tool", name="a b")(pytest.fail)
    origin.handler = lambda request: {"result": request.path + " " + request.headers["proxy-authorization"]}
    monkeypatch.setenv("RETAPE_URL", origin.url.replace("//", "//run:p%40ss@"))
    assert body("ran") == "/_retape/calls/a%20b Basic cnVuOnBAc3M="
    for answer in (Reply(b"<html>", 502), Reply({}, 407), Reply({})):
        origin.handler = lambda request, answer=answer: answer
        with pytest.raises(package.BoundaryError):
            body("ran")
    origin.stop()
    for url in (origin.url, "localhost:x"):
        monkeypatch.setenv("RETAPE_URL", url)
        with pytest.raises(package.BoundaryError, match="RETAPE_URL"):
            body("ran")


def test_a_run_joined_late_reaches_a_process_that_gets_only_the_path(monkeypatch):
    monkeypatch.delenv("RETAPE_URL", raising=False)
    monkeypatch.setenv("PATH", run_variables("http://a:b@127.0.0.1:9", os.environ)["PATH"] + os.pathsep + "/later")
    assert run_url() == "http://a:b@127.0.0.1:9"


def test_the_package_and_its_boundaries_load_the_standard_library_only():
    script = """
import sys
before = set(sys.modules)
import retape
assert set(sys.modules) - before == {"retape"}
retape.boundary, retape.now()
print({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "{'retape'}\n"


@pytest.mark.parametrize(("program", "file"), [("node", "stock.mjs"), (sys.executable, "stock.py")], ids=["js", "py"])
@pytest.mark.slow
def test_the_examples_replay_and_diverge(retape, program, file):
    if not shutil.which(program) and os.environ.get("CI") != "true":
        pytest.skip("node is not installed")
    agent = [program, ROOT / "examples" / "boundaries" / file]
    assert "bolt" in retape.round_trip(agent).stdout
    first = retape.replay([*agent, "nut"], expect=123).report["firstDivergence"]
    assert (first["kind"], first["differences"][0]["received"]) == ("state", "nut")


def test_a_malformed_call_fails_the_run_and_names_the_fault(retape):
    done = retape.record(["sh", "-c", 'curl -s -d \'{"kind": "db"}\' "$RETAPE_URL/_retape/calls/x"'], expect=125)
    assert "a call needs 'arguments', and a 'kind'" in done.stderr
