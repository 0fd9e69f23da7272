"""Puts off loading certifi's or the system's CA bundle in a replay, until a connection needs it.

Parsing it takes tens of milliseconds. httpx does that for each client, and urllib3 for each connection, which is more
than all else that a replayed test costs. Yet in a replay, every host on the internet shows Retape's certificate.
"""

from __future__ import annotations

import contextlib
import functools
import ipaddress
import os
import ssl
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

_BUNDLES = (("certifi", "cacert.pem"), ("botocore", "cacert.pem"))
_READERS = ("wrap_socket", "wrap_bio", "get_ca_certs", "cert_store_stats")


@contextlib.contextmanager
def deferred_roots(is_replaying: Callable[[], bool]) -> Iterator[None]:
    """A context that outlives the block loads its bundle when it is next used."""
    load, load_systems = ssl.SSLContext.load_verify_locations, ssl.SSLContext.set_default_verify_paths

    @functools.wraps(load)
    def load_later(context: ssl.SSLContext, cafile: Any = None, capath: Any = None, cadata: Any = None) -> None:
        if is_replaying() and capath is None and cadata is None and _is_public_bundle(cafile):
            _defer(context, cafile, functools.partial(load, context, cafile), is_replaying)
        else:
            load(context, cafile, capath, cadata)

    @functools.wraps(load_systems)
    def load_systems_later(context: ssl.SSLContext) -> None:
        if is_replaying() and not {"SSL_CERT_FILE", "SSL_CERT_DIR"} & os.environ.keys():
            _defer(context, None, functools.partial(load_systems, context), is_replaying)
        else:
            load_systems(context)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ssl.SSLContext, "load_verify_locations", load_later)
        patch.setattr(ssl.SSLContext, "set_default_verify_paths", load_systems_later)
        yield


def _defer(context: ssl.SSLContext, bundle: object, load: Callable[[], None], is_replaying: Callable[[], bool]) -> None:
    pending, lock = {**getattr(context, "_retape_pending", {}), bundle: load}, threading.Lock()

    def read(name: str, *arguments: Any, **options: Any) -> Any:
        if not (is_replaying() and _is_on_the_internet(options.get("server_hostname"))):
            with lock:
                while pending:
                    pending.popitem()[1]()
        return getattr(type(context), name)(context, *arguments, **options)

    vars(context).update({name: functools.partial(read, name) for name in _READERS}, _retape_pending=pending)


def _is_public_bundle(path: object) -> bool:
    return isinstance(path, (str, Path)) and Path(path).parts[-2:] in _BUNDLES and os.path.isfile(path)


def _is_on_the_internet(host: str | bytes | None) -> bool:
    """A server on this machine shows its own certificate."""
    name = os.fsdecode(host or "")
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(name)
        return False
    return "." in name and not name.endswith(".localhost")
