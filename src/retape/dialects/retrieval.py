"""Vector stores and search APIs: recognising a query, and listing the items that it returned."""

import functools
import re
from typing import Any

from retape.jsontext.values import compact, dig, parse_if_json

_BY_PATH = (
    r"/collections/[^/]+/points/(?:search|query|recommend|discover|scroll)(?:/batch|/groups)?",  # Qdrant
    r"^/qdrant\.Points/(?:Search|Query|Recommend|Discover|Scroll|Get)\w*",
    r"/api/v[12]/(?:.+/)?collections/[^/]+/(?:query|get|search)",  # Chroma
    r"/v[12]/(?:vectordb/entities|vector)/(?:search|hybrid_search|advanced_search|query|get)",  # Milvus
    r"^/milvus\.proto\.milvus\.MilvusService/(?:Search|HybridSearch|Query)",
    r"^/weaviate\.v1\.Weaviate/(?:Search|Aggregate)",
    r"^/(?:pinecone\.)?VectorService/(?:Query|Fetch)",
    r"/records/namespaces/[^/]+/search",  # Pinecone
    r"/_(?:m|knn_)?search(?:/template|/scroll)?",  # Elasticsearch, OpenSearch
    r"/vector_stores/[^/]+/search",  # OpenAI
    r"/knowledgebases/[^/]+/retrieve",  # Bedrock
    r"/indexes(?:/[^/]+|\('[^/]+'\))/(?:docs/)?search(?:\.post\.search)?",  # Azure AI Search, Meilisearch
    r"/collections/[^/]+/documents/search",  # Typesense
    r"/1/indexes/[^/]+/quer(?:y|ies)",  # Algolia
    r"/vectorize/(?:v2/)?indexes/[^/]+/query",  # Cloudflare
    r"/v2/namespaces/[^/]+/query",  # turbopuffer
    r"/rest/v1/rpc/match_\w+",  # Supabase
    r":(?:findNeighbors|retrieveContexts)",  # Vertex
    r"/servingConfigs/[^/]+:search",
    r"^/google\.cloud\.aiplatform\.\w+\.(?:MatchService/FindNeighbors|VertexRagService/RetrieveContexts)",
    r"^/customsearch/v1",
)
_BY_HOST = {
    "pinecone.io": r"/query|/vectors/fetch",
    "weaviate.cloud": r"/v1/graphql",
    "weaviate.network": r"/v1/graphql",
    "upstash.io": r"/query(?:-data)?(?:/.*)?",
    "api.tavily.com": r"/search|/extract",
    "api.exa.ai": r"/search|/contents|/findSimilar",
    "api.perplexity.ai": r"/search",
    "api.search.brave.com": r"/res/v1/.*",
    "api.bing.microsoft.com": r".*/search",
    "api.firecrawl.dev": r"/v\d/search",
    "api.linkup.so": r"/v1/search",
    "serpapi.com": r"/search(?:\.json)?",
    "google.serper.dev": r"/.*",
    "s.jina.ai": r"/.*",
    "duckduckgo.com": r"/|/html/?|/lite/?",
}

_LISTS = (
    "results", "matches", "points", "hits", "documents", "retrievalResults", "organic", "organic_results",
    "items", "result", "data", "value", "web", "webPages", "contexts", "ids", "rows",
)  # fmt: skip
_NAMES = ("url", "link", "uri", "id", "_id", "objectID", "file_id", "source", "title", "name")


@functools.lru_cache(maxsize=1024)
def is_retrieval(method: str, host: str, path: str) -> bool:
    if method not in ("GET", "POST") or len(path) > 2048:
        return False
    if any(f".{host}".endswith(f".{end}") and re.fullmatch(paths, path) for end, paths in _BY_HOST.items()):
        return True
    return re.search(f"(?:{'|'.join(_BY_PATH)})/?$", path) is not None


def retrieved(answer: Any) -> list[str] | None:
    """The id of each item in a response, in rank order and without scores. None if it holds no list."""
    answer = parse_if_json(answer)
    if isinstance(answer, list):
        # A batch of one query, as Chroma sends.
        items = answer[0] if len(answer) == 1 and isinstance(answer[0], list) else answer
        return [_name(item) for item in items]
    if isinstance(dig(answer, "ids"), list):
        return retrieved(answer["ids"])
    lists = (retrieved(inner) for key in _LISTS if isinstance(inner := dig(answer, key), dict | list))
    return next((found for found in lists if found is not None), None)


def _name(item: Any) -> str:
    if not isinstance(item, dict):
        return item if isinstance(item, str) else compact(item)
    for holder in (item, item.get("metadata"), item.get("document")):
        for key in _NAMES:
            if isinstance(name := dig(holder, key), str | int):
                return str(name)
    return compact({key: value for key, value in item.items() if not re.search("(?i)score|distance", key)})
