"""The checks of `retape doctor`, and advice for those that fail."""

import os
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from retape.doctor.round_trip import Trip, round_trip
from retape.doctor.runtimes import IGNORES_PROXIES, RUNTIMES, Runtime
from retape.proxy.authority import Authority
from retape.sandbox.child import IsolationError
from retape.settings.schema import Isolate

# A kernel setting, the value at which it forbids namespaces, and a value that allows them.
_SWITCHES = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
    ("user.max_net_namespaces", "0", "15000"),
)


class Status(StrEnum):
    OK = "ok"
    WEAKER = "weaker"
    SKIPPED = "skipped"
    FAILED = "failed"


class DoctorCheck(NamedTuple):
    name: str
    status: Status
    detail: str
    version: str | None = None


def run_checks(authority: Authority, isolate: Isolate) -> Iterator[DoctorCheck]:
    """Check isolation, then each runtime under the isolation that a run would get."""
    isolation = _check_isolation(authority, isolate)
    yield isolation
    for runtime in RUNTIMES:
        yield _check_runtime(runtime, authority, Isolate.ON if isolation.status == Status.OK else Isolate.OFF)


def _check_isolation(authority: Authority, isolate: Isolate) -> DoctorCheck:
    risk = "A client that ignores the proxy variables can reach live hosts."
    if isolate == Isolate.OFF:
        return DoctorCheck("isolation", Status.WEAKER, f"variables only, as isolate is off. {risk}")
    try:
        trip = round_trip(IGNORES_PROXIES, authority, Isolate.ON)
    except IsolationError as error:
        status = Status.FAILED if isolate != Isolate.AUTO else Status.WEAKER
        return DoctorCheck("isolation", status, f"variables only: {error.reason}. {risk} {_remedy(error.reason)}")
    if trip.problem:
        return DoctorCheck("isolation", Status.FAILED, _explain(trip))
    return DoctorCheck("isolation", Status.OK, "namespace: a client that ignores the proxy variables was caught")


def _check_runtime(runtime: Runtime, authority: Authority, isolate: Isolate) -> DoctorCheck:
    found = runtime.find()
    if found is None:
        return DoctorCheck(runtime.name, Status.SKIPPED, "not found on PATH")
    program, version = found
    trip = round_trip([program, *runtime.fetch], authority, isolate)
    if trip.problem is None:
        return DoctorCheck(runtime.name, Status.OK, "an HTTPS request reached Retape and got its answer", version)
    if "jdk.compiler" in trip.said:
        return DoctorCheck(runtime.name, Status.SKIPPED, "the check needs a JDK, and this is a JRE", version)
    return DoctorCheck(runtime.name, Status.FAILED, _explain(trip), version)


def _explain(trip: Trip) -> str:
    # Stack frames are indented in every runtime here, and the JVM echoes its options.
    lines = [line for line in trip.said.splitlines() if line and not line.startswith((" ", "\t", "Picked up"))]
    errors = [line for line in lines if "error" in line.lower() or "exception" in line.lower()] or lines
    return f"{trip.problem} It said: {errors[-1][:300]}" if errors else str(trip.problem)


def _remedy(reason: str) -> str:
    if sys.platform != "linux":
        return "For the full guarantee, run Retape on Linux."
    if "nftables" in reason:
        return "To fix: sudo modprobe -a nf_tables nft_tproxy nft_socket nft_log nfnetlink_log"
    for name, forbidding, allowing in _SWITCHES:
        switch = Path("/proc/sys", *name.split("."))
        if os.access(switch, os.R_OK) and switch.read_text().strip() == forbidding:
            return f"To fix: sudo sysctl {name}={allowing}"
    return "In a container, allow namespaces and mounts, or replay with `--network none`."
