"""`retape serve`."""

import os
import re
from pathlib import Path

import click

from retape.cli import options, per_request
from retape.errors import DIVERGED, SettingsError
from retape.terminal import plural, printable


@click.command()
@click.option(
    "--mode",
    type=click.Choice(["record", "replay"]),
    default="replay",
    envvar="RETAPE_MODE",
    help="Fixed for the life of the service. The default is replay.",
)
@click.option(
    "--cassettes",
    metavar="DIR",
    default=".",
    envvar="RETAPE_CASSETTES",
    help="The folder or s3:// URL that holds the cassettes. The default is the current folder.",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:8080",
    envvar="RETAPE_LISTEN",
    help="The default is 127.0.0.1:8080. With port 0, the log names the one that was chosen.",
)
@click.option("--cassette", metavar="NAME", envvar="RETAPE_CASSETTE", help="Serve this one run, and no other.")
@click.option("--token", metavar="TEXT", help="Needed beyond loopback. RETAPE_TOKEN keeps it out of `ps`.")
@click.option("--token-file", metavar="FILE", type=click.Path(), help="Read the token from this file.")
@click.option("--expire", metavar="10m", default="10m", help="End a run that has made no request for this long.")
@click.option("--max-runs", metavar="1000", type=click.IntRange(1), default=1000, help="How many may be open at once.")
@click.option("--share-ca", metavar="FILE", type=click.Path(), help="Copy the CA's certificate here, for clients.")
@per_request.flags
@click.option(
    "--publish",
    "published",
    metavar="[ADDRESS:]PORT[:SERVER_PORT]",
    multiple=True,
    help="With --per-request: where clients connect, and the server's port.",
)
@click.option("--server", metavar="HOST", help="With --per-request: the server's host. The default is 127.0.0.1.")
@options.force
@options.report
@click.option("--pace", metavar="X", help="Keep the recorded timing, times X.")
@click.option("--order", type=click.Choice(["strict", "any"]), help="With any, steps may come in any order.")
@options.upstream_ca
@options.client_certs
@options.labels
@options.trust
@options.identity
@options.sign_key
@options.recipients
@options.keep
def command(
    mode: str,
    cassettes: str,
    listen: str,
    cassette: str | None,
    token: str | None,
    token_file: str | None,
    expire: str,
    max_runs: int,
    share_ca: str | None,
    force: bool,
    report: str | None,
    published: tuple[str, ...],
    server: str | None,
    **flags: object,
) -> int:
    """Run the proxy as a service, with a control API on the same port.

    With --cassette it serves one run: SIGTERM seals or reports it, and the exit code is 0, or 123 if it diverged.

    \b
    Examples:
      retape serve --mode replay --cassettes tests/cassettes --listen 127.0.0.1:8080
      retape serve --mode record --cassettes . --cassette refund
      retape serve --mode record --cassettes tapes --per-request --publish 8000:8001
    """
    from retape.cli.output import check_writable, write_json
    from retape.matching.wording import summary
    from retape.service.modes import RunRequest
    from retape.service.server import ServiceSpec, serve
    from retape.settings.loading import load_settings

    recording = per_request.read(flags, cassettes, published, {"--publish": published, "--server": server})
    if recording is not None and (mode != "record" or cassette or len(published) > 1):
        raise click.UsageError("--per-request needs --mode record and one --publish, and names each cassette itself.")
    if server is not None and not re.fullmatch(r"[\w.-]+|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*", server):
        raise click.UsageError("--server takes a host alone. The server's port is the last part of --publish.")
    if cassette is None and (force or report):
        raise click.UsageError("--force and --report are for a single run. Name it with --cassette.")
    single = None if cassette is None else RunRequest(cassette, force=force)
    plan = ServiceSpec(mode, cassettes, listen, single, _token(token, token_file), _seconds(expire), max_runs, share_ca)
    if recording is not None:
        from retape.production.sidecar import serve_beside

        serve_beside(recording, server or "127.0.0.1", plan, load_settings(flags))
        return 0
    check_writable(report, not_over=os.path.join(cassettes, f"{(cassette or '').removesuffix('.tape')}.tape"))
    ended = serve(plan, load_settings(flags))
    if ended is None:
        return 0
    if report is not None:
        write_json(report, ended.report.to_json())
    # stderr is the log, whose every line is JSON.
    recorded = f"recorded {plural(ended.report.events, 'event')} to {ended.location}"
    click.echo(printable(f"retape: {recorded if mode == 'record' else summary(ended.report)}"))
    return DIVERGED if ended.report.divergences else 0


def _token(given: str | None, file: str | None) -> str | None:
    from retape.textfile import read_text

    # It is no variable of the agent's, so a cassette must not list it among those.
    inherited = os.environ.pop("RETAPE_TOKEN", None) or None
    token = given if given is not None else read_text(Path(file)).strip() if file else inherited
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise SettingsError("the token is empty, or has a space or a letter outside ASCII. Try: openssl rand -hex 16")
    return token


def _seconds(text: str) -> float:
    from retape.settings.loading import duration

    try:
        seconds = duration(text)
    except ValueError:
        seconds = 0
    if not seconds:
        raise SettingsError(f"--expire is {text!r}, but it must be a duration such as 30s, 10m or 2h.")
    return seconds
