"""`retape scan`."""

import json
import os

import click

from retape.cli import custody_options, options
from retape.terminal import one_line, plural, say


@click.command()
@click.argument("tapes", metavar="TAPE...", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("--allow", "scan_allow", metavar="REGEX", multiple=True, help="Pass over values that match this whole.")
@options.identity
@custody_options.as_json
def command(tapes: tuple[str, ...], as_json: bool, **flags: object) -> int:
    """Report what still looks sensitive in cassettes.

    Looks for keys, the values of secret variables, personal data, and whatever today's [[redact]] rules
    would take out. Exits 1 if it finds any. A folder stands for all the cassettes below it.

    \b
    Examples:
      retape scan refund.tape
      retape scan cassettes/ --allow '.*@example\\.com'
    """
    from retape.analysis.scan import scan
    from retape.errors import CassetteError
    from retape.settings.loading import load_settings
    from retape.store.library import cassettes_at
    from retape.store.reader import open_cassette

    settings = load_settings(flags)
    locations = [location for tape in tapes for location in cassettes_at(tape)]
    if not locations:
        raise CassetteError(f"there are no cassettes (*.tape) in {', '.join(tapes)}. Check the path.")
    documents = []
    for location in locations:
        for finding in scan(open_cassette(location, settings.access), settings, os.environ):
            documents.append({"cassette": location, **finding.to_json()})
            if not as_json:
                place = finding.part if finding.seq is None else f"step {finding.seq} {finding.part}"
                click.echo(one_line(f"{location}: {place}: {finding.what}: {finding.hint}"))
    if as_json:
        click.echo(json.dumps({"ok": not documents, "findings": documents}, indent=2))
    if not documents:
        say(f"nothing looks sensitive in {plural(len(locations), 'cassette')}")
        return 0
    say(
        f"found {plural(len(documents), 'value')} that may be sensitive.\n"
        "  To take them out, add [[redact]] rules to retape.toml and run: retape redact TAPE NEW\n"
        "  To keep one, pass --allow REGEX, or list it under scan_allow in retape.toml."
    )
    return 1
