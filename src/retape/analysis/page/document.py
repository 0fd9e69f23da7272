"""The HTML around a page's data.

Recorded text enters only as JSON that holds no `<`, and the script sets it only as `textContent`.
The policy allows this one script and this one style sheet, and no request at all.
"""

import base64
import hashlib
import json
from importlib.resources import files
from typing import Any

from retape.jsontext.values import Object
from retape.terminal import printable

_NOTHING = "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:"


def document(data: Object) -> str:
    folder = files(__package__)
    style = folder.joinpath("page.css").read_text(encoding="utf-8")
    script = "".join(folder.joinpath(name).read_text(encoding="utf-8") for name in ("views.js", "page.js"))
    policy = f"{_NOTHING}; style-src {_hash(style)}; script-src {_hash(script)}"
    payload = json.dumps(_visible(data), separators=(",", ":")).replace("<", "\\u003c")
    # The data goes in last, so that nothing in it is taken for a slot.
    slots = {"policy": policy, "style": style, "script": script, "data": payload}
    page = folder.joinpath("page.html").read_text(encoding="utf-8")
    for name, text in slots.items():
        page = page.replace(f"{{{{{name}}}}}", text, 1)
    return page


def _visible(value: Any) -> Any:
    """A browser would hide an escape code, and let a bidirectional override turn the words around."""
    if isinstance(value, dict):
        return {key: _visible(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_visible(inner) for inner in value]
    return printable(value.replace("\r\n", "\n")) if isinstance(value, str) else value


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
