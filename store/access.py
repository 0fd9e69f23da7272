"""Who signs a new cassette and may read it; whom a reader is, and whom it trusts."""

from dataclasses import dataclass, replace

from retape.errors import CassetteError
from retape.store.cassette import Cassette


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


def check_plaintext(cassette: Cassette, plaintext: bool, output: str) -> None:
    """Call before any of the cassette's content goes to `output`, a file that is not encrypted."""
    if cassette.encrypted and not plaintext:
        raise CassetteError(
            f"{cassette.name} is encrypted, and {output} would hold its content in the clear. "
            "Pass --plaintext if you mean that."
        )


def access_for_copy(parent: Cassette, access: Access, plaintext: bool = False) -> Access:
    """For writing a cassette made from `parent`. Unless told otherwise, it has the same readers."""
    if plaintext:
        return replace(access, recipients=())
    if parent.encrypted and not access.recipients:
        return replace(access, recipients=parent.recipients)
    return access
