"""Adding rules to retape.toml. All that the file holds stays as it is."""

from __future__ import annotations

import codecs
import os
import shutil
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

import tomlkit
from tomlkit.items import Array

from retape.errors import SettingsError
from retape.learn.proposals import Table
from retape.textfile import decode_text

type Tables = Mapping[str, Sequence[Table]]
"""By the kind of rule, such as `ignore`."""


def spelled(rules: Tables) -> str:
    return "\n".join(
        f"[[{kind}]]\n" + "".join(f"{key} = {_value(value)}\n" for key, value in table.items())
        for kind, tables in rules.items()
        for table in tables
    )


def add_rules(file: Path, rules: Tables) -> None:
    file = file.resolve()
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        data = file.read_bytes() if file.exists() else b""
        mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        draft.write_bytes(mark + _extended(decode_text(data, str(file)) if data else "", rules).encode())
        if file.exists():
            shutil.copymode(file, draft)
        draft.replace(file)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise SettingsError(f"cannot write {file}: {error.strerror}. Add these yourself:\n\n{spelled(rules)}") from None


def _extended(text: str, rules: Tables) -> str:
    gap = "" if not text.strip() else "\n" if text.endswith("\n") else "\n\n"
    longer = text + (gap + spelled(rules)).replace("\n", "\r\n" if "\r\n" in text else "\n")
    try:
        tomllib.loads(longer)
    except tomllib.TOMLDecodeError:  # the file has `ignore = [...]`, which [[ignore]] cannot go on from
        document = tomlkit.parse(text)
        inline = {kind for kind in rules if isinstance(document.get(kind), Array)}
        for kind in inline:
            for table in rules[kind]:
                (item := tomlkit.inline_table()).update(table)
                document[kind].append(item)
        rest = {kind: tables for kind, tables in rules.items() if tables and kind not in inline}
        return _extended(tomlkit.dumps(document), rest) if inline and rest else tomlkit.dumps(document)
    return longer


def _value(value: str | bool | list[str]) -> str:
    if not isinstance(value, str):
        return tomlkit.item(value).as_string()
    return tomlkit.string(value, literal="\\" in value and "'" not in value and value.isprintable()).as_string()
