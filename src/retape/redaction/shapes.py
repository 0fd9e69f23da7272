"""Keys that give themselves away by their shape.

A shape is tried only where its trigger stands, so most text costs one pass for all of them.
detect-secrets keeps the patterns of the services it knows, and is loaded when one of those turns
up. The model providers that it lacks are here.
"""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Callable
from typing import NamedTuple

from retape.redaction.placeholders import STEM
from retape.redaction.values import is_generated, is_password, is_token


class Shape(NamedTuple):
    name: str
    triggers: str
    """Separated by spaces."""
    pattern: bytes = rb"[\w-]{16,}"
    """Matched where the trigger starts. Its group, if it has one, is the secret."""
    plugin: str = ""
    """The detect-secrets module whose patterns have the last word."""
    inside_word: bool = False
    holds: Callable[[bytes], bool] = bool
    """What must be true of the secret besides."""


_PEM = rb"-----BEGIN[ A-Z\d]* PRIVATE KEY[ A-Z]*-----\s*((?:\s*+-?[\w+/=:,]++)+)"
_GITLAB = "glpat- gldt- glft- glsoat- glrt- glcbt- glimt- glptt- glagent- gloas-"

FORMAT_1_SHAPES = (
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

_WORD = rb"""[^\s"'`\\]"""
_ARGUMENT = rb"""\\?["']?(%b{4,200}+)""" % _WORD
_SERVICES = """
    hvs. hvb. hvr. dop_v1_ doo_v1_ dor_v1_ dp.pt. dp.st. dp.sa. dp.ct. dckr_pat_ dckr_oat_ glsa_ glc_ sntrys_ sntryu_
    shpss_ shpca_ shppa_ sq0atp- ntn_ secret_ figd_ PMAK- pul- rubygems_ pscale_tkn_ pscale_pw_ pscale_oauth_ sbp_
    sb_secret_ xkeysib- xsmtpsib- NRAK- NRII- ATATT3 ATCTT3 ATBB AKCp cmVmdGtu fo1_ fm2_ nfp_ rnd_ vcp_ tskey- ops_eyJ
    phx_ lin_oauth_ pat-na1- pat-eu1- dapi xoxe- xoxe. xoxc- xoxd- CCIPAT_ bkua_ HRKU- LTAI dt0c01. sgp_ squ_
    sqp_ sqa_ tfp_ duffel_live_ duffel_test_ shippo_live_ shippo_test_ EZAK e2b_ fc- sk_ rk_ pdl_ waka_ 1//0
"""

# Format 2 has these too. A password is a shape whose secret must satisfy `is_password`.
_LATER = (
    Shape("service key", _SERVICES, rb"[\w/.-]{4}[\w.-]{0,40}?[^\W_]{20}[\w-]*+(?:\.[\w-]{16,}+)*", holds=is_generated),
    Shape("Resend key", "re_", rb"re_[^\W_]{8}_[^\W_]{24}\b", holds=is_generated),
    Shape("Mailgun key", "key-", rb"key-[0-9a-f]{32}\b"),
    Shape("Terraform token", "atlasv1.", rb"atlasv1\.([\w-]{40,})", "", True),
    Shape("Azure client secret", "7Q~ 8Q~", rb"[78]Q~([\w~.-]{30,33}[\w~-])", "", True),
    Shape("Azure function key", "?code= &code=", rb".code=([\w-]{44}AzFu[\w-]{6})", "", True),
    Shape("Teams webhook", "/IncomingWebhook/", rb"/IncomingWebhook/([0-9a-f]{32})/", "", True),
    Shape("Slack webhook", "/workflows/T /triggers/T", rb"/\w+/T[A-Z\d]{6,}(?:/\w+){1,2}/(\w{18,})", "", True),
    Shape("PuTTY key", "Private-Lines:", rb"Private-Lines: \d+\s+((?:[\w+/=]++\r?\n)+)"),
    Shape("private key", "-----BEGIN", rb"-----BEGIN[ A-Z\d]* PRIVATE KEY[ A-Z]*-----\s*+(?:[\w-]+: .*\s+)*+"
          rb"((?:[\s\d:|>#\"'+-]*?[\w+/]{8,}+=*+)+(?:\s+[\w+/]++=*+(?=\s+-))?)", "", True),
    Shape("password in a URL", "://", rb"://[^\s/:@?#]{0,200}:([^\s/?#\"'<>{}]{1,500})@[\w\[]", "", True, is_password),
    Shape("token in a URL", "://", rb"://([\w.%~-]{12,500}+)(?::(?:x-oauth-basic|[xX])?)?@[\w\[]", "", True, is_token),
    Shape("bearer token", "Bearer bearer BEARER", rb"\w+ +([\w+/~.|:-]{7,}[\w+/~-]=*)", holds=is_token),
    Shape("password for curl", "-u --user --proxy-user", rb"""(?<=\s)[\w-]+[ =]\\?["']?[\w.@-]+:(?!//|\d+\s)(%b++)"""
          % _WORD, "", True, is_password),
    Shape("key for curl", "-u --user", rb"""(?<=\s)[\w-]+[ =]["']?([\w-]{16,}):["'\s]""", "", True, is_token),
    Shape("password for a command", "mysql mariadb", rb"\w+(?: [^\s|;]++){0,12}? -p" + _ARGUMENT, holds=is_password),
    Shape("password for a command", "sshpass", rb"sshpass -p ?" + _ARGUMENT, holds=is_password),
    Shape("password for a command", "redis-cli", rb"\S+(?: [^\s|;]++){0,12}? -a " + _ARGUMENT, holds=is_password),
    Shape("password for a command", "login", rb"login(?: [^\s|;]++){0,8}? -p " + _ARGUMENT, holds=is_password),
    Shape("password for a command", "echo printf", rb"\w+ (?:-n |'%%s' )?%b\\?[\"']? ?\|[^\n|;]{0,120}?"
          rb"(?:--password-stdin|--with-token|sudo -S|passwd --stdin|secret (?:create|set))" % _ARGUMENT,
          holds=is_password),
    Shape("password for a command", "echo", rb"""echo \\?["']?[\w.-]+:(%b++)\\?["']? ?\| ?(?:sudo )?chpasswd""" % _WORD,
          holds=is_password),
    Shape("password for a command", "secret", rb"secret set(?: [^\s|;]++){1,8}? (?:--body|-b|--value)[ =]" + _ARGUMENT,
          holds=is_password),
    Shape("password in a call", "auth=( Auth( login(", rb"""\w+=?\((["'])[^"'\n]*+["'], ?["']([^"'\n]++)["']\)""",
          "", True, is_password),
    Shape("password for Postgres", ":5432: :6432:", rb"(?<=[\w*]):\d+:[\w*-]+:[\w*.@-]+:(%b++)" % _WORD, "", True,
          is_password),
    Shape("password for MySQL", "temporary", rb"temporary password is generated for \S+ (\S++)", holds=is_password),
    Shape("password for Oracle", "sqlplus expdp impdp", rb"\w+(?: -\w+)* \w+/([^\s@]+)", holds=is_password),
    Shape("cookie", "TRUE FALSE", rb"(?<=\t)\w+\t\d+\t\S+\t(%b{16,}+)" % _WORD, holds=is_token),
    Shape("password in SQL", "IDENTIFIED identified", rb"(?i)\w+ (?:with \w+ )?by '([^'\n]+)'", holds=is_password),
    Shape("password for Oracle", "jdbc:oracle:", rb"jdbc:oracle:\w+:\w+/([^\s@]+)@", holds=is_password),
    Shape("password hash", "$2a$ $2b$ $2y$ $6$ $5$ $y$ $apr1$ $argon2",
          rb"\$\w+\$(?:[\w=,./+]{1,40}\$){1,3}([\w./+]{20,})", "", True),
)  # fmt: skip
SHAPES = (*(shape for shape in FORMAT_1_SHAPES if shape.triggers not in ("://", "-----BEGIN")), *_LATER)
IN_LINES = ("private key", "PuTTY key")
"""In format 2 each line of these is a secret of its own, so that a file keeps its lines and one can be quoted."""

_REACH = 1 << 14


def secret_at(shape: Shape, data: bytes, start: int) -> tuple[int, int] | None:
    """Where the secret is, if the trigger at `start` begins one."""
    if not shape.inside_word and start and (data[start - 1 : start].isalnum() or _inside_blob(data, start)):
        return None
    found = re.compile(shape.pattern).match(data, start, start + _REACH)
    if found is None or (STEM in found[0] and shape in FORMAT_1_SHAPES):
        return None
    if shape.plugin:
        # Some of these patterns end before a token's first capital.
        token = found[0].decode()
        if not any(each.match(token) or each.match(token.lower()) for each in library_patterns(shape.plugin)):
            return None
    return found.span(found.re.groups) if shape.holds(found[found.re.groups]) else None


def _inside_blob(data: bytes, start: int) -> bool:
    """Providers send long opaque values in base64, where any short trigger turns up by chance."""
    return start >= 100 and re.fullmatch(rb"[\w+/-]+", data[start - 100 : start]) is not None


@functools.cache
def library_patterns(plugin: str) -> list[re.Pattern[str]]:
    module = importlib.import_module(f"detect_secrets.plugins.{plugin}")
    detectors = (value for value in vars(module).values() if getattr(value, "__module__", "") == module.__name__)
    return [pattern for detector in detectors for pattern in getattr(detector, "denylist", ())]
