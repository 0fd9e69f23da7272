"""A statement, a Redis command or a mail, and its answer, in the few words that a list of steps has room for."""

from __future__ import annotations

import shlex
from typing import Any

from retape.jsontext.values import Object, array, compact, obj, string


def asked_in_short(scheme: str, request: Object) -> Any:
    """Text, or the request itself if it has no shorter form."""
    if scheme == "postgres" and (sql := string(request, "sql")):
        return f"{sql} {compact(values)}" if (values := array(request, "parameters")) else sql
    if scheme == "redis" and list(request) == ["arguments"]:
        return redis_words(request)
    if scheme == "smtp" and "headers" in request:
        recipients = ", ".join(map(str, array(request, "to")))
        return f"to {recipients}: {string(request, 'headers', 'subject') or 'no subject'}"
    return request


def answer_in_short(answer: Any) -> Any:
    """An error's message, Postgres's command tag, or the server's reply."""
    said = string(answer, "error", "message") or string(answer, "complete")
    return said or obj(answer).get("reply", answer)


def redis_words(request: Object) -> str:
    words = array(request, "arguments")
    return " ".join(shlex.quote(word) if isinstance(word, str) else compact(word) for word in words)
