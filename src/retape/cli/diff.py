"""`retape diff`: compare the decisions of two runs."""

import click

from retape.cli import custody_options, options


@click.command()
@click.argument("a", type=click.Path(readable=False))
@click.argument("b", type=click.Path(readable=False))
@click.option("--json", "as_json", is_flag=True, help="Print the differences as JSON.")
@click.option("--html", metavar="FILE", type=click.Path(), help="Also write them as one self-contained page.")
@custody_options.plaintext
@click.option("--ignore-answer", is_flag=True, help="Do not compare the final answers.")
@options.identity
def command(
    a: str, b: str, as_json: bool, html: str | None, plaintext: bool, ignore_answer: bool, identity: tuple[str, ...]
) -> int:
    """Compare the decisions of two runs; exit 1 if they differ.

    Decisions are the tools called, their arguments and order, what was retrieved, and the final answer.

    \b
    Examples:
      retape diff before.tape after.tape
      retape diff before.tape after.tape --html diff.html
    """
    import json

    from retape.analysis.diff import diff_stories
    from retape.analysis.diff_json import diff_json
    from retape.analysis.diff_text import print_diff
    from retape.analysis.page import files, pages
    from retape.analysis.screen import Screen
    from retape.analysis.story import read_story
    from retape.settings.loading import load_settings
    from retape.store.access import check_plaintext
    from retape.store.reader import open_cassette

    settings = load_settings({"identity": identity})
    ours, theirs = (read_story(open_cassette(tape, settings.access)) for tape in (a, b))
    diff = diff_stories(ours, theirs, settings.ignore, answers=not ignore_answer)
    if html is not None:
        for story in (ours, theirs):
            check_plaintext(story.cassette, plaintext, html)
        files.write_page(html, pages.diff_page(diff))
    if as_json:
        print(json.dumps(diff_json(diff), indent=2))
    else:
        print_diff(diff, Screen())
    return 0 if diff.same_decisions else 1
