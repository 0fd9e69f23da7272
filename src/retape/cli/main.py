"""The `retape` command: finds the subcommand, and turns errors into a message and an exit code."""

from __future__ import annotations

import gc
import importlib
import os
import sys
from typing import NoReturn

import click

from retape.errors import FAILED, RetapeError
from retape.terminal import say
from retape.version import VERSION

# Each is the `command` of the module with its name. It returns its exit code, or None for 0.
SECTIONS = {
    "Record and replay": ("demo", "record", "replay", "learn", "serve", "mcp"),
    "Read and exchange": ("show", "diff", "export", "import"),
    "From incident to test": ("fork", "trial", "promote", "test", "merge"),
    "Custody": ("ls", "verify", "scan", "redact", "hold", "invalidate", "prune"),
    "This machine": ("doctor", "env"),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in SECTIONS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"retape.cli.{'import_' if cmd_name == 'import' else cmd_name}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = [(name, command) for name in names if (command := self.get_command(ctx, name))]
            with formatter.section(title):
                formatter.write_dl([(f"{name:10}", command.get_short_help_str(66)) for name, command in commands])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, message="retape %(version)s")
def retape() -> None:
    """Record an AI agent's run once, and replay it with no network.

    \b
    Examples:
      retape demo
      retape record refund.tape -- python agent.py
      retape replay refund.tape -- python agent.py
    """


def main() -> NoReturn:
    code = _run()
    gc.freeze()  # or Python would walk every object of a large cassette on its way out
    sys.exit(code)


def _run() -> int:
    try:
        code = retape.main(prog_name="retape", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return 130
    except RetapeError as error:
        say(str(error))
        return error.exit_code
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        say(f"{error.filename or 'the system refused'}: {error.strerror or error}. Correct that and try again.")
        return FAILED
    return int(code or 0)
