"""Shows the progress of npm installs on stderr, while a command waits for them."""

import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gateway.cli.client import Api
from gateway.cli.output import note
from gateway.errors import GatewayError
from gateway.text import count_of, printable

_POLL_SECONDS = 0.3
_PLAIN_LINE_SECONDS = 10
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def showing_installs(api: Api, server: str | None = None) -> Iterator[None]:
    """Show the installs of this server, or of all servers, while the block runs."""
    done = threading.Event()
    display = _Terminal() if sys.stderr.isatty() else _Plain()

    def follow() -> None:
        with suppress(GatewayError):  # The command's own request reports any trouble.
            while not done.wait(_POLL_SECONDS):
                installs = api.get("/installs")["installs"]
                display.show([one for one in installs if server in (None, *one["servers"])])

    thread = threading.Thread(target=follow, name="installs", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(2)
        display.show([])


class _Terminal:
    """One line that is rewritten in place, and erased at the end."""

    def __init__(self) -> None:
        self._line = ""

    def show(self, installs: list[dict[str, Any]]) -> None:
        line = printable("; ".join(map(_describe, installs)))
        if line != self._line:
            self._line = line
            width = shutil.get_terminal_size().columns - 1
            print(_CLEAR_LINE + line[:width], end="", file=sys.stderr, flush=True)


class _Plain:
    """A new line every few seconds, for output that is not a terminal."""

    def __init__(self) -> None:
        self._shown: set[tuple[object, ...]] = set()

    def show(self, installs: list[dict[str, Any]]) -> None:
        for install in installs:
            moment = (*install["packages"], install["seconds"] // _PLAIN_LINE_SECONDS)
            if moment not in self._shown:
                self._shown.add(moment)
                note(_describe(install))


def _describe(install: dict[str, Any]) -> str:
    progress = f"{install['seconds']:.0f} s, {count_of(install['requests'], 'request')}"
    return f"Installing {', '.join(install['packages'])} ({progress})"
