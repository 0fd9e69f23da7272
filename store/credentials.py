"""How to reach S3, from the variables and files that AWS's own tools read."""

from __future__ import annotations

import configparser
import os
from collections.abc import Mapping

from retape.errors import CassetteError

# With any of these, obstore finds credentials by itself without asking the instance metadata service.
_SOURCES = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)


def s3_configuration(environ: Mapping[str, str]) -> dict[str, str]:
    """What obstore must be told besides the variables that it reads."""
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
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(os.path.expanduser(path), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        raise CassetteError(f"{path} is not a file of AWS profiles. Correct it.") from None
    return next((dict(parser[name]) for name in names if name in parser), {})
