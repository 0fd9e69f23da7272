"""Prints, one a line, the commands, flags, extras and public Python names of the Retape that is installed."""

import contextlib
import inspect
import os
import re
import sys
from importlib.metadata import distribution

import retape
import retape.client

package = distribution("retape")
main = package.entry_points.select(group="console_scripts")["retape"].load()


def help_of(*command):
    """The command's --help, from a fork of this process, which is much quicker than a new one."""
    sys.stdout.flush()
    reading, writing = os.pipe()
    if os.fork() == 0:
        os.dup2(writing, 1)
        sys.argv = ["retape", *command, "--help"]
        with contextlib.suppress(SystemExit):
            main()
        sys.stdout.flush()
        os._exit(0)
    os.close(writing)
    with open(reading) as output:
        return output.read()


def print_names(path, value):
    print("python", path)
    if inspect.isfunction(value):
        for number, parameter in enumerate(inspect.signature(value).parameters.values()):
            place = number if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
            print("parameter", path, parameter.name, place)
    elif inspect.isclass(value):
        for name in vars(value):
            # Only the service builds a Run.
            if not name.startswith("_") or (name in ("__init__", "__enter__") and path != "Run"):
                print_names(f"{path}.{name}", getattr(value, name))


commands = re.findall(r"^  ([a-z]+)  +\S", help_of(), re.MULTILINE)
for command in [(), *zip(commands)]:
    print("command", *command)
    for line in re.findall(r"^  (-\S.*?)(?:  |$)", help_of(*command).partition("Options:")[2], re.MULTILINE):
        for flag in re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", line):
            print("flag", *command, flag)
            for choices in re.findall(r"\[([\w|-]+\|[\w-]+)\]", line):
                print(*(f"choice {command} {flag} {choice}" for choice in choices.split("|")), sep="\n")
print(*(f"extra {name}" for name in package.metadata.get_all("Provides-Extra")), sep="\n")
print(*(f"entry {point.group} {point.name}" for point in package.entry_points), sep="\n")
for name in retape.__all__:
    print_names(name, getattr(retape, name))
for name in ("Client", "Run", "Diverged", "ServiceError"):
    print_names(name, getattr(retape.client, name))
