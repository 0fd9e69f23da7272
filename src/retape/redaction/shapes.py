"""Keys that give themselves away by their shape.

A shape is tried only where its trigger stands, so most text costs one pass for all of them.
detect-secrets keeps the patterns of the services it knows, and is loaded when one of those turns
up. The model providers that it lacks are here.
"""

from __future__ import annotations

import functools
import importlib
import re
from typing import NamedTuple

from retape.redaction.placeholders import STEM


class Shape(NamedTuple):
    name: str
    triggers: str
    """Separated by spaces."""
    pattern: bytes = rb"[\w-]{16,}"
    """Matched where the trigger starts. Its group, if it has one, is the secret."""
    plugin: str = ""
    """The detect-secrets module whose patterns have the last word."""
    inside_word: bool = False


_PEM = rb"-----BEGIN[ A-Z\d]* PRIVATE KEY[ A-Z]*-----\s*((?:\s*+-?[\w+/=:,]++)+)"
_GITLAB = "glpat- gldt- glft- glsoat- glrt- glcbt- glimt- glptt- glagent- gloas-"

SHAPES = (
    Shape("OpenAI or Anthropic key", "sk-", rb"sk-(?=[\w-]*[\dA-Z])(?:[\w-]{0,40}[^\W_]{16}|[\w-]{32})[\w-]*"),
    Shape("OpenAI realtime key", "ek_", rb"ek_[0-9a-f]{32,}"),
    Shape("Google API key", "AIza", rb"AIza[\w-]{35}(?![\w+/-])"),
    Shape("Google access token", "ya29.", rb"ya29\.[\w.-]{20,}[\w-]"),
    Shape("Google client secret", "GOCSPX-", rb"GOCSPX-[\w-]{20,}"),
    Shape("Bedrock key", "ABSKQmVkcm9j bedrock-api-key-", rb"[\w+/-]{60,}=*"),
    Shape("model provider's key", "gsk_ xai- hf_ r8_ pplx- csk- fw_ tvly- jina_", rb"\w+?[_-](?:dev-)?[^\W_]{24,}\w*"),
    Shape("service key", "pcsk_ lsv2_ nvapi- github_pat_ whsec_ shpat_ lin_api_ xapp-", rb"(?=[\w-]*\d)[\w-]{36,}"),
    Shape("npm token", "npm_", rb"npm_[^\W_]{36,}"),
    Shape("Stripe test key", "sk_test_ rk_test_", rb"\w{32,}"),
    Shape("age identity", "AGE-SECRET-KEY-1", rb"[A-Z\d-]{74}"),
    Shape("JSON web token", "eyJ", rb"eyJ[\w-]{8,2000}+\.eyJ[\w-]{4,}+\.[\w-]{16,}"),
    Shape("private key", "-----BEGIN", _PEM, "", True),
    Shape("Azure account key", "AccountKey=", rb"AccountKey=([\w+/]{40,}=*)"),
    Shape("password in a URL", "://", rb"://[^\s/:@?#]{0,200}:([^\s/@?#\"'<>{}$]{1,500})@[\w\[]", "", True),
    Shape("Slack webhook", "/services/T", rb"/services/T[A-Z\d]{6,}/B[A-Z\d]{6,}/(\w{20,})", "", True),
    Shape("Discord webhook", "/api/webhooks/", rb"/api/webhooks/\d{16,}/([\w-]{60,})", "", True),
    Shape("Telegram bot token", ":AA", rb"(?<=\d{8}):(AA[\w-]{33})(?![\w-])", "", True),
    Shape("AWS access key", "AKIA ASIA ABIA ACCA", rb"[A-Z\d]{20}(?![\w+])", "aws"),
    Shape("GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", plugin="github_token"),
    Shape("GitLab token", _GITLAB, plugin="gitlab_token"),
    Shape("PyPI token", "pypi-AgE", plugin="pypi_token"),
    Shape("SendGrid key", "SG.", rb"SG\.[\w-]+\.[\w-]+", "sendgrid"),
    Shape("Slack token", "xoxa- xoxb- xoxp- xoxo- xoxs- xoxr-", plugin="slack"),
    Shape("Square secret", "sq0csp-", plugin="square_oauth"),
    Shape("Stripe key", "sk_live_ rk_live_", plugin="stripe"),
)  # fmt: skip

_REACH = 1 << 14


def secret_at(shape: Shape, data: bytes, start: int) -> tuple[int, int] | None:
    """Where the secret is, if the trigger at `start` begins one."""
    if not shape.inside_word and start and (data[start - 1 : start].isalnum() or _inside_blob(data, start)):
        return None
    found = re.compile(shape.pattern).match(data, start, start + _REACH)
    if found is None or STEM in found[0]:
        return None
    if shape.plugin:
        # Some of these patterns end before a token's first capital.
        token = found[0].decode()
        if not any(each.match(token) or each.match(token.lower()) for each in library_patterns(shape.plugin)):
            return None
    return found.span(found.re.groups)


def _inside_blob(data: bytes, start: int) -> bool:
    """Providers send long opaque values in base64, where any short trigger turns up by chance."""
    return start >= 100 and re.fullmatch(rb"[\w+/-]+", data[start - 100 : start]) is not None


@functools.cache
def library_patterns(plugin: str) -> list[re.Pattern[str]]:
    module = importlib.import_module(f"detect_secrets.plugins.{plugin}")
    detectors = (value for value in vars(module).values() if getattr(value, "__module__", "") == module.__name__)
    return [pattern for detector in detectors for pattern in getattr(detector, "denylist", ())]
