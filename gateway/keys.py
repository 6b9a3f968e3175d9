"""The gateway's keys. They live in files, never in the database."""

import base64
import hashlib
import hmac
import os
import secrets
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import msgpack

from gateway.errors import Unavailable
from gateway.home import read_or_create

KEY_BYTES = 32
KEY_FILES = ("integrity.key", "audit-signing.pem", "master.key")
_NONCE_BYTES = 12


class Sealer:
    """Encrypts values with AES-GCM. `binding` is the associated data, and must match to decrypt."""

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    def seal(self, plain: bytes, binding: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return _to_text(nonce + self._cipher.encrypt(nonce, plain, binding.encode()))

    def open(self, sealed: str, binding: str) -> bytes | None:
        try:
            raw = base64.urlsafe_b64decode(sealed + "==")
            plain = self._cipher.decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], binding.encode())
        except (ValueError, InvalidTag):
            return None
        return plain if _to_text(raw) == sealed else None  # Reject non-canonical base64.


class Keys:
    """The keys derived from integrity.key: for MACs, digests and state that clients hold."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / "integrity.key"
        root = parse_key(path, read_or_create(path, new_key_line))
        self._head_key = hmac.digest(root, b"audit head", "sha256")
        self._digest_key = hmac.digest(root, b"digests", "sha256")
        self._backup_key = hmac.digest(root, b"backups", "sha256")
        self._row_key = hmac.digest(root, b"rows", "sha256")
        self.state = Sealer(hmac.digest(root, b"client state", "sha256"))

    def head_mac(self, *fields: object) -> str:
        return _mac(self._head_key, "\n".join(map(str, fields)).encode())

    def row_mac(self, table: str, *values: object) -> str:
        """MessagePack keeps values apart, and unlike JSON it tells a blob from its base64."""
        return _mac(self._row_key, msgpack.encode((str(table), *values)))[:32]

    def backup_mac(self, content: bytes) -> str:
        return _mac(self._backup_key, content)

    def digest(self, content: bytes) -> str:
        """Keyed, so that a reader of the log cannot test guesses at what was digested."""
        return _mac(self._digest_key, content)


def missing_keys(folder: Path) -> str:
    """The names of the key files that the folder lacks, joined by commas."""
    return ", ".join(name for name in KEY_FILES if not (folder / name).exists())


def new_key_line() -> bytes:
    return base64.b64encode(os.urandom(KEY_BYTES)) + b"\n"


def parse_key(path: Path, line: bytes) -> bytes:
    try:
        key = base64.b64decode(line)
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise Unavailable(f"{path} does not hold {KEY_BYTES} bytes in base64; restore the file")
    return key


def new_token(prefix: str) -> str:
    return f"{prefix}_{secrets.token_urlsafe(32)}"


def token_hash(token: str) -> str:
    """Tokens are 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(token.encode()).hexdigest()


def _mac(key: bytes, content: bytes) -> str:
    """Keyed BLAKE2b. Unlike `hmac`, it does not release the GIL for a short input."""
    return hashlib.blake2b(content, key=key, digest_size=32).hexdigest()


def _to_text(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()
