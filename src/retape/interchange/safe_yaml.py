"""YAML as plain data. No tag runs code, and depth and aliases are counted before anything is built."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import yaml

from retape.dialects.loose import array, dig
from retape.interchange.fields import Malformed
from retape.interchange.source import DEPTH_LIMIT, SourceFile, too_deep

if TYPE_CHECKING:
    _Base = yaml.SafeLoader
else:
    _Base = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_TAG = "tag:yaml.org,2002:"
_NODE_SIZE = 16
_LONGEST_NUMBER = 100


class _Loader(_Base):
    """Also reads the few Python tags that vcrpy has written over the years, as the data that they wrap."""


def _text(loader: _Loader, node: Any) -> str:
    return str(loader.construct_scalar(node))


def _integer(loader: _Loader, node: Any) -> int | str:
    # A long number in base 60 takes quadratic time.
    return loader.construct_yaml_int(node) if len(node.value) <= _LONGEST_NUMBER else _text(loader, node)


def _sequence(loader: Any, node: Any) -> Any:
    return loader.construct_sequence(node, deep=True)


def _first_argument(loader: _Loader, node: Any) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return dig(loader.construct_sequence(node, deep=True), 0)
    fields = loader.construct_mapping(node, deep=True)
    return dig(array(fields, "args") or array(fields, "state"), 0)


def _refuse(loader: _Loader, node: Any) -> None:
    raise Malformed(
        f"line {node.start_mark.line + 1} has the tag {node.tag.replace(_TAG, '!!')[:80]}, and only plain data is read"
    )


for _name in ("python/str", "python/unicode", "timestamp", "value"):
    _Loader.add_constructor(_TAG + _name, _text)
for _name in (
    "new:_io.BytesIO", "apply:builtins.iter", "apply:builtins.bytearray", "new:multidict._multidict.istr",
    "apply:multidict._multidict.istr",
):  # fmt: skip
    _Loader.add_constructor(f"{_TAG}python/object/{_name}", _first_argument)
_Loader.add_constructor(_TAG + "python/tuple", _sequence)
_Loader.add_constructor(_TAG + "int", _integer)
_Loader.add_multi_constructor("", lambda loader, suffix, node: _refuse(loader, node))


def load_yaml(text: str, source: SourceFile) -> Any:
    try:
        _measure(text, source)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in (error.problem or ""):  # libyaml scans ahead, and has a limit of its own
            raise too_deep() from None
        raise Malformed(f"its YAML breaks at line {error.problem_mark.line + 1 if error.problem_mark else 1}") from None
    except RecursionError:
        raise too_deep() from None
    except (yaml.YAMLError, ValueError, TypeError, LookupError, OverflowError):
        raise Malformed("it holds a character or a tagged value that YAML does not allow") from None


def _measure(text: str, source: SourceFile) -> None:
    """Each alias is charged as a copy of what it names."""
    anchors: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int, int]] = []
    size = deepest = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size, deepest))
            size, deepest = size + _NODE_SIZE, len(opened)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, outer = opened.pop()
            anchors[anchor] = size - before, deepest - len(opened)
            deepest = max(deepest, outer)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = _NODE_SIZE + len(event.value), 0
            size += _NODE_SIZE + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise Malformed("it has an alias that names nothing, or names what holds it")
            copied, height = anchors[event.anchor]
            source.spend(copied)
            size, deepest = size + copied, max(deepest, len(opened) + height)
        if deepest > DEPTH_LIMIT:
            raise too_deep()
