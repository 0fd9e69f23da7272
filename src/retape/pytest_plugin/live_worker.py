"""The worker of the modes that may go live. It is a program of its own, so that the other cannot import what dials."""

import sys

from retape.pytest_plugin.live_runs import LiveRuns
from retape.pytest_plugin.network_loan import NetworkLoan
from retape.pytest_plugin.worker import main

if __name__ == "__main__":
    loan = NetworkLoan() if sys.argv[1] == "missing" and sys.platform == "linux" else None
    main(LiveRuns(sys.argv[1], loan).open, int(sys.argv[2]), int(sys.argv[3]), offline=loan is not None)
