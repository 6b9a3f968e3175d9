"""Streamable HTTP on a free loopback port, which it prints. It ends when its stdin does."""

import os
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, so a reply ends when its connection does."""

    def do_POST(self):
        scripted = self.server.scripted
        raw = self.rfile.read(int(self.headers["Content-Length"])).decode()
        session = scripted.script().get("session", "first")
        if self.headers.get("Mcp-Session-Id", session) != session:
            return self._begin(404)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = scripted.receive(raw, headers=headers)
        if request is None:
            return self._begin(202)
        extra = {"Mcp-Session-Id": session} if request["method"] == "initialize" else {}
        if scripted.script().get("json_replies"):
            sent = []
            scripted.answer(request, sent.append)
            self._begin(200, {"Content-Type": "application/json"} | extra)
            return self._write(sent[-1])
        self._begin(200, {"Content-Type": "text/event-stream"} | extra)
        return scripted.answer(request, lambda text: self._write(f"data: {text}\n\n"))

    def do_GET(self):
        self._begin(405)

    def do_DELETE(self):
        self._begin(200)

    def log_message(self, *_):
        """The journal is the log."""

    def _begin(self, status, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()

    def _write(self, text):
        with suppress(ConnectionError):
            self.wfile.write(text.encode())


class Listener(ThreadingHTTPServer):
    request_queue_size = 256


def serve(server):
    listener = Listener(("127.0.0.1", server.script().get("port", 0)), Handler)
    listener.scripted = server
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{listener.server_port}/mcp", flush=True)
    sys.stdin.read()
    os._exit(0)
