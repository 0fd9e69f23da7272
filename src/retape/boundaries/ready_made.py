"""Boundaries for the clock, chance and ids. In replay each gives the value that it gave when recorded."""

from __future__ import annotations

import random as _random
import time as _time
import uuid
from datetime import datetime, tzinfo

from retape.boundaries.decorator import boundary


def now(tz: tzinfo | None = None) -> datetime:
    """As `datetime.now`."""
    moment = _local_now()
    return moment.replace(tzinfo=None) if tz is None else moment.astimezone(tz)


@boundary("clock", name="now")
def _local_now() -> datetime:
    return datetime.now().astimezone()


@boundary("clock")
def time() -> float:
    """As `time.time`."""
    return _time.time()


@boundary("random")
def random() -> float:
    """As `random.random`."""
    return _random.random()


@boundary("random")
def random_seed() -> int:
    """A seed, as for `random.seed(retape.random_seed())`, after which any number of draws is one event."""
    return _random.SystemRandom().getrandbits(32)


@boundary("id")
def uuid4() -> uuid.UUID:
    """As `uuid.uuid4`."""
    return uuid.uuid4()
