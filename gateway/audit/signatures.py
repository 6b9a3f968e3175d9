"""What a checkpoint signs, and how public keys are named and written."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key

from gateway.errors import InvalidInput

FIRST_PREV_HASH = "0" * 64
_PEM_BLOCK = re.compile(rb"-----BEGIN PUBLIC KEY-----.+?-----END PUBLIC KEY-----", re.DOTALL)
_RETIRED = re.compile(rb"key\s+([0-9a-f]{16})\s+retired\s+after\s+record\s+(\d{1,19})\s")


@dataclass(frozen=True)
class Signer:
    """A public key that has signed the log."""

    key: Ed25519PublicKey
    last_seq: int | None = None  # If the key is retired, the last record that it may have signed.

    @property
    def id(self) -> str:
        return key_id(self.key)


def signed_text(log_id: str, seq: int, prev_hash: str, timestamp: str) -> bytes:
    return f"cedargate-audit-v1\n{log_id}\n{seq}\n{prev_hash}\n{timestamp}\n".encode()


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def to_pem(signers: Sequence[Signer]) -> str:
    """The newest key comes first, since other tools read only that one."""
    return "".join(
        ("" if one.last_seq is None else f"Key {one.id} retired after record {one.last_seq}\n")
        + one.key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
        for one in reversed(signers)
    )


def from_pem(pem: bytes) -> list[Signer]:
    try:
        found = [load_pem_public_key(block) for block in _PEM_BLOCK.findall(pem)]
    except (ValueError, UnsupportedAlgorithm):
        found = []
    keys = {key_id(key): key for key in found if isinstance(key, Ed25519PublicKey)}
    if not keys:
        raise InvalidInput(
            "the key file holds no Ed25519 public key in PEM (UTF-8); "
            "`cedargate audit key` prints it"
        )
    retired = [(int(seq), name.decode()) for name, seq in _RETIRED.findall(pem.lower())]
    limits = {name: seq for seq, name in sorted(retired, reverse=True)}  # The lowest counts.
    if len(keys.keys() - limits.keys()) > 1:
        raise InvalidInput(
            'the key file holds several keys but lacks the lines "Key ID retired after record N"; '
            "save all that `cedargate audit key` prints"
        )
    return [Signer(key, limits.get(name)) for name, key in keys.items()]
