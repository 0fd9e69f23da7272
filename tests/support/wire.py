"""Retape's proxy on a thread of the test's own process, which is much cheaper than the command.

def agent(proxy):
    return proxy.httpx().get(origin.url).text

assert wire.round_trip(agent) == "hello"     # records, replays, and checks that both runs agree
"""

import asyncio
import contextlib
import os
import socket
import ssl
import subprocess
import threading

import httpx

from retape.proxy.listener import Listener
from retape.session.record import RecordSession
from retape.session.replay import ReplaySession
from retape.session.replay_plan import ReplayPlan
from retape.session.spec import Outcome, SessionSpec
from retape.settings.schema import Settings
from retape.store.reader import open_cassette


@contextlib.contextmanager
def loop_thread():
    """Gives a function that runs a coroutine on a loop of its own. An error that the loop would log is raised."""
    loop, logged = asyncio.new_event_loop(), []
    loop.set_exception_handler(lambda _, context: logged.append(context))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield lambda work: asyncio.run_coroutine_threadsafe(work, loop).result(120)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
    assert not logged


class Proxy:
    """What an agent needs in order to use the proxy."""

    def __init__(self, port, authority, stack):
        self.port, self.url, self.ca = port, f"http://127.0.0.1:{port}", str(authority.certificate)
        self._stack = stack

    def context(self):
        return ssl.create_default_context(cafile=self.ca)

    def options(self, **options):
        return {"proxy": self.url, "verify": self.context(), "trust_env": False, "timeout": 60, **options}

    def httpx(self, **options):
        return self._stack.enter_context(httpx.Client(**self.options(**options)))

    def requests(self):
        import requests

        session = self._stack.enter_context(requests.Session())
        session.trust_env, session.verify, session.proxies = False, self.ca, {"http": self.url, "https": self.url}
        return session

    def curl(self, *arguments, **options):
        command = ["curl", "-qsS", "--proxy", self.url, "--noproxy", "", "--cacert", self.ca, *arguments]
        return subprocess.run(command, capture_output=True, timeout=60, **options)

    def socket(self):
        return self._stack.enter_context(socket.create_connection(("127.0.0.1", self.port), 60))

    def tunnel(self, port):
        (sock := self.socket()).sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n" % port)
        assert read_until(sock, b"\r\n\r\n").startswith(b"HTTP/1.1 200")
        return sock


def read_until(sock, end=None):
    """Up to and including `end`, or to the end of the stream."""
    data = b""
    while not (end and data.endswith(end)) and (more := sock.recv(1 if end else 1 << 16)):
        data += more
    return data


def outcome(call, *arguments, **options):
    """What the call gives, or the name of what it raises."""
    try:
        return call(*arguments, **options)
    except Exception as error:
        return type(error).__name__


class Wire:
    def __init__(self, folder, authority, upstream_ca):
        self.tape, self._authority, self._upstream_ca = str(folder / "run.tape"), authority, upstream_ca
        self.warnings = []
        self.report = None

    def record(self, agent, environ=None, **settings):
        settings = Settings(**{"upstream_ca": self._upstream_ca, **settings})
        spec = SessionSpec(settings, environ or {}, tell=self.warnings.append)
        return self._run(agent, RecordSession(spec, self.tape, force=os.path.exists(self.tape)))[0]

    def replay(self, agent, *, diverges=False, **settings):
        spec = SessionSpec(Settings(**settings), {}, tell=self.warnings.append)
        result, self.report = self._run(agent, ReplaySession(ReplayPlan(open_cassette(self.tape), spec)))
        assert bool(self.report.divergences) == diverges, self.report.divergences
        return result

    def round_trip(self, agent, environ=None):
        recorded = self.record(agent, environ)
        assert self.replay(agent) == recorded
        return recorded

    def events(self):
        return list(open_cassette(self.tape).events())

    def _run(self, agent, session):
        listener, sock = Listener(self._authority, session), socket.create_server(("127.0.0.1", 0))

        async def finish():
            await listener.close()
            try:
                return await session.finish(Outcome())
            finally:
                await asyncio.sleep(0)  # the connections that it closed go with the next turn

        with loop_thread() as run:
            run(listener.serve(sock))
            try:
                with contextlib.ExitStack() as stack:
                    result = agent(Proxy(sock.getsockname()[1], self._authority, stack))
                    if asyncio.iscoroutine(result):
                        result = asyncio.run(result)
            finally:
                finished = run(finish())
        return result, finished
