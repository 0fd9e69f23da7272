"""`retape env`."""

import json
import os
import re
import shlex
from collections.abc import Callable
from urllib.parse import urlsplit

import click

from retape.errors import InputError, RetapeError
from retape.terminal import warn

_DEFAULT_PROXY = "http://127.0.0.1:8080"
_LINES: dict[str, Callable[[str, str], str]] = {
    "sh": lambda name, value: f"export {name}={shlex.quote(value)}",
    "fish": lambda name, value: f"set -gx {name} '{re.sub(r"['\\]", r'\\\g<0>', value)}'",
    "powershell": lambda name, value: f"$env:{name} = '{re.sub("['‘’‚‛]", r'\g<0>\g<0>', value)}'",
    "env": lambda name, value: f"{name}={value}",
}


@click.command()
@click.option("--proxy", metavar="URL", help="A service, or the proxy URL of a run. It is asked for its CA.")
@click.option(
    "--format",
    "form",
    type=click.Choice([*_LINES, "json"]),
    default="sh",
    help="env is NAME=VALUE lines, for `docker run --env-file` and $GITHUB_ENV. The default is sh.",
)
def command(proxy: str | None, form: str) -> None:
    """Print the variables that lead a client to `retape serve`.

    Without --proxy they name http://127.0.0.1:8080 and this user's CA. With it they include, in replay,
    placeholders for the keys that the recording had.

    \b
    Examples:
      eval "$(retape env)"
      retape env --proxy http://127.0.0.1:8080 --format env > agent.env
    """
    from retape.service.variables import service_variables

    url = _DEFAULT_PROXY if proxy is None else _checked(proxy)
    certificate, placeholders = (None, {}) if proxy is None else _ask(url)
    variables = service_variables(url, certificate, placeholders, os.environ)
    if form == "json":
        click.echo(json.dumps(variables, indent=2))
        return
    for name, value in variables.items():
        if form == "env" and ("\n" in value or "\r" in value):
            raise InputError(f"{name} has a line break, which an env file cannot hold. Use --format sh.")
    click.echo("\n".join(_LINES[form](name, value) for name, value in variables.items()))


def _checked(proxy: str) -> str:
    url = (proxy if "://" in proxy else f"http://{proxy}").rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme == "http" and parts.hostname and parts.port != 0 and url == f"http://{parts.netloc}"
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", url):
        raise InputError("--proxy must be http://HOST:PORT, or a run's http://USER:PASSWORD@HOST:PORT.")
    return url


def _ask(url: str) -> tuple[bytes | None, dict[str, str]]:
    """The service's CA, and the placeholders of the run that `url` selects."""
    import httpx

    from retape.service.ports import is_loopback

    parts = urlsplit(url)
    place = parts.netloc.rpartition("@")[2]
    try:
        certificate, run = (httpx.get(url + path, trust_env=False, verify=False) for path in ("/ca.pem", "/run"))
    except httpx.TransportError as error:
        if not is_loopback(parts.hostname or ""):
            raise RetapeError(f"cannot reach Retape at {place}: {error}. Start `retape serve` there first.") from None
        warn(f"nothing answers at {place} yet, so these variables name this user's CA, and no placeholders.")
        return None, {}
    if run.status_code == 401:
        warn("that URL selects no open run, so its requests will be refused. POST /runs gives one that does.")
        return certificate.content, {}
    try:
        return certificate.content, {name: str(value) for name, value in run.json()["placeholders"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise RetapeError(f"{place} answered {run.status_code}, and not as Retape does. Check the URL.") from None
