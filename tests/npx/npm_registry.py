"""A tiny npm registry on loopback, whose packages are MCP servers that tell their version."""

import io
import json
import tarfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_SERVER = """#!/usr/bin/env node
const { name, version } = require("./package.json");
const results = {
  initialize: { protocolVersion: "2025-06-18", capabilities: { tools: {} },
                serverInfo: { name, version } },
  "tools/list": { tools: [{ name: "hello", inputSchema: { type: "object" } }] },
};
if (process.argv[2] === "version") console.log(version);
else require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method } = JSON.parse(line), result = results[method];
  const answer = result ? { result } : { error: { code: -32601, message: "unknown" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
"""


class NpmRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        self.answering = threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def publish(self, name, version, **fields):
        manifest = {"name": name, "version": version, "bin": {"serve-it": "main.js"}} | fields
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for file, text in {"package.json": json.dumps(manifest), "main.js": _SERVER}.items():
                entry = tarfile.TarInfo(f"package/{file}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
        self.add(manifest, packed.getvalue())

    def add(self, manifest, tarball):
        name, version = manifest["name"], manifest["version"]
        path = f"/{name}/-/{version}.tgz"
        self.files[path] = tarball
        versions = json.loads(self.files.get(f"/{name}", "{}")).get("versions", {})
        versions[version] = manifest | {"dist": {"tarball": self.url + path}}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        self.files[f"/{name}"] = json.dumps(listing).encode()

    @property
    def downloads(self):
        return sum(path.endswith(".tgz") for path in self.requests)

    def close(self):
        self.answering.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.replace("%2f", "/")
        self.server.requests.append(path)
        self.server.answering.wait()
        body = self.server.files.get(path)
        with suppress(ConnectionError):
            self.send_response(200 if body else 404)
            self.end_headers()
            self.wfile.write(body or b"{}")

    def log_message(self, *_):
        pass
