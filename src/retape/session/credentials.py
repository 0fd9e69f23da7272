"""Credentials that come from files: `.env`, `~/.aws` and Google's JSON. A replay without them gets stand-ins.

A cassette keeps placeholders, and of a file's other settings only those on a list. It cannot name a program to run.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from retape.errors import RetapeError
from retape.home import home
from retape.redaction.placeholders import for_variable, is_safe_variable
from retape.redaction.redactor import Redactor
from retape.session.spec import SessionSpec
from retape.store.events import Request
from retape.store.metadata import CredentialFile
from retape.textfile import read_text

DOTENV, AWS, GOOGLE = "dotenv", "aws", "google"
_DOTENV_FILES = (".env", ".env.local")
_DOTENV_PATH = re.compile(r"(?:\.\./)*\.env(?:\.local)?")
_DOTENV_SETTING = re.compile(
    r"(?:\w+_)?(?:URL|BASE|ENDPOINT|HOST|MODEL|DEPLOYMENT|NAME|VERSION|REGION|LOCATION|PROJECT|ORG|ORGANIZATION|ID"
    r"|TEMPERATURE|TOKENS)"
)
_AWS_SETTINGS = ("region", "endpoint_url", "role_arn", "source_profile", "role_session_name", "duration_seconds")
_AWS_KEYS = ("aws_access_key_id", "aws_secret_access_key")
_AWS_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "credentials", "AWS_CONFIG_FILE": "config"}
_AWS_SIGNER = re.compile(r"(?:Credential|AWSAccessKeyId)=(\w+)")
_GOOGLE_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_GOOGLE_SETTINGS = ("type", "project_id", "quota_project_id", "client_email", "client_id", "token_uri")
_PLAIN = re.compile(r"[\w.:/@+=,-]{1,300}", re.ASCII)
_SEARCHED_REQUESTS, _SEARCHED_BODY = 200, 256 << 10


def dotenv_variables(spec: SessionSpec) -> dict[str, str]:
    """What the nearest `.env` sets and the environment does not."""
    paths = _dotenv_paths(spec) if spec.shares_files else []
    if not paths:
        return {}
    from dotenv.parser import parse_stream  # Slow to load, and most folders have no such file.

    found: dict[str, str] = {}
    for path in paths:
        with contextlib.suppress(RetapeError):
            found |= {
                each.key: each.value for each in parse_stream(io.StringIO(read_text(path))) if each.key and each.value
            }
    return {name: value for name, value in found.items() if name not in spec.environ}


class CredentialUse:
    """Tells from a recording's requests which credential files its agent read."""

    def __init__(self, spec: SessionSpec) -> None:
        self._spec = spec
        self.dotenv = dotenv_variables(spec)
        self._unseen = dict(self.dotenv)
        self._signers: set[str] = set()
        self._roles = ""
        self._google = _GOOGLE_VARIABLE in spec.environ
        self._left = _SEARCHED_REQUESTS if spec.shares_files else 0

    @property
    def is_looking(self) -> bool:
        return self._left > 0

    def notice(self, request: Request) -> None:
        self._left -= 1
        head = " ".join([unquote(request.url), *(value for _, value in request.headers)])
        self._signers.update(signers := _AWS_SIGNER.findall(head))
        self._google |= request.origin.host.endswith(".googleapis.com")
        if (self._unseen or signers) and request.body.size <= _SEARCHED_BODY:
            head += request.body.read().decode(errors="replace")
        if signers and "RoleArn=" in head:
            self._roles += unquote(head)
        self._unseen = {name: value for name, value in self._unseen.items() if value.rstrip("/") not in head}

    def files(self, redactor: Redactor) -> list[CredentialFile]:
        found = [self._dotenv(redactor), self._aws(redactor), self._google_file(redactor)]
        return [file for file in found if file is not None] if self._spec.shares_files else []

    def _dotenv(self, redactor: Redactor) -> CredentialFile | None:
        if not (paths := _dotenv_paths(self._spec) if self._spec.shares_files else []):
            return None
        secrets = {name: redactor.variables[name] for name in self.dotenv if name in redactor.variables}
        # A setting that a request spelled out is in the cassette already. Of any other, only the name is kept.
        sent = {name: value for name, value in self.dotenv.items() if name not in self._unseen}
        plain = _plain({name: value for name, value in sent.items() if _DOTENV_SETTING.fullmatch(name)}, redactor)
        variables = dict.fromkeys(self.dotenv, "") | plain | secrets
        used = any(name in secrets or len(value) >= 8 for name, value in sent.items())
        places = {Path(os.path.relpath(path, self._spec.cwd or ".")).as_posix(): "" for path in paths}
        return CredentialFile(DOTENV, ".env", {"variables": variables, "paths": places}, used)

    def _aws(self, redactor: Redactor) -> CredentialFile | None:
        environ = self._spec.environ
        paths = [path for path in _aws_paths(environ) if self._signers and path.is_file()]
        if not paths:
            return None
        import configparser

        profiles: dict[str, dict[str, str]] = {}
        for path in reversed(paths):
            parser = configparser.RawConfigParser(strict=False)
            with contextlib.suppress(configparser.Error, RetapeError):
                parser.read_string(read_text(path))
            for section in parser.sections():
                profiles.setdefault(section.removeprefix("profile ").strip(), {}).update(parser[section])
        active = environ.get("AWS_PROFILE", "default")
        used = [
            name
            for name, profile in profiles.items()
            if name == active
            or profile.get(_AWS_KEYS[0]) in self._signers
            or profile.get("role_arn", "\0") in self._roles
        ]
        for name in used:
            if (source := profiles[name].get("source_profile")) in profiles and source not in used:
                used.append(source)
        sections = {name: _plain({key: profiles[name].get(key) for key in _AWS_SETTINGS}, redactor) for name in used}
        chosen = {"": {"AWS_PROFILE": active}} if "AWS_PROFILE" in environ else {}
        return CredentialFile(AWS, f"~/.aws/{paths[0].name}", sections | chosen, used=True)

    def _google_file(self, redactor: Redactor) -> CredentialFile | None:
        if not self._google or not (path := _google_path(self._spec)).is_file():
            return None
        try:
            fields = json.loads(read_text(path))
            settings = _plain({key: fields.get(key) for key in _GOOGLE_SETTINGS}, redactor)
        except (RetapeError, ValueError, AttributeError, RecursionError):
            return None
        return CredentialFile(GOOGLE, path.name, {"": settings}, used=True)


def stand_ins(files: list[CredentialFile], spec: SessionSpec) -> dict[str, str]:
    """The variables that take the place of those credential files that are missing here."""
    variables: dict[str, str] = {}
    for file in missing(files, spec):
        if file.used and file.kind == DOTENV:
            variables |= {name: value for name, value in _dotenv_stand_ins(file) if name not in spec.environ}
        elif file.used and spec.shares_files:
            with contextlib.suppress(OSError):  # A divergence then names the file.
                variables |= _aws_stand_in(file, spec) if file.kind == AWS else _google_stand_in(file)
    return variables


def path_variables(files: list[CredentialFile]) -> set[str]:
    """Those that named a credential file. A bare file name can pass for a secret, but no placeholder would open."""
    return {_GOOGLE_VARIABLE} if any(file.kind == GOOGLE for file in files) else set()


def stand_in_files(files: list[CredentialFile], spec: SessionSpec) -> dict[str, bytes]:
    """For code that opens a missing `.env` itself: each path from the working folder, with what to put there."""
    found: dict[str, bytes] = {}
    for file in missing(files, spec):
        if file.kind == DOTENV:
            lines = (f"{name}={value}\n" for name, value in _dotenv_stand_ins(file) if _PLAIN.fullmatch(value))
            paths = filter(_DOTENV_PATH.fullmatch, file.sections.get("paths", {}))
            found |= dict.fromkeys(paths, "".join(lines).encode())
    return found


def missing(files: list[CredentialFile], spec: SessionSpec) -> Iterator[CredentialFile]:
    for file in files:
        if file.kind == DOTENV:
            present = spec.shares_files and bool(_dotenv_paths(spec))
        elif file.kind == AWS:
            credentials, config = _aws_paths(spec.environ)
            present = (config if file.name.endswith("/config") else credentials).is_file()
        else:
            present = file.kind != GOOGLE or _google_path(spec).is_file()
        if not present:
            yield file


def _dotenv_stand_ins(file: CredentialFile) -> Iterator[tuple[str, str]]:
    for name, value in file.sections.get("variables", {}).items():
        is_setting = _DOTENV_SETTING.fullmatch(name) and _PLAIN.fullmatch(value)
        if is_safe_variable(name, for_variable(name) if is_setting else value):
            yield name, value


def _aws_stand_in(file: CredentialFile, spec: SessionSpec) -> dict[str, str]:
    credentials = config = ""
    for name, kept in file.sections.items():
        if _PLAIN.fullmatch(name):
            settings = {key: value for key, value in kept.items() if key in _AWS_SETTINGS and _PLAIN.fullmatch(value)}
            if settings.get("source_profile", name) == name:
                credentials += f"[{name}]\n" + "".join(f"{key} = {for_variable(key.upper())}\n" for key in _AWS_KEYS)
            if "source_profile" not in settings:
                settings.pop("role_arn", None)
            config += "[default]\n" if name == "default" else f"[profile {name}]\n"
            config += "".join(f"{key} = {value}\n" for key, value in settings.items())
    variables = {name: _published(text) for name, text in zip(_AWS_FILES, (credentials, config), strict=True)}
    profile = file.sections.get("", {}).get("AWS_PROFILE", "")
    return variables | (
        {"AWS_PROFILE": profile} if _PLAIN.fullmatch(profile) and "AWS_PROFILE" not in spec.environ else {}
    )


def _google_stand_in(file: CredentialFile) -> dict[str, str]:
    kept = file.sections.get("", {})
    fields = {key: value for key, value in kept.items() if key in _GOOGLE_SETTINGS}
    if fields.get("type") == "service_account":
        fields |= {"private_key_id": for_variable("private_key_id"), "private_key": _signing_key()}
    elif fields.get("type") == "authorized_user":
        fields = {key: for_variable(key) for key in ("client_id", "client_secret", "refresh_token")} | fields
    else:
        return {}
    return {_GOOGLE_VARIABLE: _published(json.dumps(fields))}


def _signing_key() -> str:
    """A key that no account has. Google's libraries parse it, and sign with it."""
    if (path := home() / "stand-ins" / "key.pem").exists():
        return path.read_text()
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    encoding = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    text = rsa.generate_private_key(65537, 2048).private_bytes(*encoding).decode()
    _published(text, path.name)
    return text


def _published(text: str, name: str | None = None) -> str:
    """The path of a file with this text. A parallel run sees all of it or none."""
    path = home() / "stand-ins" / (name or hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16])
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        (draft := path.with_name(os.urandom(8).hex())).write_text(text, errors="replace")
        draft.replace(path)
    return str(path)


def _plain(settings: Mapping[str, object], redactor: Redactor) -> dict[str, str]:
    return {
        name: value
        for name, value in settings.items()
        if isinstance(value, str) and _PLAIN.fullmatch(value) and redactor.text(value) == value
    }


def _dotenv_paths(spec: SessionSpec) -> list[Path]:
    """Not the empty ones, which users make for code that insists on the file."""
    start = Path(spec.cwd or "").absolute()
    for folder in (start, *start.parents):
        if paths := [path for name in _DOTENV_FILES if os.path.isfile(path := folder / name)]:
            return [path for path in paths if path.stat().st_size]
    return []


def _aws_paths(environ: Mapping[str, str]) -> list[Path]:
    return [
        Path(os.path.expanduser(environ.get(variable) or _home(environ) / ".aws" / name))
        for variable, name in _AWS_FILES.items()
    ]


def _google_path(spec: SessionSpec) -> Path:
    usual = _home(spec.environ) / ".config/gcloud/application_default_credentials.json"
    return Path(spec.cwd or "", spec.environ.get(_GOOGLE_VARIABLE) or usual)


def _home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or os.path.expanduser("~"))
