"""Every error that Retape explains to its user.

RetapeError                 exit 125: Retape could not do the job
├── CassetteError           missing, foreign, damaged, untrusted, invalidated, in the way, unwritable
├── SettingsError           a flag, a RETAPE_* variable or retape.toml is wrong
├── InputError              any other file or value from the user is wrong
├── LimitError              a request is past a stated limit
└── CommandError            exit 126 or 127: the wrapped command cannot start

A message names what happened, where, and what to do next. `cli.main` alone prints it.
"""

DIVERGED = 123
FAILED = 125


class RetapeError(Exception):
    exit_code = FAILED


class CassetteError(RetapeError):
    pass


class SettingsError(RetapeError):
    pass


class InputError(RetapeError):
    pass


class LimitError(RetapeError):
    pass


class CommandError(RetapeError):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code
