"""The file of private signing keys. It holds two only during a rotation.

The log's head says which one signs. The file is read at each use, since another process may have
rotated it.
"""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gateway.audit.signatures import key_id
from gateway.errors import Unavailable
from gateway.home import read_or_create, write_private

_PEM_BLOCK = re.compile(rb"-----BEGIN PRIVATE KEY-----.+?-----END PRIVATE KEY-----", re.DOTALL)


class KeyMissing(Unavailable):
    """The key file is unreadable, or lacks the key that must sign."""


class KeyFile:
    """The PEM file of private signing keys. It is created if it is missing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        read_or_create(path, lambda: _to_pem([Ed25519PrivateKey.generate()]))
        self.read()

    def read(self) -> dict[str, Ed25519PrivateKey]:
        try:
            blocks = _PEM_BLOCK.findall(self.path.read_bytes())
            found = [serialization.load_pem_private_key(block, None) for block in blocks]
        except OSError as error:
            raise KeyMissing(f"{self.path} cannot be read: {error.strerror}") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            found = []
        keys = [key for key in found if isinstance(key, Ed25519PrivateKey)]
        if not keys or len(keys) < len(found):
            problem = "does not hold an Ed25519 private key in PEM, or holds another kind too"
            raise KeyMissing(f"{self.path} {problem}; restore the file")
        return {key_id(key.public_key()): key for key in keys}

    def add(self) -> Ed25519PrivateKey:
        key = Ed25519PrivateKey.generate()
        try:
            write_private(self.path, _to_pem([*self.read().values(), key]))
        except OSError:
            raise Unavailable(
                f"{self.path} cannot be written; add a key from `openssl genpkey -algorithm "
                "ed25519` at its end, for every replica, and run this again"
            ) from None
        return key

    def destroy(self, key_ids: Collection[str]) -> bool:
        """Delete these keys, and return whether they are all gone.

        They remain if the file is read-only, or has no other key.
        """
        keys = self.read()
        kept = [key for name, key in keys.items() if name not in key_ids]
        if 0 < len(kept) < len(keys):
            try:
                write_private(self.path, _to_pem(kept))
            except OSError:
                return False
        return bool(kept)


def _to_pem(keys: Iterable[Ed25519PrivateKey]) -> bytes:
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return b"".join(key.private_bytes(*form, serialization.NoEncryption()) for key in keys)
