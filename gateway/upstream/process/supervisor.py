"""Limits the number of local server processes, and ensures that none outlives the gateway."""

import os
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path

from gateway.settings import Settings

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
)
_INHERITED = (
    *("PATH", "HOME", "TMPDIR", "TZ", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE"),
    *CERTIFICATE_VARIABLES,
    *_PROXY_VARIABLES,
    *map(str.lower, _PROXY_VARIABLES),
)


def environment(own: Mapping[str, str]) -> dict[str, str]:
    """A child's environment. It inherits only a fixed set, since ours holds credentials."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | dict(own)


class Processes:
    """Counts process groups, and registers each with the reaper process."""

    def __init__(self, settings: Settings) -> None:
        # Each tries to end a process that is not in use, and says whether it did.
        self.on_full: list[Callable[[], Awaitable[bool]]] = []
        self._settings = settings
        self._reserved = 0
        self._groups: set[int] = set()
        self._reaper: subprocess.Popen[bytes] | None = None

    async def acquire(self) -> None:
        """Reserve a process. At the limit, an idle one is ended to make room."""
        for make_room in self.on_full:
            while self._reserved >= self._settings.max_processes and await make_room():
                pass
        self.reserve()

    def reserve(self) -> None:
        if self._reserved >= self._settings.max_processes:
            raise self._settings.exceeded("max_processes", "too many local servers are running")
        self._ensure_reaper()
        self._reserved += 1

    def watch(self, group: int) -> None:
        self._groups.add(group)
        self._send_to_reaper(f"+{group}\n")

    def release(self, group: int | None) -> None:
        self._reserved -= 1
        if group is not None:
            self._groups.discard(group)
            self._send_to_reaper(f"-{group}\n")

    def close(self) -> None:
        if self._reaper:
            self._reaper.communicate()
            self._reaper = None

    def _ensure_reaper(self) -> None:
        if self._reaper is None or self._reaper.poll() is not None:
            self._reaper = subprocess.Popen(
                [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env=environment({}),
                start_new_session=True,
            )
            self._send_to_reaper("".join(f"+{group}\n" for group in self._groups))

    def _send_to_reaper(self, lines: str) -> None:
        if self._reaper and self._reaper.stdin:
            with suppress(BrokenPipeError):  # The next start brings up another reaper.
                self._reaper.stdin.write(lines.encode())
