"""The demo's three acts. Each runs the `retape` command, as a user would."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from retape.demo import apis
from retape.errors import DIVERGED, RetapeError
from retape.proxy.authority import Authority
from retape.proxy.certificates import create_authority
from retape.terminal import plural


def perform(folder: Path) -> None:
    shutil.copy(Path(__file__).with_name("agent.py"), folder)
    create_authority(authority := Authority(folder / "ca"))
    # The user's own settings and proxy have no part in it.
    (folder / "retape.toml").touch()
    environ = {name: value for name, value in os.environ.items() if not _is_setting(name)}
    environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), environ.get("PATH", os.defpath)])
    python = "python" if Path(sys.executable).with_name("python").exists() else sys.executable

    def act(title: str, expected: int, *arguments: str, **variables: str) -> None:
        print(f"\n{title}\n$ {shlex.join(['retape', *arguments])}", flush=True)
        code = subprocess.call([sys.executable, "-m", "retape", *arguments], cwd=folder, env=environ | variables)
        if code != expected:
            raise RetapeError(f"that step exited {code}, not {expected}. `retape doctor` checks this machine.")

    agent = ("refund.tape", "--", python, "agent.py")
    with apis.running(authority) as model, apis.running(authority) as shop:
        environ |= {"DEMO_MODEL_URL": model.url, "DEMO_SHOP_URL": shop.url}
        live = {"DEMO_API_KEY": f"sk-demo-{os.urandom(12).hex()}", "RETAPE_UPSTREAM_CA": str(authority.certificate)}
        act("1. Record a refund agent against a live model and shop.", 0, "record", *agent, **live)
    act("2. Both APIs are now stopped, and the key is gone. Replay.", 0, "replay", *agent)
    act("3. Give the agent a bug: it sends cents for dollars. Replay.", DIVERGED, "replay", *agent, "--cents")
    size = (folder / "refund.tape").stat().st_size
    print(
        f"\nThe agent hid the error and exited 0; Retape exited {DIVERGED}. "
        f"Three runs, {plural(shop.refunds, 'real refund')}, and a cassette of {size:,} bytes.\n"
        "Now yours: retape record run.tape -- python your_agent.py"
    )


def _is_setting(name: str) -> bool:
    return name.lower().endswith("_proxy") or (name.startswith("RETAPE_") and name != "RETAPE_HOME")
