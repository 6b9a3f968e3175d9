"""The installs on disk, which several gateway processes may share.

Each attempt gets a new folder, KEY-TIME, which is valid only once it holds the file `finished`.
A process that fills or uses a folder holds a shared lock on it. Removal takes the exclusive lock.
"""

import asyncio
import fcntl
import os
import shutil
import time
import weakref
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec

from gateway.home import write_private

_MARKER_FILE = "finished"
_UNLOCKED_SECONDS = 60  # A folder is made a moment before it is locked.


class Finished(msgspec.Struct):
    """The contents of the file that marks an install as complete."""

    links: list[str]
    default_bin: str | None


class Install:
    """One install's folder, locked against removal for as long as this object lives."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.bins = path / "node_modules" / ".bin"
        self.default_bin: str | None = None
        handle = os.open(path, os.O_RDONLY)
        self._release = weakref.finalize(self, os.close, handle)
        fcntl.flock(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def finish(self, default_bin: str | None) -> None:
        self.default_bin = default_bin
        links = [link.name for link in self.bins.glob("*") if os.access(link, os.X_OK)]
        write_private(self.path / _MARKER_FILE, msgspec.json.encode(Finished(links, default_bin)))

    def discard(self) -> None:
        self._release()
        _remove_if_unused(self.path)


class Folders:
    """Finds, creates and prunes the folders of installs."""

    def __init__(self, root: Path) -> None:
        self._installs = root / "installs"
        self._locks = root / "locks"

    def intact(self, key: str) -> Install | None:
        """The newest finished install whose `.bin` links are all executable."""
        for path in sorted(self._installs.glob(f"{key}-*"), reverse=True):
            with suppress(OSError, msgspec.DecodeError):
                install = Install(path)
                finished = msgspec.json.decode((path / _MARKER_FILE).read_bytes(), type=Finished)
                if all(os.access(install.bins / link, os.X_OK) for link in finished.links):
                    install.default_bin = finished.default_bin
                    os.utime(path)  # The time of last use decides which to keep.
                    return install
        return None

    def create(self, key: str) -> Install:
        path = self._installs / f"{key}-{time.time_ns()}"
        path.mkdir(mode=0o700, parents=True)
        return Install(path)

    @asynccontextmanager
    async def lock(self, key: str) -> AsyncIterator[None]:
        """Lock a key across processes. Keys share 256 lock files, so none needs removing."""
        self._locks.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._locks / key[:2]).open("w") as lock:
            while not _try_lock(lock.fileno()):
                await asyncio.sleep(0.1)
            yield

    def count(self) -> int:
        return len(list(self._installs.glob("*-*")))

    def prune(self, newest: Install, keep: int) -> None:
        """Remove what `newest` replaces, what a crash left, and the least recently used."""
        key = newest.path.name.partition("-")[0]
        others = []
        for path in set(self._installs.glob("*-*")) - {newest.path}:
            with suppress(FileNotFoundError):
                used = path.stat().st_mtime
                if path.name.startswith(key):
                    _remove_if_unused(path)
                elif (path / _MARKER_FILE).exists():
                    others.append((used, path))
                elif time.time() - used > _UNLOCKED_SECONDS:
                    _remove_if_unused(path)
        for _, path in sorted(others, reverse=True)[keep - 1 :]:
            _remove_if_unused(path)


def _try_lock(handle: int) -> bool:
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _remove_if_unused(path: Path) -> None:
    with suppress(OSError):
        handle = os.open(path, os.O_RDONLY)
        try:
            if _try_lock(handle):
                (path / _MARKER_FILE).unlink(
                    missing_ok=True
                )  # First, in case the rest is interrupted.
                shutil.rmtree(path)
        finally:
            os.close(handle)
