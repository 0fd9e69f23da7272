"""Making the CA and its leaves. All keys are EC P-256."""

from __future__ import annotations

import datetime
import ipaddress
import os
import shutil
import tempfile
from pathlib import Path
from typing import Protocol

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from retape.errors import RetapeError

# Valid in both directions, for agents that are run with a shifted clock. Apple accepts 825 days in all.
_LEAF_DAYS = 400
_AUTHORITY_DAYS = 20 * 365


class AuthorityFiles(Protocol):
    folder: Path
    certificate: Path
    key: Path


def create_authority(authority: AuthorityFiles) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"Retape CA {os.urandom(4).hex()}")
    certificate = (
        _builder(name, name, key, _AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(signs_certificates=True), critical=True)
        .sign(key, hashes.SHA256())
    )
    draft = Path(tempfile.mkdtemp(dir=authority.folder.parent))
    (draft / authority.key.name).touch(0o600)
    (draft / authority.key.name).write_bytes(_key_pem(key))
    (draft / authority.certificate.name).write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    try:
        draft.rename(authority.folder)
    except OSError:
        # Another first run got there first; its CA serves both.
        shutil.rmtree(draft)
        if not (authority.key.exists() and authority.certificate.exists()):
            raise _broken(authority) from None


def read_authority(authority: AuthorityFiles) -> tuple[x509.Certificate, ec.EllipticCurvePrivateKey]:
    """Raises if clients would not accept what this CA signs."""
    try:
        certificate = x509.load_pem_x509_certificate(authority.certificate.read_bytes())
        key = serialization.load_pem_private_key(authority.key.read_bytes(), None)
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
            raise ValueError
    except (ValueError, TypeError):
        raise _broken(authority) from None
    begins, ends = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if not begins <= datetime.datetime.now(datetime.UTC) < ends:
        raise _broken(authority, f"is valid only from {begins:%Y-%m-%d} to {ends:%Y-%m-%d}")
    return certificate, key


def issue(authority: AuthorityFiles, host: str, clock_offset: float = 0) -> bytes:
    """A key and certificate for `host`, in one PEM. It is valid by the real clock, and by one with this offset."""
    issuer, issuer_key = read_authority(authority)
    try:
        alternative: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        alternative = x509.DNSName(host)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _builder(_name(host[:64]), issuer.subject, key, _LEAF_DAYS, clock_offset)
        .add_extension(x509.SubjectAlternativeName([alternative]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False)
        .sign(issuer_key, hashes.SHA256())
    )
    return _key_pem(key) + certificate.public_bytes(serialization.Encoding.PEM)


def _broken(authority: AuthorityFiles, problem: str = "is damaged") -> RetapeError:
    return RetapeError(f"the CA in {authority.folder} {problem}. Remove that folder, and a new one is made.")


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int, clock_offset: float = 0
) -> x509.CertificateBuilder:
    now, span = datetime.datetime.now(datetime.UTC), datetime.timedelta(days)
    then = now + datetime.timedelta(seconds=clock_offset)
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(min(now, then) - span)
        .not_valid_after(max(now, then) + span)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        encipher_only=False,
        decipher_only=False,
    )


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
