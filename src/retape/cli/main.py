"""The `retape` command: finds the subcommand, and turns errors into a message and an exit code."""

from __future__ import annotations

import atexit
import importlib
import os
import sys
from typing import NoReturn

import click

from retape.cli.streams import protect_streams
from retape.errors import FAILED, RetapeError
from retape.terminal import say
from retape.version import VERSION

SECTIONS = {
    "Record and replay": ("demo", "record", "replay", "update", "accept", "learn", "serve", "mcp"),
    "Read and exchange": ("show", "diff", "export", "import", "migrate"),
    "From incident to test": ("fork", "trial", "promote", "test", "merge"),
    "Custody": ("ls", "verify", "scan", "redact", "hold", "invalidate", "prune"),
    "This machine": ("doctor", "env"),
}
_HIDDEN = ("pytest-plugin",)
# A module is imported only when its command runs. A command returns its verdict's exit code, or None if it has none.
# These modules have a NAME_command for each name. Any other is the `command` of the module with its name.
_SHARED_MODULES: dict[str, tuple[str, ...]] = {
    "interchange": ("export", "import"),
    "custody": ("ls", "verify", "scan", "redact", "hold", "invalidate", "prune"),
    "machine": ("doctor", "env", "demo"),
    "cases": ("promote", "test", "merge"),
    "reading": ("show", "diff"),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in SECTIONS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (*self.list_commands(ctx), *_HIDDEN):
            return None
        shared = next((module for module, names in _SHARED_MODULES.items() if cmd_name in names), None)
        module = importlib.import_module(f"retape.cli.{shared or cmd_name.replace('-', '_')}")
        command: click.Command = getattr(module, f"{cmd_name}_command" if shared else "command")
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
    stdout = protect_streams()
    exit_codes: list[int] = []
    atexit.register(_leave, exit_codes)  # The first to be registered is the last to run.
    code = _run()
    sys.stdout.flush()
    error = stdout.error if stdout else None
    if isinstance(error, BrokenPipeError):
        # The reader left, as `head` does. A verdict stands; a command that only prints ends as by SIGPIPE.
        code = 141 if code is None else code
    elif error is not None:
        say(f"cannot write to standard output: {error.strerror}. Send it somewhere else.")
        code = code or FAILED
    exit_codes.append(code or 0)
    sys.exit(code)


def _leave(exit_codes: list[int]) -> None:
    """End the process once its threads and exit handlers have, without freeing every module and event first."""
    if exit_codes:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_codes[0])


def _run() -> int | None:
    """Run the command. Reporting its failure must work with no file descriptor left, and so with no import."""
    try:
        code: int | None = retape.main(prog_name="retape", standalone_mode=False)
    except click.ClickException as error:
        try:
            error.show()
        except (OSError, ImportError):  # click imports modules to lay out the usage line
            say(error.message)
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return 130
    except RetapeError as error:
        say(str(error))
        return error.exit_code
    except OSError as error:
        say(f"{error.filename or 'the system refused'}: {error.strerror or error}. Correct that and try again.")
        return FAILED
    except Exception as error:
        # Python would exit 1, which is a verdict.
        sys.excepthook(type(error), error, error.__traceback__)
        say(f"internal error: {type(error).__name__}. This is a bug in Retape.")
        return FAILED
    return code
