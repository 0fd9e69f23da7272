"""What `hold` and `invalidate` share."""

import os
from collections.abc import Mapping

from retape.settings.loading import load_settings
from retape.store.cassette import Mark
from retape.store.marks import add_mark


def mark(tape: str, name: str, reason: str, by: str | None, flags: Mapping[str, object]) -> Mark:
    """A reason is often pasted from a log, so it is redacted like the rest of a cassette."""
    settings = load_settings(flags)
    return add_mark(tape, name, settings.redactor(os.environ).text(reason), access=settings.access, by=by)
