"""Registers the prober, and a web server on loopback for it to reach."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.harness.support import needs

PROBER = str(Path(__file__).with_name("prober.py"))


def prober(*args, **fields):
    needs("bwrap")
    return {"command": sys.executable, "args": [PROBER, *args], **fields}


class Probe:
    """One sandbox's process of the prober."""

    def __init__(self, gateway, server, **sandbox):
        self.sandbox = gateway.create_sandbox(server, **sandbox)
        self.client = self.sandbox.client()
        [self.tool] = [name for name in self.client.tools() if name.endswith("try")]

    def call(self, *what):
        return self.client.call(self.tool, {"what": json.loads(json.dumps(what, default=str))})

    def failure(self):
        return self.call("about").error["message"]

    def can(self, *what):
        return json.loads(self.call(*what).text)["worked"]

    def value(self, *what):
        return json.loads(self.call(*what).text)["value"]


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(f"got {self.path}".encode())

    def do_POST(self):
        self.answer(self.rfile.read(int(self.headers["Content-Length"])))

    def answer(self, body):
        self.server.requests.append((self.path, self.headers))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
