"""The one door to Linux-only calls, with what stands in for them elsewhere."""

import sys
from pathlib import Path

from retape.sandbox.process import Command, NoIsolation, Process

if sys.platform == "linux":
    from retape.sandbox.linux import namespace, supervised_process

    Spare = supervised_process.Spare
else:

    class Spare:
        """Only Linux has a supervisor to prepare."""


def start(command: Command, certificate: Path, *, isolated: bool, spare: Spare | None = None) -> Process:
    """Raises NoIsolation, before the command has run, or the OSError that kept it from starting."""
    if sys.platform == "linux":
        return supervised_process.SupervisedProcess(command, certificate, isolated=isolated, spare=spare)
    if isolated:
        raise NoIsolation("only Linux has them")
    from retape.sandbox.portable import PortableProcess

    return PortableProcess(command)


def confine() -> None:
    if sys.platform == "linux":
        namespace.confine()
