"""The master key's file. It holds one key to a line, and the first is the one that seals."""

import hashlib
from pathlib import Path

from gateway.errors import Unavailable
from gateway.home import read_or_create, write_private
from gateway.keys import Sealer, new_key_line, parse_key


class Keyring:
    """The master keys. There are two only during a rotation."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._read()

    def current(self) -> tuple[str, Sealer]:
        """The sealing key and its id, read afresh, since another process may have rotated it."""
        self._read()
        return next(iter(self._sealers.items()))

    def find(self, key_id: str) -> Sealer | None:
        if key_id not in self._sealers:
            self._read()
        return self._sealers.get(key_id)

    def begin_rotation(self) -> str:
        """Put a new key first, and give its id. Of several keys, the first is the new one."""
        if len(lines := self._lines()) == 1:
            try:
                write_private(self.path, new_key_line() + lines[0] + b"\n")
            except OSError:
                raise Unavailable(
                    f"{self.path} cannot be written; put a new key on its first line, above the "
                    "old one, and run this again"
                ) from None
        return self.current()[0]

    def end_rotation(self, key_id: str) -> bool:
        """Drop the keys older than this. False if the file is read-only, so its owner must."""
        if self.current()[0] != key_id:  # They are gone, and a later rotation still needs this one.
            return True
        try:
            write_private(self.path, self._lines()[0] + b"\n")
        except OSError:
            return False
        self._read()
        return True

    def _lines(self) -> list[bytes]:
        return read_or_create(self.path, new_key_line).split() or [b""]

    def _read(self) -> None:
        keys = [parse_key(self.path, line) for line in self._lines()]
        self._sealers = {hashlib.sha256(key).hexdigest()[:12]: Sealer(key) for key in keys}
