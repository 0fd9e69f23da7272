"""Help and shell completion."""

import shlex
import subprocess

import click
import pytest

from retape.cli.main import SECTIONS
from retape.cli.main import retape as group

COMMANDS = [name for names in SECTIONS.values() for name in names]


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.slow
def test_every_command_has_examples_that_it_accepts(retape, name):
    text = retape(name, "--help", expect=0).stdout
    assert "Example" in text
    command = group.get_command(click.Context(group), name)
    examples = [line for line in text.replace("\\\n", " ").splitlines() if line.strip().startswith(f"retape {name}")]
    flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    for example in examples:
        own = shlex.split(example.partition(" -- ")[0].partition(" | ")[0], comments=True)
        assert {word for word in own if word.startswith("--")} <= flags, example
    assert all(parameter.help for parameter in command.params if isinstance(parameter, click.Option))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("rep", "replay"), ("replay run.tape --iso", "--isolate"), ("replay run.tape --isolate o", "on off")],
)
def test_bash_completes_commands_flags_and_choices(retape, typed, offered):
    script = f"""
        eval "$(_RETAPE_COMPLETE=bash_source retape)"
        COMP_WORDS=(retape {typed}) COMP_CWORD={len(typed.split())}
        _retape_completion retape; echo "${{COMPREPLY[@]}}"
    """
    done = subprocess.run(["bash", "-c", script], env=retape.environ, capture_output=True, text=True)
    assert done.stdout.strip() == offered, done.stderr
