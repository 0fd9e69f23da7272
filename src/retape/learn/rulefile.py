"""Adding rules to retape.toml. All that the file holds stays as it is."""

from __future__ import annotations

import codecs
import os
import shutil
import tomllib
from collections.abc import Sequence
from pathlib import Path

import tomlkit

from retape.errors import SettingsError
from retape.learn.proposals import Table
from retape.textfile import decode_text


def spelled(tables: Sequence[Table]) -> str:
    blocks = ["".join(f"{key} = {_string(value)}\n" for key, value in table.items()) for table in tables]
    return "\n".join(f"[[ignore]]\n{block}" for block in blocks)


def add_rules(file: Path, tables: Sequence[Table]) -> None:
    file = file.resolve()
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        data = file.read_bytes() if file.exists() else b""
        mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        draft.write_bytes(mark + _extended(decode_text(data, str(file)) if data else "", tables).encode())
        if file.exists():
            shutil.copymode(file, draft)
        draft.replace(file)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise SettingsError(
            f"cannot write {file}: {error.strerror}. Add these yourself:\n\n{spelled(tables)}"
        ) from None


def _extended(text: str, tables: Sequence[Table]) -> str:
    gap = "" if not text.strip() else "\n" if text.endswith("\n") else "\n\n"
    longer = text + (gap + spelled(tables)).replace("\n", "\r\n" if "\r\n" in text else "\n")
    try:
        tomllib.loads(longer)
    except tomllib.TOMLDecodeError:  # the file has `ignore = [...]`, which [[ignore]] cannot go on from
        document = tomlkit.parse(text)
        for table in tables:
            (inline := tomlkit.inline_table()).update(table)
            document["ignore"].append(inline)
        return tomlkit.dumps(document)
    return longer


def _string(text: str) -> str:
    return tomlkit.string(text, literal="\\" in text and "'" not in text and text.isprintable()).as_string()
