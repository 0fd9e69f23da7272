"""Who signs a new cassette and may read it; whom a reader is, and whom it trusts."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Access:
    sign_key: str | None = None
    """Path of an OpenSSH ed25519 private key."""
    recipients: tuple[str, ...] = ()
    """age or SSH public keys, or paths of files that list them."""
    identity: tuple[str, ...] = ()
    """Paths of age or SSH private keys."""
    trust: tuple[str, ...] = ()
    """Paths of OpenSSH public keys. If any is given, a cassette must be signed by one of them."""


NO_KEYS = Access()
