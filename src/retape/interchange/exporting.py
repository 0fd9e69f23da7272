"""Writing a cassette out in another tool's format."""

from __future__ import annotations

import gzip
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from retape.errors import InputError
from retape.interchange.har_writer import har_text
from retape.interchange.otlp_writer import otlp_text
from retape.store.cassette import Cassette
from retape.store.files import private

_WRITERS: dict[str, Callable[[Cassette], Iterator[str]]] = {"har": har_text, "otel": otlp_text}


def export(cassette: Cassette, out: str, format_: str) -> None:
    """The file is written whole or not at all, and like a cassette only its owner can read it."""
    pieces = (piece.encode() for piece in _WRITERS[format_](cassette))
    if out == "-":
        sys.stdout.buffer.writelines(pieces)
        return
    is_device = os.path.exists(out) and not os.path.isfile(out)
    target = Path(out if is_device else os.path.realpath(out))
    draft = target if is_device else target.with_name(f".retape-{os.urandom(6).hex()}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with (
            open(draft, "wb", opener=private) as file,
            gzip.GzipFile("", "wb", 6, file, mtime=0) if out.endswith(".gz") else file as sink,
        ):
            sink.writelines(pieces)
        if not is_device:
            draft.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}. Free some space, or choose another path.") from None
    finally:
        if not is_device:
            draft.unlink(missing_ok=True)
