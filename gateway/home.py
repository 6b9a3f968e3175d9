"""The gateway's home folder, the address files of running gateways, and atomic private files."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


class Home:
    """The folder that holds a gateway's database, keys and owner token."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / "cedargate.db"
        self.keys = path / "keys"
        self.owner_token = path / "owner-token"
        self._address_folder = path / "serving"

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(self.path.iterdir()) and self.path.stat().st_uid == os.geteuid():
            self.path.chmod(0o700)  # The user may have made the folder beforehand.

    @contextmanager
    def announce(self, url: str) -> Iterator[None]:
        """Publish this process's URL in a locked file while it serves, for commands to find."""
        self._address_folder.mkdir(mode=0o700, exist_ok=True)
        path = self._address_folder / str(os.getpid())
        with path.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(url)
            file.flush()
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def serving_url(self) -> str | None:
        """The URL of a running gateway, if there is one.

        An address file counts only while its writer holds the lock. After a crash another program
        may have the port, and it must not be sent the owner's token.
        """
        for path in self._address_folder.glob("*"):
            with suppress(FileNotFoundError), path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    if url := file.read():
                        return url
        return None


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with private_file(path, replace=replace) as file:
        file.write(content)


@contextmanager
def private_file(path: Path, *, replace: bool) -> Iterator[IO[bytes]]:
    """Write an owner-only file atomically. It appears at `path` once it is complete and synced."""
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as draft:
        try:
            yield draft
            draft.flush()
            os.fsync(draft.fileno())
            (os.replace if replace else os.link)(draft.name, path)
        finally:
            Path(draft.name).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def read_or_create(path: Path, make: Callable[[], bytes]) -> bytes:
    """Read a private file, creating it if it is missing. Racing processes get the same content."""
    if not path.exists():
        try:
            write_private(path, make(), replace=False)
        except FileExistsError:
            pass
        except OSError as error:
            problem = f"it is missing, and cannot be made ({error.strerror})"
            raise OSError(error.errno, problem, path) from None
    return path.read_bytes()
