"""Where the documents of secret stores keep their secrets, under names that say nothing."""

from __future__ import annotations

import functools
import re
from enum import Enum
from typing import NamedTuple

from retape.jsontext.paths import Steps
from retape.redaction.sieve import Sieve


class Holds(Enum):
    SECRET = "one secret, or a document of them"
    MEMBER = "a secret, or a setting that is kept beside one"


class Store(NamedTuple):
    name: str
    signs: tuple[bytes, ...]
    """A document of this store holds one of these."""
    path: str
    """Matches the end of a value's path, whose names are joined by dots."""
    holds: Holds = Holds.SECRET
    in_base64: bool = False


_STORES = (
    Store("AWS Secrets Manager", (b'"SecretString"',), r"SecretString"),
    Store("AWS Secrets Manager", (b'"SecretBinary"',), r"SecretBinary", in_base64=True),
    Store("AWS Parameter Store", (b'"SecureString"',), r"(?:^|Parameters?\.)Value"),
    Store("AWS KMS", (b'"Plaintext"', b'PrivateKeyPlaintext"'), r"Plaintext", in_base64=True),
    Store("Azure Key Vault", (b"azure.net/secrets/", b'"recoveryLevel"'), r"^value"),
    Store("Azure", (b'"keyName"', b'"primaryKey"', b'"primaryMasterKey"'), r"keys\.value|^(?:prim|second)ary\w*Key"),
    Store("Azure", (b'"keyName": "key1"', b'"keyName":"key1"'), r"^value"),
    Store("Google Secret Manager", (b"/secrets/", b'"dataCrc32c"'), r"payload\.data", in_base64=True),
    Store("Google IAM", (b'"privateKeyData"',), r"privateKeyData", in_base64=True),
    Store("Vault", (b'"lease_duration"', b'"deletion_time"'), r"^data\.(?!metadata\.|keys$).+", Holds.MEMBER),
    Store("Vault", (b'"lease_duration"',), r"^(?:auth\.(?:client_token|accessor)|wrap_info\.token|data\.secret_id)"),
    Store("Kubernetes", (b'"Secret"', b'"SecretList"'), r"^(?:items\.)?data\..+", Holds.MEMBER, in_base64=True),
    Store("Kubernetes", (b'"stringData"',), r"stringData\..+", Holds.MEMBER),
    Store("Doppler", (b'"computed"',), r"(?:secrets\.[^.]+|value)\.(?:raw|computed)", Holds.MEMBER),
    Store("Infisical", (b'"secretValue"',), r"secretValue", Holds.MEMBER),
    Store("1Password", (b'"CONCEALED"',), r"fields\.value", Holds.MEMBER),
)
SIGNS = tuple(sign.strip(b'"') for store in _STORES for sign in store.signs)


def stores_in(document: bytes) -> frozenset[Store]:
    return frozenset([store for _, store in _signs().hits(document)])


@functools.cache
def _signs() -> Sieve[Store]:
    sieve = Sieve[Store]()
    for store in _STORES:
        for sign in store.signs:
            sieve.add(sign, store)
    return sieve


def store_at(stores: frozenset[Store], steps: Steps) -> Store | None:
    path = ".".join(step for step in steps if isinstance(step, str))
    return next((store for store in _STORES if store in stores and re.search(rf"(?:{store.path})\Z", path)), None)
