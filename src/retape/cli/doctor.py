"""`retape doctor`."""

import click

from retape.cli import options
from retape.terminal import one_line


@click.command()
@options.isolate
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def command(isolate: str | None, as_json: bool) -> int:
    """Check this machine and its language runtimes.

    Tries isolation, then has each runtime on PATH make an HTTPS request that Retape answers over loopback.
    Exits 1 if a check fails. Missing isolation fails only with --isolate on.

    \b
    Examples:
      retape doctor
      retape doctor --isolate on --json
    """
    import json

    from retape.doctor.checks import Status, run_checks
    from retape.proxy.authority import Authority
    from retape.settings.loading import load_settings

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
