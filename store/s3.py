"""Cassettes in an S3 bucket. No object is ever overwritten.

An object cannot be appended to, so each mark is an object of its own: NAME.tape.marks/BOUNDARY/000001-hold. The
boundary ties marks to one recording, and the mark's name in the key lets a bucket policy grant each kind separately.
"""

from __future__ import annotations

import configparser
import contextlib
import functools
import io
import os
import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import IO, Any

from retape.errors import CassetteError
from retape.store.cassette import missing
from retape.store.envelope import explaining_damage, read_cover, read_mark
from retape.store.framing import MARK, Damage, Front
from retape.store.metadata import RELEASE
from retape.terminal import warn

try:
    from obstore import exceptions
    from obstore.store import S3Store
except ImportError:
    raise CassetteError("s3:// locations need obstore. Install it with: pip install 'retape[s3]'") from None

_URL = re.compile(r"(?i:s3)://([A-Za-z0-9][\w.-]*)(?:/(.*))?", re.ASCII)
_SILENCE = timedelta(seconds=20)

_MARK_KEY = re.compile(r"(\d{6})-(.+)")

# With any of these, obstore finds credentials by itself without asking the instance metadata service.
_SOURCES = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)


class TakenError(CassetteError):
    def __init__(self, url: str) -> None:
        super().__init__(f"{url} already exists, and Retape never overwrites an object. Choose another name.")


class DeniedError(CassetteError):
    pass


class UnreachableError(CassetteError):
    pass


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
            raise TakenError(url)
    with _explaining(url, "upload"):
        _store(url, uploading=True).put(key, content, mode="create")


def names(folder: str) -> list[str]:
    """Of all objects below `folder`, relative to it."""
    prefix = _split(folder)[1].removesuffix("/")
    with _explaining(folder, "list"):
        keys = [found["path"] for page in _store(folder).list(prefix or None) for found in page]
    return sorted(key.removeprefix(prefix).removeprefix("/") for key in keys)


def check_folder(url: str) -> None:
    """Check the URL and the credentials' settings, without asking the bucket."""
    _store(url, uploading=True)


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
        raise TakenError(url) from None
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
    """The server's error code. The rest of its response may quote the request's credentials."""
    found = re.search(r"<Code>(\w+)</Code>", str(error))
    return found[1] if found else None


def check_vacant(url: str) -> None:
    """Refuse a URL that is taken. A recorder may lack the right to read, and an outage must not stop the run."""
    try:
        if exists(url):
            raise TakenError(url)
    except DeniedError:
        pass
    except UnreachableError as error:
        warn(f"{error} Recording goes ahead: if the upload fails too, the cassette stays on this machine.")


def put_mark(url: str, front: Front, name: str, frame: bytes) -> None:
    folder = _marks_folder(url, front)
    number = max((number for number, _ in _marks(folder)), default=0) + 1
    while True:
        try:
            return put(f"{folder}/{number:06}-{name}", frame)
        except TakenError:
            number += 1


def remove(url: str) -> None:
    """Delete a cassette, and then its marks, so that it never exists without them."""
    for each in (url, *(f"{url}.marks/{name}" for name in names(f"{url}.marks"))):
        store, key = _object(each)
        with _explaining(each, "remove"):
            store.delete(key)


def _marks_folder(url: str, front: Front) -> str:
    return f"{url}.marks/{front.boundary.hex()}"


def _marks(folder: str) -> list[tuple[int, str]]:
    """Oldest first. Of a hold and a release made at the same moment, the hold stands."""
    marks = [(int(found[1]), found[2]) for name in names(folder) if (found := _MARK_KEY.fullmatch(name))]
    return sorted(marks, key=lambda mark: (mark[0], mark[1] != RELEASE))


def download_with_marks(url: str, copy: IO[bytes]) -> None:
    """Download a cassette, and append its marks as they would be in a local file."""
    download(url, copy)
    front = read_cover(copy, url)[0]
    folder = _marks_folder(url, front)
    if not (marks := _marks(folder)):
        return
    with explaining_damage(url):
        copy.truncate(copy.seek(front.read_tail(copy, front.find_tail(copy)).end))
        for number, name in marks:
            download(f"{folder}/{number:06}-{name}", frame := io.BytesIO())
            [(type_, payload)], end, _ = front.read_tail(frame, 0)
            if type_ != MARK or end < len(frame.getvalue()) or read_mark(front, payload)[0].name != name:
                raise Damage(f"its mark {number:06}-{name} is not what its name says")
            copy.write(frame.getvalue())


def s3_configuration(environ: Mapping[str, str]) -> dict[str, str]:
    """The options for obstore, which reads AWS's environment variables but not its profiles."""
    name = environ.get("AWS_PROFILE") or "default"
    profile = _section(environ.get("AWS_CONFIG_FILE") or "~/.aws/config", f"profile {name}", name)
    profile |= _section(environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials", name)
    endpoints = (environ.get(name) for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))
    found = {
        "endpoint": next(filter(None, endpoints), profile.get("endpoint_url")),
        "region": environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION") or profile.get("region"),
    }
    if found["endpoint"] and not found["endpoint"].startswith(("http://", "https://")):
        raise CassetteError("the S3 endpoint must start with http:// or https://. Correct AWS_ENDPOINT_URL.")
    if any(all(environ.get(variable) for variable in source) for source in _SOURCES):
        pass
    elif profile.get("aws_access_key_id") and profile.get("aws_secret_access_key"):
        found |= {key: profile.get(f"aws_{key}") for key in ("access_key_id", "secret_access_key", "session_token")}
    elif not (_says(environ, "AWS_SKIP_SIGNATURE", "true") or _says(environ, "AWS_EC2_METADATA_DISABLED", "false")):
        raise CassetteError(
            "there are no credentials for S3. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE to a "
            "profile with keys. For an EC2 instance's role, set AWS_EC2_METADATA_DISABLED=false."
        )
    return {key: value for key, value in found.items() if value}


def _says(environ: Mapping[str, str], name: str, value: str) -> bool:
    return environ.get(name, "").lower() == value


def _section(path: str, *names: str) -> dict[str, str]:
    # botocore's reader refuses a byte-order mark and a repeated section.
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(os.path.expanduser(path), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        raise CassetteError(f"{path} is not a file of AWS profiles. Correct it.") from None
    return next((dict(parser[name]) for name in names if name in parser), {})
