"""The variables that lead a client on this machine to a service, wherever that runs."""

from __future__ import annotations

import hashlib
import ssl
from collections.abc import Mapping

from retape.errors import InputError
from retape.home import home
from retape.proxy.authority import Authority
from retape.redaction.placeholders import is_safe_variable
from retape.sandbox.environment import client_variables
from retape.sandbox.truststore import publish_file


def service_variables(
    proxy: str, certificate: bytes | None, placeholders: Mapping[str, str], base: Mapping[str, str]
) -> dict[str, str]:
    """`certificate` is the service's CA. None stands for this user's own."""
    authority = Authority.load()
    if certificate is not None and certificate != authority.certificate.read_bytes():
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificate.decode("ascii"))
        except (ValueError, ssl.SSLError):
            raise InputError("what the service gave as its CA is no certificate. Check the URL.") from None
        authority = Authority(home() / "services" / hashlib.sha256(certificate).hexdigest()[:16])
        authority.folder.mkdir(parents=True, exist_ok=True)
        publish_file(authority.certificate, certificate)
    safe = {name: value for name, value in placeholders.items() if is_safe_variable(name, value)}
    return {**safe, **client_variables(proxy, authority, base), "RETAPE_URL": proxy}
