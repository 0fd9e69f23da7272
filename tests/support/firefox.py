"""A stock Firefox, driven over WebDriver BiDi. Playwright needs a build of its own."""

import contextlib
import json
import re
import subprocess

from websockets.sync.client import connect

from support.command import wait_for

KEYS = {"Enter": "\ue007", "Home": "\ue011"}


class FirefoxTab:
    def __init__(self, socket):
        self._socket = socket
        self._call("session.new", capabilities={})
        self._context = self._call("browsingContext.create", type="tab")["context"]

    def _call(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        answer = json.loads(self._socket.recv())
        assert answer["type"] == "success", answer
        return answer["result"]

    def open(self, url, viewport):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")
        self._call("browsingContext.setViewport", context=self._context, viewport=viewport)

    def evaluate(self, expression):
        done = self._call(
            "script.evaluate", expression=expression, target={"context": self._context}, awaitPromise=True
        )
        assert done["type"] == "success", done
        return done["result"].get("value")

    def press(self, *keys):
        strokes = [{"type": type_, "value": KEYS.get(key, key)} for key in keys for type_ in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": strokes}
        self._call("input.performActions", context=self._context, actions=[keyboard])


@contextlib.contextmanager
def running_firefox(program, profile):
    """It can resolve no name."""
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);\n')
    command = [program, "--headless", "--no-remote", "--remote-debugging-port=0", "--profile", profile]
    with (log := profile / "log").open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            wait_for(lambda: "ws://" in log.read_text(), seconds=200)
            with connect(
                re.search(r"ws://\S+", log.read_text())[0] + "/session", proxy=None, ping_interval=None
            ) as socket:
                yield FirefoxTab(socket)
        finally:
            process.terminate()
