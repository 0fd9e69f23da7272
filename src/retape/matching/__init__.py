"""Normalise, redact, match, diverge. No sockets and no mitmproxy."""
