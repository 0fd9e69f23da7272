"""Records each agent in examples/frameworks once, replays it 20 times, and then once with a changed tool argument.

Run scripts/install-examples first. Names given as arguments choose among the agents.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from retape.proxy.authority import Authority
from retape.proxy.certificates import create_authority
from support.command import Command, clean_environment
from support.frameworks import CHANGE, EXAMPLES, diverged_at_the_change, live_hosts

REPLAYS = 20


def measure(name: str, folder: Path) -> bool:
    example, authority = EXAMPLES[name], Authority(folder / "ca")
    create_authority(authority)
    settings = {"RETAPE_HOME": str(folder / "home"), "RETAPE_UPSTREAM_CA": str(authority.certificate)}
    retape = Command(folder, clean_environment() | settings)
    with live_hosts(example, authority, retape.environ) as (live, offline, _):
        recorded = retape.record(example.command, env=live)
    matched, seconds = 0, []
    for _ in range(REPLAYS):
        began = time.monotonic()
        replayed = retape.replay(example.command, env=offline, expect=None)
        seconds.append(time.monotonic() - began)
        if (replayed.returncode, replayed.stdout) == (0, recorded.stdout):
            matched += 1
        else:
            print(replayed.stderr[-1500:], file=sys.stderr)
    changed = retape.replay(example.command, env=offline | CHANGE, expect=None)
    found = changed.returncode == 123 and diverged_at_the_change(changed.report, retape.events())
    step = "yes" if found else "NO"
    print(f"{name:16}{matched:>5} of {REPLAYS}{step:>12}{statistics.median(seconds):>12.1f}", flush=True)
    return matched == REPLAYS and found


def main() -> int:
    names = sys.argv[1:] or list(EXAMPLES)
    if missing := [name for name in names if name not in EXAMPLES or not EXAMPLES[name].is_installed]:
        sys.exit(f"{missing[0]} is not installed. Run scripts/install-examples; the agents are {', '.join(EXAMPLES)}.")
    print(f"{'agent':16}{'matched':>11}{'right step':>12}{'median, s':>12}")
    held = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            held.append(measure(name, Path(folder)))
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
