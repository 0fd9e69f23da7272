"""The environment variables that change what tools print. Under `CI`, for one, pytest does not shorten its summary."""

from __future__ import annotations

import re
from collections.abc import Mapping

_NAMES = ("CI", "CONTINUOUS_INTEGRATION", "BUILD_NUMBER", "GITHUB_ACTIONS", "GITLAB_CI",
          "COLUMNS", "NO_COLOR", "FORCE_COLOR", "CLICOLOR_FORCE", "PY_COLORS", "LANG")  # fmt: skip
_PLAIN = re.compile(r"(?:\w[\w.@-]{0,31})?", re.ASCII)


def output_variables(environ: Mapping[str, str]) -> dict[str, str | None]:
    """Each one's value, or None if it is unset. One that holds more than a short word is left out."""
    return _listed({name: environ.get(name) for name in _NAMES})


def with_output_variables(environ: Mapping[str, str], recorded: Mapping[str, str | None]) -> dict[str, str]:
    """`environ` with these variables as they were recorded. A cassette has no say over any other."""
    return {name: value for name, value in {**environ, **_listed(recorded)}.items() if value is not None}


def _listed(variables: Mapping[str, str | None]) -> dict[str, str | None]:
    return {name: value for name, value in variables.items() if name in _NAMES and _PLAIN.fullmatch(value or "")}
