"""Decides which folders of the host a server may be given."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import gateway
from gateway.errors import InvalidInput
from gateway.settings import Settings
from gateway.upstream.confinement.programs import SYSTEM, is_within, links_in

_KERNEL = ("/proc", "/sys", "/dev")


class FolderGuard:
    """Keeps the gateway's own files from confined servers."""

    def __init__(self, settings: Settings) -> None:
        private = {
            "home": settings.home,
            "keys": settings.keys_folder,
            "TLS key": settings.tls_key_file,
            "audit feed": settings.audit_dir,
            "policy folder": settings.config,
        }
        self._private = {what: path.absolute() for what, path in private.items() if path}
        self._code = list(map(Path, (*gateway.__path__, sys.prefix, sys.base_prefix, *SYSTEM)))

    def hidden(self) -> tuple[str, ...]:
        """The paths to cover, where they lie inside a folder that a server reads."""
        return tuple(map(os.path.realpath, self._private.values()))

    def check(self, folder: str, *, is_writable: bool = False) -> None:
        """Raise unless a server may have this folder, which is a real path."""
        if folder == "/" or is_within(folder, _KERNEL):
            raise InvalidInput(f"{folder} would show the host's processes or devices")
        for what, path in self._private.items():
            if _holds(path, [Path(folder)]):
                raise InvalidInput(f"{folder} is part of the gateway's {what}")
            # Covering it would not do: the server could move it, or a link on the way to it.
            if is_writable and _holds(Path(folder), _places(path)):
                problem = f"{folder} holds the gateway's {what}, so no server may write to it"
                raise InvalidInput(f"{problem}; give a folder inside it, or --read")
        for path in self._code if is_writable else ():
            if _holds(path, [Path(folder)]) or _holds(Path(folder), _places(path)):
                problem = f"{folder} holds files that the gateway runs ({path})"
                raise InvalidInput(f"{problem}, so no server may write to it")


def real_folder(text: str) -> str:
    """The folder with its links resolved."""
    if not text.startswith("/") or not text.isprintable():
        raise InvalidInput(f"{text[:200]!r} is not the absolute path of a folder")
    if not os.path.isdir(text):  # noqa: PTH112 (Path.is_dir raises on a long name)
        raise InvalidInput(f"{text[:200]} is not a folder on the gateway's host")
    return os.path.realpath(text)


def _places(path: Path) -> list[Path]:
    """Where it is, and the folders of the links that lead there."""
    return [path, *(Path(link).parent for link in links_in([path]))]


def _holds(folder: Path, paths: Iterable[Path]) -> bool:
    """Whether any of the paths is this folder, or inside it. Links are resolved."""
    return any(is_within(os.path.realpath(path), [os.path.realpath(folder)]) for path in paths)
