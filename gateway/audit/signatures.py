"""What a checkpoint signs, and how public keys are named and written."""

import hashlib
import re

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key

from gateway.errors import InvalidInput

FIRST_PREV_HASH = "0" * 64
_PEM_BLOCK = re.compile(rb"-----BEGIN PUBLIC KEY-----.+?-----END PUBLIC KEY-----", re.DOTALL)


def signed_text(log_id: str, seq: int, prev_hash: str, timestamp: str) -> bytes:
    return f"cedargate-audit-v1\n{log_id}\n{seq}\n{prev_hash}\n{timestamp}\n".encode()


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def to_pem(key: Ed25519PublicKey) -> str:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def from_pem(pem: bytes) -> list[Ed25519PublicKey]:
    try:
        keys = [load_pem_public_key(block) for block in _PEM_BLOCK.findall(pem)]
    except ValueError:
        keys = []
    if usable := [key for key in keys if isinstance(key, Ed25519PublicKey)]:
        return usable
    raise InvalidInput(
        "the key file holds no Ed25519 public key in PEM (UTF-8); `cedargate audit key` prints it"
    )
