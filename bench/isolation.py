"""What isolation adds to a run: `retape replay` with --isolate on and off, in alternating pairs.

Usage: python bench/isolation.py [PAIRS]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RETAPE = str(Path(sys.executable).with_name("retape"))
CLOCK = ["date", "+%s%N"]


def replay(isolate: str, folder: str) -> tuple[float, float]:
    """Milliseconds until the command runs, and until Retape has exited."""
    command = [RETAPE, "replay", "empty.tape", "--isolate", isolate, "--", *CLOCK]
    began = time.time_ns()
    started = int(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)
    return (started - began) / 1e6, (time.time_ns() - began) / 1e6


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 40
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([RETAPE, "record", "empty.tape", "--", *CLOCK], cwd=folder, capture_output=True, check=True)
        pairs = [(replay("off", folder), replay("on", folder)) for _ in range(count)]
    for index, title in enumerate(("until the command runs", "whole run")):
        plain = statistics.median(off[index] for off, _ in pairs)
        low, middle, high = statistics.quantiles(on[index] - off[index] for off, on in pairs)
        print(f"{title}: {plain:.0f} ms without isolation, {middle:+.1f} ms with (quartiles {low:+.1f}, {high:+.1f})")


if __name__ == "__main__":
    main()
