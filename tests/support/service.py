"""A running `retape serve`, and clients for it."""

import json
import signal
import ssl

import httpx

from support.command import wait_for


class Service:
    def __init__(self, retape, log, mode, *flags, env=None, listen="127.0.0.1:0", cassettes="tapes"):
        self._log = log
        with log.open("w") as stderr:
            arguments = ("serve", "--mode", mode, "--cassettes", cassettes, "--listen", listen, *flags)
            self.process = retape.start(*arguments, env=env, stderr=stderr)
        wait_for(lambda: self.process.poll() is not None or self.logged("listening"))
        assert self.process.poll() is None, log.read_text()
        self.url = self.logged("listening")[0]["url"].replace("0.0.0.0", "127.0.0.1")
        self.port = int(self.url.rpartition(":")[2])
        self.control = httpx.Client(base_url=self.url, trust_env=False, verify=False, timeout=60)
        self.trust = ssl.create_default_context(cadata=self.control.get("/ca.pem").text)

    def logged(self, event):
        lines = [json.loads(line) for line in self._log.read_text().split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["event"] == event]

    @property
    def log(self):
        return self._log.read_text()

    def begin(self, cassette, **fields):
        answer = self.control.post("/runs", json={"cassette": cassette, **fields})
        assert answer.status_code == 201, answer.text
        return answer.json()

    def finish(self, run, **fields):
        answer = self.control.post(f"/runs/{run['runId']}/finish", json=fields)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def agent(self, proxy):
        """A client that goes through `proxy`: a run, or a URL."""
        url = proxy["proxy"] if isinstance(proxy, dict) else proxy
        return httpx.Client(proxy=url, verify=self.trust, trust_env=False, timeout=60)

    def post(self, proxy, url, body):
        with self.agent(proxy) as agent:
            return agent.post(url, json=body)

    def record(self, cassette, url, *bodies, **fields):
        run = self.begin(cassette, **fields)
        answers = [self.post(run, url, body).json() for body in bodies]
        self.finish(run)
        return answers

    def metric(self, name):
        samples = dict(line.rsplit(" ", 1) for line in self.control.get("/metrics").text.splitlines())
        return int(samples[f"retape_{name}"])

    def stop(self, number=signal.SIGTERM):
        """Gives the exit code."""
        if self.process.returncode is None:
            self.control.close()
            self.process.send_signal(number)
            self.output = self.process.communicate(timeout=60)[0]
            assert "Traceback" not in self.log and not self.logged("internal_error"), self.log
        return self.process.returncode
