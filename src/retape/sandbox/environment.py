"""The variables that send each runtime's clients through the proxy and make them trust its CA."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from retape.proxy.authority import BUNDLE_VARIABLES, RIVAL_BUNDLE_VARIABLES, Authority
from retape.sandbox.truststore import java_trust_store

NODE_PRELOAD = Path(__file__).with_name("preload.cjs")

_PROXY = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_EXEMPT = ("NO_PROXY", "no_proxy")

# These outrank the ones above in some client, so they are overwritten where they are set, in any case.
_RIVAL_PROXY = (
    "all_proxy",
    "grpc_proxy",
    "ws_proxy",
    "wss_proxy",
    "npm_config_proxy",
    "npm_config_https_proxy",
)
_RIVAL_EXEMPT = ("no_grpc_proxy", "npm_config_noproxy", "npm_config_no_proxy")


def client_variables(
    proxy_url: str, authority: Authority, base: Mapping[str, str], *, isolated: bool = False
) -> dict[str, str]:
    """What to set on top of `base`. `proxy_url` may carry `user:password`.

    An `isolated` command dials localhost directly. The kernel catches those connections, and can refuse
    one as a closed port does, which a proxy cannot.
    """
    exempt = "localhost,127.0.0.1,0.0.0.0,::1" if isolated else ""
    bundle = authority.bundle
    variables: dict[str, str] = {}
    for value, names, rivals in (
        (proxy_url, _PROXY, _RIVAL_PROXY),
        (exempt, _EXEMPT, _RIVAL_EXEMPT),
        (str(bundle), BUNDLE_VARIABLES, RIVAL_BUNDLE_VARIABLES),
    ):
        variables |= dict.fromkeys([*names, *(name for name in base if name.lower() in rivals)], value)

    # Node adds this file to its own roots and parses all of it at start-up, so it is short where it can be.
    extra = bundle if base.get("NODE_EXTRA_CA_CERTS") else authority.certificate
    variables["NODE_EXTRA_CA_CERTS"] = str(extra)
    if not isolated:
        preload = str(NODE_PRELOAD).replace("\\", "\\\\").replace('"', '\\"')
        variables["NODE_USE_ENV_PROXY"] = "1"
        variables["NODE_OPTIONS"] = _extended(base.get("NODE_OPTIONS", ""), f'--require "{preload}"')
    java = _java_options(proxy_url, java_trust_store(bundle, authority.folder), isolated)
    variables["JAVA_TOOL_OPTIONS"] = _extended(base.get("JAVA_TOOL_OPTIONS", ""), java)
    return variables


def _java_options(proxy_url: str, trust_store: Path, isolated: bool) -> str:
    proxy = urlsplit(proxy_url)
    properties = {
        "http.proxyHost": proxy.hostname,
        "http.proxyPort": proxy.port or 80,
        "https.proxyHost": proxy.hostname,
        "https.proxyPort": proxy.port or 80,
        "http.nonProxyHosts": "localhost|127.*|0.0.0.0|[::1]" if isolated else "",
        "javax.net.ssl.trustStore": trust_store,
        "javax.net.ssl.trustStoreType": "JKS",
        # The store has no secret to protect, and a password meant for the user's own would not open it.
        "javax.net.ssl.trustStorePassword": "",
    }
    options = (f"-D{name}={value}" for name, value in properties.items())
    return " ".join(f'"{option}"' if " " in option or "'" in option else option for option in options)


def _extended(own: str, added: str) -> str:
    """The user's options, then Retape's: of two that conflict, the last wins."""
    return own if own.endswith(added) else f"{own} {added}".lstrip()
