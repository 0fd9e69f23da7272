"""Objects in a bucket, by their s3:// URLs. Nothing here overwrites one."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import IO, Any

from retape.errors import CassetteError
from retape.store.credentials import s3_configuration
from retape.store.files import missing

try:
    from obstore import exceptions
    from obstore.store import S3Store
except ImportError:
    raise CassetteError("s3:// locations need obstore. Install it with: pip install 'retape[s3]'") from None

_URL = re.compile(r"(?i:s3)://([A-Za-z0-9][\w.-]*)(?:/(.*))?", re.ASCII)
_SILENCE = timedelta(seconds=20)


class TakenError(CassetteError):
    pass


class DeniedError(CassetteError):
    pass


class UnreachableError(CassetteError):
    pass


def taken(url: str) -> TakenError:
    return TakenError(f"{url} already exists, and Retape never overwrites an object. Choose another name.")


def exists(url: str) -> bool:
    store, key = _object(url)
    with _explaining(url, "look for"):
        try:
            store.head(key)
        except (FileNotFoundError, exceptions.NotFoundError):
            return False
    return True


def download(url: str, file: IO[bytes]) -> None:
    store, key = _object(url)
    with _explaining(url, "fetch"):
        for block in store.get(key).stream(1 << 20):
            file.write(block)


def put(url: str, content: bytes | Path) -> None:
    key = _object(url)[1]
    # The condition on the put decides a race. Looking first covers a server that ignores conditions.
    with contextlib.suppress(DeniedError):
        if exists(url):
            raise taken(url)
    with _explaining(url, "upload"):
        _store(url, uploading=True).put(key, content, mode="create")


def delete(url: str) -> None:
    store, key = _object(url)
    with _explaining(url, "remove"):
        store.delete(key)


def names(folder: str) -> list[str]:
    """Of all objects below `folder`, relative to it."""
    prefix = _split(folder)[1].removesuffix("/")
    with _explaining(folder, "list"):
        keys = [found["path"] for page in _store(folder).list(prefix or None) for found in page]
    return sorted(key.removeprefix(prefix).removeprefix("/") for key in keys)


def _split(url: str) -> tuple[str, str]:
    found = _URL.fullmatch(url)
    key = (found[2] or "") if found else ""
    if not found or not key.isprintable() or (key and {"", ".", ".."} & set(key.removesuffix("/").split("/"))):
        raise CassetteError(f"{url} is not a usable S3 location. Write it as s3://BUCKET/FOLDER/NAME.tape")
    return found[1], key


def _object(url: str) -> tuple[S3Store, str]:
    key = _split(url)[1]
    if not key or key.endswith("/"):
        raise CassetteError(f"{url} is a folder. Name a cassette in it, such as {url.rstrip('/')}/run.tape")
    return _store(url), key


def _store(url: str, *, uploading: bool = False) -> S3Store:
    variables = tuple(sorted(pair for pair in os.environ.items() if pair[0].startswith("AWS_")))
    with _explaining(url, "open"):
        return _connect(_split(url)[0], variables, uploading)


@functools.lru_cache(maxsize=8)
def _connect(bucket: str, variables: tuple[tuple[str, str], ...], uploading: bool) -> S3Store:
    environ = dict(variables)
    configuration: Any = s3_configuration(environ) | {"disable_bulk_delete": "true"}
    options: Any = {
        "allow_http": configuration.get("endpoint", "").startswith("http://"),
        "connect_timeout": timedelta(seconds=5),
        # A server says nothing until an upload is complete.
        "read_timeout": 15 * _SILENCE if uploading else _SILENCE,
        "timeout": timedelta(hours=1),
    }
    if bundle := environ.get("AWS_CA_BUNDLE"):
        try:
            options["root_certificate"] = Path(bundle).read_bytes()
        except OSError as error:
            raise CassetteError(f"cannot read {bundle}: {error.strerror}. Correct AWS_CA_BUNDLE.") from None
    retries: Any = {"max_retries": 3, "retry_timeout": _SILENCE}
    return S3Store(bucket, config=configuration, client_options=options, retry_config=retries)


@contextlib.contextmanager
def _explaining(url: str, verb: str) -> Iterator[None]:
    try:
        yield
    except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
        raise taken(url) from None
    except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
        raise DeniedError(
            f"cannot {verb} {url}: {_code(error) or 'access is denied'}. Check the credentials and the bucket's policy."
        ) from None
    except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
        if _code(error) == "NoSuchBucket":
            raise CassetteError(f"cannot {verb} {url}: there is no such bucket. Check its name.") from None
        if verb == "fetch" and isinstance(error, FileNotFoundError | exceptions.NotFoundError):
            raise missing(url) from None
        cause = _code(error) or str(error).partition("\n")[0][:300]
        raise UnreachableError(
            f"cannot {verb} {url}: {cause}. Check the network, the credentials, AWS_ENDPOINT_URL and AWS_REGION."
        ) from None


def _code(error: Exception) -> str | None:
    """The server's own word for it. The rest of its answer may quote the request's credentials."""
    found = re.search(r"<Code>(\w+)</Code>", str(error))
    return found[1] if found else None
