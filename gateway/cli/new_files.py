"""Files that hold an only copy: they replace nothing, and get their name once whole and synced."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gateway.errors import Conflict, InvalidInput


def require_new(path: Path, what: str) -> None:
    if os.path.lexists(path):
        raise Conflict(f"{path} exists, and {what} is never overwritten; name a new file")
    if not path.parent.is_dir():
        raise InvalidInput(f"there is no folder {path.parent} for {what}")


@contextmanager
def new_file(path: Path) -> Iterator[IO[bytes]]:
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial") as draft:
        yield draft
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)  # Unlike a rename, this replaces nothing.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
