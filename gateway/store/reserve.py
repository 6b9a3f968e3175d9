"""Disk space that is kept back in a file, since even a prune must write before it can delete."""

import random
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PIECE_BYTES = 1 << 20
_LEFT_FREE_BYTES = 128 << 10  # For the small files that a start writes.


class Reserve:
    """A file of `size` bytes, or a quarter of a small disk. With size 0 it is never touched."""

    def __init__(self, path: Path, size: int) -> None:
        self.size = min(size, shutil.disk_usage(path.parent).total // 4)
        self._path = path
        self._folder = path.parent

    def free_bytes(self) -> int:
        """What the disk has left besides."""
        return shutil.disk_usage(self._folder).free

    @contextmanager
    def released(self) -> Iterator[None]:
        """Its space is free inside the block, and what is left of it is then taken back."""
        self._path.unlink(missing_ok=True)
        try:
            yield
        finally:
            self.fill()

    def fill(self) -> None:
        """Grow the file as far as the disk allows. Failing to must not fail a write."""
        if not self.size:
            return
        with suppress(OSError), self._path.open("ab") as file:
            self._path.chmod(0o600)
            if file.tell() > self.size:
                file.truncate(self.size)
            missing = min(self.size - file.tell(), self.free_bytes() - _LEFT_FREE_BYTES)
            if missing > 0:
                piece = random.randbytes(_PIECE_BYTES)  # Some file systems would compress zeros.
                for left in range(missing, 0, -_PIECE_BYTES):
                    file.write(piece[:left])
