"""How a cassette says that its run is one request to a server.

Two events have the origin `retape://server`. The inbound request is an input, `CALL /request`, whose response holds
what the client sent. The server's response is a step, `CALL /response`, whose request describes it.
"""

from __future__ import annotations

from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import Origin, Role

SERVER = Origin("retape", "server", 0)

FAILURE = "failure"
"""The label that says why a request counts as failed."""
INCOMPLETE = "incomplete"
"""The label that says which calls the cassette may lack."""


def inbound_entry(cassette: Cassette) -> Entry | None:
    return next((each for each in cassette.entries if each.role is Role.KEPT and each.origin == SERVER), None)
