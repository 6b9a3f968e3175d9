"""Files that hold an only copy: they replace nothing, which is checked before the work begins."""

import os
from pathlib import Path

from gateway.errors import Conflict, InvalidInput


def require_new(path: Path, what: str) -> None:
    if os.path.lexists(path):
        raise Conflict(f"{path} exists, and {what} is never overwritten; name a new file")
    if not path.parent.is_dir():
        raise InvalidInput(f"there is no folder {path.parent} for {what}")
