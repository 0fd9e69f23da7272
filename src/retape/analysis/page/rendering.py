"""Markdown, code and tables as trees, from which the page's script makes elements.

A tree holds only tags that are named here, and text. It has no attribute, so nothing in it can link, load or run.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from pathlib import PurePath
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename, get_lexer_by_name
from pygments.token import Token
from pygments.util import ClassNotFound

from retape.jsontext.values import Object, compact, obj, parse

type Tree = str | list[Any]
"""Text, or `["tag.class", child, ...]`."""

MARKDOWN = "markdown"
_MARKUP = re.compile(r"[*`|]|~~|\]\(|\b_|^\s*(?:#|>|[-+] |\d+[.)] )", re.MULTILINE)
_LETTER = re.compile(r"[^\W_]")
_PATH_FIELD = re.compile("path|file", re.IGNORECASE)
_LONGEST_CODE = 20_000
_TAGS = {"p", "ul", "li", "blockquote", "strong", "em", "s", "table", "thead", "tbody", "tr", "th", "td", "hr"}
_CLASSES = (
    (Token.Comment, "comment"),
    (Token.Keyword, "keyword"),
    (Token.Name.Tag, "key"),
    (Token.Name.Function, "key"),
    (Token.Name.Class, "key"),
    (Token.String, "string"),
    (Token.Number, "number"),
    (Token.Generic.Inserted, "inserted"),
    (Token.Generic.Deleted, "deleted"),
    (Token.Generic.Subheading, "comment"),
)


def rendered(text: str, language: str) -> Tree | None:
    """None if the text is best shown as it is."""
    if language == "json" and "\\n" in text and (tree := _fields(obj(parse(text)))):
        return tree
    if language != MARKDOWN:
        return ["pre", *spans] if (spans := _highlighted(text, language)) != [text] else None
    if not _MARKUP.search(text):
        return None
    try:
        tree = ["div.markdown", *_children(SyntaxTreeNode(_parser().parse(text)))]
    except RecursionError:
        return None
    # Markdown drops some text, such as the cells that a table has no column for.
    return tree if Counter(_LETTER.findall(text)) <= Counter(_LETTER.findall(_text_in(tree))) else None


def _fields(fields: Object) -> Tree | None:
    """An object that has text of several lines, such as a file for a tool to write, with those lines unescaped."""
    long = {name for name, value in fields.items() if isinstance(value, str) and "\n" in value.strip("\n")}
    if not long:
        return None
    paths = (value for name, value in fields.items() if _PATH_FIELD.search(name) and isinstance(value, str))
    language = _language_of(PurePath(next(paths, "")[-100:]).suffix)
    rows: list[Tree] = []
    for name, value in fields.items():
        spans = _highlighted(value, language) if name in long else _highlighted(compact(value), "json")
        rows.append(["div.long" if name in long else "div", ["dt", name], ["dd", ["pre", *spans]]])
    return ["dl.fields", *rows]


@cache
def _language_of(suffix: str) -> str:
    lexer = find_lexer_class_for_filename(f"file{suffix}") if suffix else None
    return lexer.aliases[0] if lexer and lexer.aliases else ""


def _text_in(tree: Tree) -> str:
    return tree if isinstance(tree, str) else " ".join(map(_text_in, tree[1:]))


def table(columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> Tree:
    head = ["thead", ["tr", *(["th", name] for name in columns)]]
    return ["div.wide", ["table", head, ["tbody", *(["tr", *map(_cell, row)] for row in rows)]]]


def _cell(value: Any) -> Tree:
    return ["td", value] if isinstance(value, str) else ["td.number", compact(value)]


@cache
def _parser() -> MarkdownIt:
    """Without the rules that hide text: HTML, link definitions, entities and escapes."""
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    parser.normalizeLink = lambda url: url  # type: ignore[method-assign]
    return parser.disable(["reference", "entity", "escape", "code", "lheading"])


def _children(node: SyntaxTreeNode) -> list[Tree]:
    return [tree for child in node.children for tree in _node(child)]


def _node(node: SyntaxTreeNode) -> list[Tree]:
    match node.type:
        case "text":
            return [node.content]
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "code_inline":
            return [["code", node.content]]
        case "fence":
            code = _highlighted(node.content, next(iter(node.info.split()), ""))
            return [["pre", ["span.comment", f"{node.info}\n"], *code] if node.info else ["pre", *code]]
        case "heading":
            return [["h4", *_children(node)]]
        case "link" | "image":
            address = " ".join(map(str, filter(None, map(node.attrs.get, ("href", "src", "title")))))
            return [["u", *_children(node)], ["span.comment", f" ({address})"]]
        case "ordered_list":  # A browser would number the items anew.
            items = (["li", ["span", item.info + item.markup], ["div", *_children(item)]] for item in node.children)
            return [["ol", *items]]
        case "table":
            return [["div.wide", ["table", *_children(node)]]]
    return [[node.tag, *_children(node)]] if node.tag in _TAGS else _children(node)


@cache
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None


@cache
def _class_of(token: Any) -> str:
    return next((name for family, name in _CLASSES if token in family), "")


def _highlighted(code: str, language: str) -> list[Tree]:
    lexer = _lexer(language) if language and len(code) <= _LONGEST_CODE else None
    tokens = [(_class_of(token), text) for _, token, text in lexer.get_tokens_unprocessed(code)] if lexer else []
    if "".join(text for _, text in tokens) != code:
        return [code]
    runs = ((name, "".join(text for _, text in run)) for name, run in groupby(tokens, lambda token: token[0]))
    return [[f"span.{name}", text] if name else text for name, text in runs]
