"""`retape doctor`, `retape env` and `retape demo`: the commands for setting up on a machine."""

import json
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import click
import httpx

from retape.cli import options
from retape.demo.script import run_demo
from retape.doctor.checks import Status, run_checks
from retape.errors import InputError, RetapeError
from retape.proxy.authority import Authority
from retape.proxy.route import is_loopback
from retape.service.variables import service_variables
from retape.settings.loading import load_settings
from retape.terminal import one_line, warn


@click.command()
@options.isolate
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def doctor_command(isolate: str | None, as_json: bool) -> int:
    """Check this machine and its language runtimes.

    Tries isolation, then has each runtime on PATH make an HTTPS request that Retape answers over loopback.
    Exits 1 if a check fails. Missing isolation fails only with --isolate on.

    \b
    Examples:
      retape doctor
      retape doctor --isolate on --json
    """
    settings = load_settings({"isolate": isolate})
    authority = Authority.load()
    checks = []
    for check in run_checks(authority, settings.isolate):
        checks.append(check)
        if not as_json:
            subject = f"{check.name} {check.version or ''}"
            click.echo(one_line(f"{check.status:8}{subject:18} {check.detail}"))
    passed = all(check.status != Status.FAILED for check in checks)
    if as_json:
        findings = {
            "ok": passed,
            "isolation": "namespace" if checks[0].status == Status.OK else "variables",
            "certificate": str(authority.certificate),
            "checks": [check._asdict() for check in checks],
        }
        click.echo(json.dumps(findings, indent=2))
    else:
        click.echo(one_line(f"Retape's CA certificate is {authority.certificate}"))
    return 0 if passed else 1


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
def env_command(proxy: str | None, form: str) -> None:
    """Print the variables that lead a client to `retape serve`.

    Without --proxy they name http://127.0.0.1:8080 and this user's CA. With it they include, in replay,
    placeholders for the keys that the recording had.

    \b
    Examples:
      eval "$(retape env)"
      retape env --proxy http://127.0.0.1:8080 --format env > agent.env
    """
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


@click.command()
def demo_command() -> None:
    """See a recording, a replay and a divergence. Needs no key or network.

    \b
    Examples:
      retape demo
    """
    with TemporaryDirectory() as folder:
        run_demo(Path(folder))
