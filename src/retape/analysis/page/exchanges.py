"""The passages of a step that is no model's turn: a query, a mail, a server's request, or any other call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from retape.analysis.command_summaries import redis_words
from retape.analysis.page import images
from retape.analysis.page.contents import PageContents
from retape.analysis.page.rendering import Tree, table
from retape.dialects.plain import arguments_of, as_text, message_value, result_of
from retape.jsontext.values import Object, array, obj, objects, parse, parse_body, string
from retape.store.body import WHOLE_LIMIT, Body
from retape.store.commands import is_setup
from retape.store.events import Event, Kind, header
from retape.store.inbound import SERVER

_MOST_ROWS = 500


def exchange_passages(event: Event, contents: PageContents) -> list[int]:
    scheme, response = event.request.origin.scheme, event.response
    if event.request.origin == SERVER and response and (url := header(response.headers, "retape-url")):
        name = f"{event.operation.partition(' ')[0]} /{url.split('/', 3)[-1]}"
        return [contents.passage("inbound", _content(response.body), name)]
    asked = arguments_of(event, WHOLE_LIMIT) | {"messages": None} | ({"query": None} if is_setup(event.request) else {})
    asked = {name: value for name, value in asked.items() if value is not None}
    told = request_passages(scheme, next(iter(asked.values())) if len(asked) == 1 else asked, contents, event.kind)
    if picture := images.image_in(event.request.body):
        told.append(contents.passage("request", "an image", pictures=[picture]))
    if response and scheme == "postgres" and (rows := _rows(response.body, contents)) is not None:
        told.append(rows)
    elif response and (result := result_of(event, WHOLE_LIMIT)) is not None:
        label = "error" if response.status >= 400 else "response"
        told.append(contents.passage(label, result, pictures=filter(None, [images.image_in(response.body)])))
    return told + [contents.passage(each.sender.value, message_value(each, WHOLE_LIMIT)) for each in event.messages]


def request_passages(scheme: str, asked: Any, contents: PageContents, kind: str) -> list[int]:
    fields = obj(asked)
    if scheme == "postgres" and (sql := string(fields, "sql")):
        rest = {name: value for name, value in fields.items() if name not in ("sql", "parameters")}
        told = [contents.passage("query", sql, language="postgresql")]
        if values := array(fields, "parameters"):
            tree = table([f"${number}" for number in range(1, len(values) + 1)], [values])
            told.append(contents.passage("values", values, tree=tree))
        return told + ([contents.passage("request", rest)] if rest else [])
    if scheme == "redis" and list(fields) == ["arguments"]:
        return [contents.passage("arguments", redis_words(fields), language="text")]
    if scheme == "smtp" and "headers" in fields:
        envelope = {f"envelope {name}": fields[name] for name in ("from", "to") if name in fields}
        return [contents.passage("mail", fields, tree=["div.mail", *_mail(fields, envelope)])]
    return [contents.passage("outbound" if kind == Kind.OUTPUT else "request", asked)] if asked else []


def _content(body: Body) -> str:
    text = None if body.is_large else as_text(body.read())
    return f"{body.size:,} bytes" if text is None else text


def _rows(body: Body, contents: PageContents) -> int | None:
    """A result as a table. None if the answer is anything else."""
    lines = [parse_body(body)] if body.chunk_count < 2 else []
    if not any(lines) and not body.is_large:
        lines = [parse(line) for line in body.read().splitlines()]
    rows = [row for line in lines for row in objects(line, "rows")]
    if not rows or any("error" in obj(line) for line in lines):
        return None
    columns = list(dict.fromkeys(name for row in rows for name in row))
    tree: list[Tree] = ["div", table(columns, ([row.get(name) for name in columns] for row in rows[:_MOST_ROWS]))]
    if len(rows) > _MOST_ROWS:
        tree.append(["p.notice", f"{len(rows) - _MOST_ROWS:,} more rows are under Source."])
    return contents.passage("rows", lines[0] if len(lines) == 1 else lines, string(lines, -1, "complete"), tree=tree)


def _mail(part: Object, envelope: Object) -> Iterator[Tree]:
    """Its headers and text, and those of each part. HTML is shown as its source."""
    facts: Object = {name: part[name] for name in ("type", "size", "sha256") if name in part}
    facts |= {"content": "binary, under Source"} if "bytes" in part else {}
    fields = envelope | obj(part, "headers") | facts
    yield ["dl", *(["div", ["dt", name], ["dd", _listed(value)]] for name, value in fields.items())]
    if text := string(part, "text"):
        yield ["p", text]
    for inner in objects(part, "parts"):
        yield ["blockquote", *_mail(inner, {})]


def _listed(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
