"""Credentials that a vcrpy suite filtered out of its queries. The file does not say that it did."""

from __future__ import annotations

from urllib.parse import parse_qsl

from retape.matching.rules import IgnoreRule
from retape.store.cassette import Cassette

_USUAL = (
    *("key", "api_key", "apikey", "apiKey", "api-key", "appid", "app_id", "app_key", "access_key", "subscription-key"),
    *("token", "access_token", "api_token", "auth_token", "auth", "client_id", "client_secret", "secret", "password"),
    *("signature", "sig"),
)


def rules_for_filtered(cassette: Cassette) -> list[IgnoreRule]:
    """Each covers a usual name for a credential that no recorded query has. Format 1 replays as it always did."""
    if cassette.header.imported_from != "vcrpy" or cassette.format < 2:
        return []
    recorded = {name for entry in cassette.entries for name, _ in parse_qsl(entry.request().query, True)}
    tables = ({"query": name, "reason": "vcrpy may have filtered it out"} for name in _USUAL if name not in recorded)
    return [IgnoreRule.read(table, "a built-in rule") for table in tables]
