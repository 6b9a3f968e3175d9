"""Waits for a browser's OAuth redirect: on a loopback port, or pasted into stdin."""

import os
import select
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from typing import Any
from urllib.parse import parse_qs

from gateway.cli.output import note
from gateway.errors import GatewayError

_WAIT_MINUTES = 10
_POLL_SECONDS = 0.05


class RedirectListener(ThreadingHTTPServer):
    """Receives an OAuth redirect on a loopback port, or as a URL pasted into stdin."""

    def __init__(self, port: int) -> None:
        self.state: str | None = None
        self.arrived: SimpleQueue[str] = SimpleQueue()
        try:
            super().__init__(("127.0.0.1", port), _RedirectHandler)
        except OSError as error:
            problem = f"cannot listen on 127.0.0.1:{port} ({error.strerror})"
            raise GatewayError(f"{problem}; free it, or give another --callback-port") from None

    def wait(self, state: str) -> str:
        """Wait for the redirect that carries this state, and return its URL."""
        self.state, deadline = state, time.monotonic() + _WAIT_MINUTES * 60
        watched: list[Any] = [self, sys.stdin]
        typed = b""
        while self.arrived.empty():
            if time.monotonic() > deadline:
                raise GatewayError(f"no redirect came in {_WAIT_MINUTES} minutes; run this again")
            ready = select.select(watched, [], [], _POLL_SECONDS)[0]
            if self in ready:
                self.handle_request()
            if sys.stdin in ready:
                if not (chunk := os.read(sys.stdin.fileno(), 65_536)):
                    watched.remove(sys.stdin)
                *lines, typed = (typed + (chunk or b"\n")).split(b"\n")
                for line in lines:
                    self._take_pasted(line.decode("utf-8-sig", "replace").strip().strip("'\""))
        return self.arrived.get()

    def _take_pasted(self, url: str) -> None:
        if query_value(url, "state") == self.state and not query_value(url, "code_challenge"):
            self.arrived.put(url)
        elif url:
            note("That is not the expected redirect; paste the browser's whole final address.")


class _RedirectHandler(BaseHTTPRequestHandler):
    server: RedirectListener

    def do_GET(self) -> None:
        is_ours = query_value(self.path, "state") == self.server.state
        text = b"Go back to the terminal for the result." if is_ours else b"Not found."
        try:
            self.send_response(200 if is_ours else 404)
            self.send_header("Content-Type", "text/plain")
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)
        finally:
            if is_ours:
                self.server.arrived.put(f"http://127.0.0.1:{self.server.server_port}{self.path}")

    def log_message(self, *_: Any, **__: Any) -> None:
        """Log nothing: the request line holds the authorization code."""


def query_value(url: str, name: str) -> str:
    return parse_qs(url.rpartition("?")[2].partition("#")[0]).get(name, [""])[0]
