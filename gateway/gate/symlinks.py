"""Resolves symbolic links for rules on paths, as a server on this host would meet them.

`os.path.realpath` is not enough. It takes a name that it cannot examine for a plain file, so a
chain of links longer than PATH_MAX hides where it ends.
"""

import errno
import os
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

from gateway.policy.kinds.path import RealPath
from gateway.registry.server import Server

_MAX_NESTED_LINKS = 40  # As in Linux.
_MAX_STEPS = 1_000_000
_MAX_REMEMBERED = 8 << 20  # Characters.
_MISSING = (errno.ENOENT, errno.ENOTDIR)
_NOT_UTF8 = re.compile(r"[\udc80-\udcff]")
_HAS_OTHER_SPELLINGS = re.compile(r"[^\x00-\x7f]|[K;`]")  # Unicode has twins of these three.


def resolver_for(server: Server | None) -> RealPath | None:
    """A resolver for one decision, or None if the server's files are on another host."""
    return _Resolver().real_path if server and server.definition.command else None


class _Resolver:
    """Remembers what it has seen, since the paths of one call share folders. The root is ""."""

    def __init__(self) -> None:
        self._folders: dict[str, str] = {}  # By the path as written.
        self._real: dict[str, str] = {}  # By the real folder and a name in it.
        self._spellings: dict[str, dict[str, list[str]]] = {}
        self._steps = 0
        self._remembered = 0

    def real_path(self, path: str) -> str:
        if (real := self._folders.get(path)) is None:
            folder, _, name = path.rpartition("/")
            if folder not in self._folders:
                self._folders[folder] = self._walk("", folder, 0)
            real = self._walk(self._folders[folder], name, 0)
        return real or "/"

    def _walk(self, folder: str, path: str, depth: int) -> str:
        names = path.split("/")
        self._steps += len(names)
        if depth > _MAX_NESTED_LINKS or self._steps > _MAX_STEPS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        for name in names:
            if name == "..":
                folder = folder.rpartition("/")[0]
            elif name not in ("", "."):
                if (entry := f"{folder}/{name}") not in self._real:
                    self._real[entry] = self._enter(folder, name, depth)
                folder = self._real[entry]
        return folder

    def _enter(self, folder: str, name: str, depth: int) -> str:
        entry = f"{folder}/{name}"
        self._remembered += len(entry)
        if self._remembered > _MAX_REMEMBERED:
            raise OSError(errno.E2BIG, "the call has too many folders")
        try:
            target = os.readlink(entry)  # noqa: PTH115 (pathlib would take most of the time)
        except OSError as error:
            if error.errno == errno.EINVAL:  # It is no link.
                return entry
            if error.errno not in _MISSING:
                raise
            twin = self._equivalent(folder, name)
            return self._walk(folder, twin, depth + 1) if twin else entry
        if entry.startswith("/proc/"):
            raise OSError(errno.EINVAL, "those in /proc differ for each process")
        if _NOT_UTF8.search(target):
            raise OSError(errno.EILSEQ, os.strerror(errno.EILSEQ))
        return self._walk("" if target.startswith("/") else folder, target, depth + 1)

    def _equivalent(self, folder: str, name: str) -> str | None:
        """The filesystem server opens an entry of the same composed form for a missing name."""
        if not _HAS_OTHER_SPELLINGS.search(name):
            return None
        if folder not in self._spellings:
            entries = self._spellings[folder] = {}
            with suppress(FileNotFoundError, NotADirectoryError):
                for entry in Path(folder or "/").iterdir():
                    composed = unicodedata.normalize("NFC", entry.name)
                    entries.setdefault(composed, []).append(entry.name)
        twins = self._spellings[folder].get(unicodedata.normalize("NFC", name), [])
        if len(twins) > 1:
            raise OSError(errno.EINVAL, "several entries have that name in Unicode's composed form")
        return twins[0] if twins else None
