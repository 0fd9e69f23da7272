"""Which request headers count, which are noise, and how the rest are compared."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from enum import Enum

from retape.redaction.names import is_credential_header
from retape.redaction.placeholders import holds_issued, without_credentials
from retape.store.events import Headers, Response

COUNTED_HEADERS = frozenset(
    ("anthropic-beta", "anthropic-version", "content-type", "host", "openai-beta", "range", "x-amz-target")
)
"""These count in a cassette of any format."""

ARGUMENT_HEADERS = (
    # Conditions, and parts of a resource
    "if(?:-match|-none-match|-modified-since|-unmodified-since|-range)?", "content-range", "last-event-id",
    # What to do, and to what
    "x-(?:http-method|http-method-override|method-override)", "soapaction", "prefer", "content-disposition", "slug",
    "depth", "destination", "overwrite", "lock-token", "(?:accept|content)-profile",
    "upload-(?:offset|length|metadata)",
    # On whose behalf
    "stripe-(?:account|context)", "(?:x-|xero-)?(?:tenant|account|org|organization|workspace)-id", "x-tenant",
    "x-scope-orgid", "x-vault-namespace", "impersonate-.+", "(?:x-)?on-behalf-of", "as-user", "sudo",
    "login-customer-id", "x-anchormailbox",
    # Versions of an API
    "(?:x-|accept-)?api-version", "accept-version", "x-(?:github|pinecone)-api-version", "x-ms-version",
    "(?:stripe|notion|square|plaid|intercom|linkedin|braintree)-version",
    # Cloud stores
    "dropbox-api-.+", "x-bz-(?:file-name|part-number|info-.+)", "x-upload-content-.+", "x-amzn-bedrock-.+",
    "x-(?:amz|goog|oss)-(?:acl|grant-.+|copy-source.*|meta-.+|metadata-directive|tagging.*|storage-class|if-.+)",
    "x-amz-(?:server-side-encryption.*|object-(?:lock-.+|attributes|ownership)|bypass-governance-retention)",
    "x-amz-(?:expected-bucket-owner|request-payer|rename-source.*|website-redirect-location|invocation-type)",
    "x-goog-(?:fieldmask|upload-(?:command|offset))",
    "x-ms-(?:(?:blob|copy|meta|lease|source|if)-.+|range|tags|access-tier|delete-snapshots|rename-source|acl)",
    "x-ms-documentdb-(?:partitionkey|is-upsert)",
)  # fmt: skip

_NOISE = (
    # The connection and the encoding
    "connection", "keep-alive", "te", "trailer", "expect", "upgrade", "http2-settings", "priority", "via", "proxy-.+",
    "(?:accept|content|transfer)-encoding", "content-length", "sec-.+",
    "x-forwarded-(?:for|host|port|proto|scheme|server|ssl)",
    "grpc-(?:timeout|encoding|accept-encoding|trace-bin|previous-rpc-attempts)",
    # Credentials, and what is computed from the request itself
    "authorization", "(?:x-|x-goog-)?api-key", "x-amz-security-token", "(?:x-amz-|x-ms-|x-goog-)?date",
    "content-(?:md5|digest)", "x-amz-(?:content-sha256|checksum-.+|sdk-.+|trailer|decoded-content-length)",
    "x-goog-(?:hash|request-params)",
    # The client and its attempts
    "(?:x-|x-amz-)?user-agent", "x-ms-useragent", "x-stainless-.+", "x-fern-.+", "amz-sdk-.+", "x-goog-api-client",
    "x-stripe-client-.+", "x-elastic-client-meta", "mcp-session-id", "x-retape-.+", "retape-.+",
    # Tracing
    "traceparent", "tracestate", "baggage", "b3", "x-b3-.+", "sentry-trace", "x-datadog-.+", "newrelic",
    "x-amzn-trace-id", "x-cloud-trace-context", "uber-trace-id", "langsmith-trace",
    "(?:x-|x-ms-)?(?:client-)?request-id", "(?:x-)?correlation-id",
)  # fmt: skip

_PLAIN = "abcdefghijklmnopqrstuvwxyz0123456789-"
"""What stands for itself in those patterns. They have no backslash, and no `|` outside brackets."""
_NOT_CONTENT = re.compile("cookie|(?:x-)?origin|referer|x-requested-with|access-control-.+")
"""Servers name these in `Vary` for the sake of caches and CORS, whatever the answer holds."""


class Weight(Enum):
    COUNTS = "counts"
    COMPARED = "compared"
    """It chooses among equal requests, and a difference is listed."""
    NOISE = "noise"


class HeaderPolicy:
    def __init__(self, counted: Sequence[str], named: Iterable[str], *, compares_others: bool) -> None:
        """`counted` are patterns, and `named` is the setting `match_headers`."""
        self._patterns, self._compares_others = counted, compares_others
        self.named = {name.lower() for name in named}
        self.weight = functools.lru_cache(1024)(self._weight)
        self._is_compared = functools.lru_cache(1024)(self._compares)

    def __contains__(self, name: object) -> bool:
        """Whether the header counts."""
        return self.weight(name) is Weight.COUNTS

    def compared(self, headers: Headers) -> Headers:
        """All but noise."""
        return list(filter(self._is_compared, headers))

    def others(self, headers: Headers) -> dict[str, str]:
        """The headers that neither count nor are noise."""
        found: dict[str, str] = {}
        for name, value in self.compared(headers):
            if self.weight(name) is not Weight.COUNTS:
                name, glue = name.lower(), "; " if name.lower() == "cookie" else ", "
                found[name] = f"{found[name]}{glue}{value}" if name in found else value
        return found

    def _compares(self, pair: tuple[str, str]) -> bool:
        return self.weight(pair[0]) is not Weight.NOISE or holds_issued_credential(*pair)

    def _weight(self, name: str) -> Weight:
        name = name.lower()
        if name in COUNTED_HEADERS or name in self.named:
            return Weight.COUNTS
        if not self._compares_others or _fits(name, _NOISE):
            return Weight.NOISE
        return Weight.COUNTS if _fits(name, self._patterns) else Weight.COMPARED


def _fits(name: str, patterns: Sequence[str]) -> bool:
    """Only a pattern whose plain beginning and end the name shares is compiled. All would slow every start."""
    for pattern in patterns:
        start, end = pattern[: len(pattern) - len(pattern.lstrip(_PLAIN))], pattern[len(pattern.rstrip(_PLAIN)) :]
        if name.startswith(start[:-1]) and name.endswith(end) and re.fullmatch(pattern, name):
            return True
    return False


def holds_issued_credential(name: str, value: str) -> bool:
    """A token from a login says on whose behalf a call is made, so it counts where the agent's own key does not."""
    return is_credential_header(name) and holds_issued(value)


def differing(recorded: dict[str, str], received: dict[str, str]) -> list[str]:
    """The names whose values differ by more than credentials and the spaces in a list."""
    if recorded == received:
        return []
    return [name for name in recorded | received if _comparable(recorded.get(name)) != _comparable(received.get(name))]


def varied_by(response: Response | None) -> set[str]:
    """The request headers on which the server says that this answer's content depends."""
    values = [value for name, value in response.headers if name.lower() == "vary"] if response else []
    names = {name.strip().lower() for value in values for name in value.split(",")}
    return {name for name in names if not _NOT_CONTENT.fullmatch(name)}


def _comparable(value: str | None) -> bytes | None:
    return None if value is None else without_credentials(value.replace(", ", ",").encode(errors="replace"))
