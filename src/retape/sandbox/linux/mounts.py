"""The few system files that read differently inside a command's namespace. The host's own are untouched."""

import contextlib
import os
import re
import zlib
from pathlib import Path

from retape.sandbox.addresses import NAMESERVER
from retape.sandbox.linux import libc
from retape.sandbox.truststore import publish_file

# Daemons that would look a name up on the command's behalf, from outside its namespace.
_RESOLVER_SOCKETS = (
    "/var/run/nscd/socket",
    "/run/systemd/resolve/io.systemd.Resolve",
    "/run/avahi-daemon/socket",
)
# What a client trusts when it reads no variable, as wget, or was started with an emptied environment.
_ROOT_LISTS = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def replace_system_files(certificate: Path) -> None:
    """Leave /etc/hosts and Retape as the only sources of names, and add the CA's `certificate` to the roots."""
    libc.keep_mounts_private()
    # With no search domain, a name arrives as the command spelled it.
    replacements = {"/etc/resolv.conf": f"nameserver {NAMESERVER}\nsearch .\n".encode()}
    with contextlib.suppress(OSError):
        switch = Path("/etc/nsswitch.conf").read_bytes()
        replacements["/etc/nsswitch.conf"] = re.sub(rb"(?m)^\s*hosts:.*", b"hosts: files dns", switch)
    for roots in {os.path.realpath(path) for path in _ROOT_LISTS if os.access(path, os.R_OK)}:
        replacements[roots] = certificate.read_bytes() + Path(roots).read_bytes()
    for target, content in replacements.items():
        source = certificate.with_name(f"{zlib.crc32(content):08x}-{os.path.basename(target)}")
        if not source.exists():
            publish_file(source, content)
        if os.path.exists(target):
            libc.cover(target, str(source))
    for target in filter(os.path.exists, _RESOLVER_SOCKETS):
        libc.cover(target, os.devnull)
