"""The certificate authority: private to the user, and never put in system trust."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from retape.errors import RetapeError
from retape.home import home
from retape.proxy.descriptors import exhausted, is_exhaustion

if TYPE_CHECKING:
    import ssl

BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "GIT_SSL_CAINFO",
    "HTTPLIB2_CA_CERTS",
    "DENO_CERT",
)
"""The environment variables in which clients look for a file of CAs."""

RIVAL_BUNDLE_VARIABLES = (
    "pip_cert",
    "nix_ssl_cert_file",
    "cargo_http_cainfo",
    "npm_config_cafile",
    "cloudsdk_core_custom_ca_certs_file",
)
"""Variables that outrank those in some client, in whatever case they are spelled."""

_SYSTEM_ROOTS = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_PRIVATE_ROOTS_SIZE = 32 << 10
_CONTEXT_LIMIT = 1024
_LEAF_PERIOD = 180 * 86400


class Authority:
    def __init__(self, folder: Path, *, public_roots: bool = True) -> None:
        self.folder = folder
        self.certificate = folder / "ca.pem"
        self.key = folder / "ca.key"
        self.clock_offset = 0.0
        """Seconds by which the clients' clock is ahead of the real one. Leaves are valid by both."""
        self._public_roots = public_roots
        self._contexts: dict[tuple[str, str | None], ssl.SSLContext] = {}
        self._untrusted: dict[tuple[str, str | None], ssl.SSLContext] = {}

    @classmethod
    def load(cls, *, public_roots: bool = True) -> Authority:
        """The user's CA, made on first use. Replay needs no `public_roots`, which clients are slow to load."""
        try:
            authority = cls(home() / "ca", public_roots=public_roots)
            authority._prepare()
        except OSError as error:
            raise _unwritable(error.filename, error) from None
        return authority

    def _prepare(self) -> None:
        if not (self.certificate.exists() and self.key.exists()):
            from retape.proxy.certificates import create_authority

            create_authority(self)
        elif os.name == "posix" and self.key.stat().st_mode & 0o077:
            with contextlib.suppress(OSError):  # on a read-only mount, the mode is its owner's choice
                self.key.chmod(0o600)
        self._check()

    def _check(self) -> None:
        """Raise if the CA is damaged or expired. A note of its expiry spares later runs the library that tells."""
        note = self.folder / f"checked-{self._digest}"
        with contextlib.suppress(OSError, ValueError):
            if time.time() < float(note.read_bytes()):
                return
        from retape.proxy.certificates import read_authority

        expiry = read_authority(self)[0].not_valid_after_utc.timestamp()
        with contextlib.suppress(RetapeError):
            _publish(note, str(expiry).encode())

    @functools.cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self.certificate.read_bytes() + self.key.read_bytes()).hexdigest()[:16]

    @property
    def bundle(self) -> Path:
        """The CA, followed by the roots that the client would have trusted anyway."""
        system = _SYSTEM_ROOTS if os.name == "posix" else ()  # On Windows, any user may make a folder C:\etc.
        roots = next((path for path in (os.environ.get("SSL_CERT_FILE"), *system) if _is_file(path)), None)
        if roots is None or not (self._public_roots or os.path.getsize(roots) < _PRIVATE_ROOTS_SIZE):
            return self.certificate
        content = self.certificate.read_bytes() + Path(roots).read_bytes()
        path = self.folder / f"bundle-{hashlib.sha256(content).hexdigest()[:16]}.pem"
        if not path.exists():
            _publish(path, content)
        return path

    def server_context(self, host: str, protocol: str | None) -> ssl.SSLContext:
        import ssl

        context = self._contexts.get((host, protocol))
        if context is None:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self._leaf(host))
            context.num_tickets = 0
            if protocol:
                context.set_alpn_protocols([protocol])
            if len(self._contexts) >= _CONTEXT_LIMIT:
                self._contexts.clear()
            self._contexts[host, protocol] = context
        return context

    def untrusted_context(self, host: str, protocol: str | None) -> ssl.SSLContext:
        """A certificate from a CA that nobody knows, which only a client that verifies nothing accepts."""
        if (host, protocol) not in self._untrusted:
            import tempfile  # which a replay's start would wait for

            with tempfile.TemporaryDirectory() as folder:
                (stranger := Authority(Path(folder, "ca")))._prepare()
                self._untrusted[host, protocol] = stranger.server_context(host, protocol)
        return self._untrusted[host, protocol]

    def _leaf(self, host: str) -> Path:
        """Leaves are kept on disk, since loading the library that makes them is most of a replay's start-up."""
        periods = int(self.clock_offset / _LEAF_PERIOD)
        name = hashlib.sha256(
            f"{self._digest} {host} {time.time() // _LEAF_PERIOD}{f' {periods}' if periods else ''}".encode()
        )
        path = self.folder / f"leaf-{name.hexdigest()[:32]}.pem"
        if not path.exists():
            from retape.proxy.certificates import issue

            _publish(path, issue(self, host, periods * _LEAF_PERIOD))
        return path


def is_trust_variable(name: str) -> bool:
    return name in (*BUNDLE_VARIABLES, "NODE_EXTRA_CA_CERTS") or name.lower() in RIVAL_BUNDLE_VARIABLES


def _is_file(path: str | None) -> bool:
    return path is not None and os.path.isfile(path)


def _publish(path: Path, content: bytes) -> None:
    """Other runs share the folder. A file appears whole, and then never changes, for OpenSSL reads it twice."""
    draft = path.with_suffix(f".{os.urandom(6).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        try:
            # Neither replaces a file. Windows would not remove the draft once another run had opened its link.
            (os.rename if os.name == "nt" else os.link)(draft, path)
        except OSError:  # another run was first, or the file system has no hard links
            if not path.exists():
                draft.replace(path)
        draft.unlink(missing_ok=True)
    except OSError as error:
        if is_exhaustion(error):
            raise exhausted() from None
        raise _unwritable(path.parent, error) from None


def _unwritable(folder: str | Path, error: OSError) -> RetapeError:
    return RetapeError(
        f"cannot keep certificates in {folder}: {error.strerror}. Set RETAPE_HOME to a folder that you can write to."
    )
