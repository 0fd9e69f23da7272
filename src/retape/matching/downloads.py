"""Where libraries download files that they then cache. Whether such a call is made depends on the machine."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Any, NamedTuple

_TEMP, _XDG, _HOME = "TMPDIR", "XDG_CACHE_HOME", "HOME"


class Download(NamedTuple):
    host: str
    path: str
    cache: str
    """Where it is kept, or the variable that says so."""
    folder: str
    """The variable for the folder that holds that cache by default."""
    method: str = "GET"

    def optional_rule(self) -> dict[str, Any]:
        scope = {"host": self.host, "path": self.path, "method": self.method, "kind": "tool"}
        return {**scope, "reason": "a download, which clients cache"}


DOWNLOADS = (
    Download("openaipublic.blob.core.windows.net", "/*", "TIKTOKEN_CACHE_DIR", _TEMP),
    Download("huggingface.co", "*/resolve*", "HF_HOME", _XDG),
    Download("huggingface.co", "*/resolve*", "HF_HOME", _XDG, "HEAD"),
    Download("cdn-lfs*.hf.co", "/*", "HF_HOME", _XDG),
    Download("*.xethub.hf.co", "/*", "HF_HOME", _XDG),
    Download("raw.githubusercontent.com", "/nltk/nltk_data/*", "NLTK_DATA", _HOME),
    Download("chroma-onnx-models.s3.amazonaws.com", "/*", "~/.cache/chroma", _HOME),
    Download("models.dev", "/api.json", "~/.cache/opencode and ~/.config/opencode", _HOME),
    Download("models.opencode.ai", "/api.json", "~/.cache/opencode and ~/.config/opencode", _HOME),
    Download("github.com", "/*/*/releases/download/*", "the folder in which the agent keeps its tools", _HOME),
    Download("release-assets.githubusercontent.com", "/*", "the folder in which the agent keeps its tools", _HOME),
    # Packages are known by their paths, since a registry may be any mirror.
    Download("*", "/*/-/*.tgz", "~/.npm", _HOME),
    Download("*", "/-/npm/v1/security/*", "~/.npm", _HOME, "POST"),
    Download("*", "/packages/*.whl", "UV_CACHE_DIR or PIP_CACHE_DIR", _XDG),
    Download("*", "/pypi/*/json", "the library's last check for a new version", _HOME),
)


def find_download(operation: str) -> Download | None:
    return next((each for each in DOWNLOADS if fnmatchcase(operation, f"{each.method} {each.host}{each.path}")), None)


def download_advice(download: Download | None, record: str) -> str:
    """`record` is the command that records again. A new HOME is the last resort, as it loses logins and settings."""
    folders = (_HOME, _TEMP) if download is None or download.folder == _HOME else (_XDG, _TEMP)
    return (
        "If this is a download that was cached when you recorded: "
        f"fill that cache{f' ({download.cache})' if download else ''} before the replay, or record with empty ones: "
        f"{' '.join(f'{name}=$(mktemp -d)' for name in folders)} {record}"
    )
