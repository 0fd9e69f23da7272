"""An unmodified `mitmdump`, run in the folder and environment of the `retape` fixture."""

import contextlib
import re
import subprocess
from types import SimpleNamespace

from support.command import BIN, ROOT, wait_for

RECORD, REPLAY = ROOT / "addons/record.py", ROOT / "addons/replay.py"


@contextlib.contextmanager
def mitmdump(retape, *arguments, cassette="run.tape", env=None, program="mitmdump"):
    """Gives its `ports`, the `ca` that it prints and a `curl` through it; afterwards its exit `code` and `log`."""
    log = retape.folder / "mitmdump.log"
    options = ["--listen-host", "127.0.0.1", "-p", "0", "--set", f"confdir={retape.folder}/mitmproxy"]
    command = [BIN / program, *options, *arguments, "--set", f"cassette={cassette}"]
    with log.open("w") as file:
        environ = retape.environ | {"PYTHONUNBUFFERED": "1"} | (env or {})
        process = subprocess.Popen(command, cwd=retape.folder, env=environ, stdout=file, stderr=file)

    def curl(*arguments, proxy=None):
        through = ["-x", f"http://127.0.0.1:{served.ports[0]}" if proxy is None else proxy, "--noproxy", ""]
        command = ["curl", "-qs", "-m", "60", *through, "--cacert", served.ca, *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout

    try:
        wait_for(lambda: re.search("must trust .*\n", log.read_text()) or process.poll() is not None)
        trust = re.search(r"must trust (.*)", log.read_text())
        ports = re.findall(r"listening at 127.0.0.1:(\d+)", log.read_text())
        yield (served := SimpleNamespace(ports=ports, ca=trust and trust[1], curl=curl))
    finally:
        process.terminate()
        process.wait()
    served.code, served.log = process.returncode, log.read_text()
