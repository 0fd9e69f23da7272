"""Puts a page's data, script and style into one HTML file.

Recorded text enters only as JSON that holds no `<`, and the script makes only text nodes of it.
The policy allows this one script and this one style sheet, and no request at all.
"""

from __future__ import annotations

import base64
import hashlib
from importlib.resources import files

from retape.analysis.page.packing import as_json
from retape.jsontext.values import Object

_NOTHING = "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:"
_SCRIPTS = ("elements.js", "contents.js", "passages.js", "steps.js", "views.js", "page.js")


def document(data: Object) -> bytes:
    """In UTF-8. As a string, one wide character would make all of a long page take four times the memory."""
    folder = files(__package__)
    style = folder.joinpath("page.css").read_text(encoding="utf-8")
    script = "".join(folder.joinpath(name).read_text(encoding="utf-8") for name in _SCRIPTS)
    policy = f"{_NOTHING}; style-src {_hash(style)}; script-src {_hash(script)}"
    before, _, after = folder.joinpath("page.html").read_text(encoding="utf-8").partition("{{data}}")
    for name, text in {"policy": policy, "style": style, "script": script}.items():
        before, after = (part.replace(f"{{{{{name}}}}}", text, 1) for part in (before, after))
    return b"".join([before.encode(), as_json(data).replace(b"<", b"\\u003c"), after.encode()])


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
