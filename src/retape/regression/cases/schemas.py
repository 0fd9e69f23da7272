"""JSON Schemas for arguments. A `$ref` is never fetched.

jsonschema is slow to import and most cases have no schema, so it is imported where it is used.
"""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any

from retape.analysis.figures import clip
from retape.jsontext.paths import spell
from retape.tables import Table
from retape.textfile import read_text

_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def read_schema(table: Table, folder: Path) -> Any:
    """The key `schema`: a table, JSON text, or the path of a JSON file."""
    schema = table.values.get("schema")
    if isinstance(schema, str):
        try:
            schema = json.loads(schema if schema.lstrip().startswith("{") else read_text(folder / schema))
        except (ValueError, RecursionError) as error:
            raise table.error(f"'schema' is not JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise table.error("'arguments_of' needs a 'schema': a table, JSON text, or the path of a JSON file.")
    text = json.dumps(schema, default=str)
    if problem := flaw(text):
        raise table.error(f"'schema' is not a JSON Schema: {problem}")
    return json.loads(text)


@functools.lru_cache(maxsize=1024)
def flaw(text: str) -> str | None:
    """What is wrong with a schema. Many cases share one, and checking it is slow."""
    from jsonschema import SchemaError

    schema = json.loads(text)
    try:
        _validator_class(schema).check_schema(schema)
    except SchemaError as error:
        return clip(error.message, 200)
    return None


def violation(value: Any, schema: Any) -> str | None:
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = _validator_class(schema)
    try:
        error = best_match(kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER).iter_errors(value))
    except Unresolvable as missing:
        return f"the schema refers to {missing.ref}, which is not in it. Put that under $defs"
    return None if error is None else f"{spell(error.absolute_path) or 'the arguments'}: {clip(error.message, 200)}"


def inferred(value: dict[str, Any]) -> dict[str, Any]:
    properties = {name: {"type": _TYPES[type(each)]} for name, each in value.items() if each is not None}
    return {"type": "object", "required": list(properties), "properties": properties}


def _validator_class(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators

    named = isinstance(schema.get("$schema"), str)
    return validators.validator_for(schema, Draft202012Validator) if named else Draft202012Validator
