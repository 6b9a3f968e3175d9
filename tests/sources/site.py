"""A loopback web server that plays the MCP registry, a file host and an OCI registry."""

import base64
import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness.support import unique

_TOKEN = "pull-token"
_INDEX = "application/vnd.oci.image.index.v1+json"
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def manifest(**fields):
    return {"name": "com.example/tools", "description": "Tools", "version": "1.0.0"} | fields


def remote_at(url, **fields):
    return manifest(remotes=[{"type": "streamable-http", "url": url} | fields])


def package(kind="oci", identifier="example.com/tools:1", **fields):
    described = {"registryType": kind, "identifier": identifier, "transport": {"type": "stdio"}}
    return manifest(packages=[described | fields])


def echoes(gateway, name):
    client = gateway.create_sandbox(name).client()
    return json.loads(client.call("echo", {"a": 1}).text) == {"a": 1}


class Site:
    def __init__(self):
        self.pages = {}
        self.requests = []
        self.closed = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.site = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def put(self, body, path=None, status=200, headers=None):
        path = path or f"/{unique('page')}"
        text = body if isinstance(body, str) else json.dumps(body)
        self.pages[path] = status, headers or {}, text.encode()
        return self.url + path

    def put_image(self, predicate, *, signed=False, about=None):
        """A multi-platform image with two attestations. Gives its name and its digest."""
        name = unique("image")
        platform = self._blob(name, "manifests", _MANIFEST, {"layers": [], "annotations": {}})
        index = {"schemaVersion": 2, "mediaType": _INDEX, "manifests": [platform]}
        digest = self._blob(name, "manifests", _INDEX, index)["digest"]
        self.put(index, f"/v2/{name}/manifests/1", headers={"Docker-Content-Digest": digest})
        self.put({"manifests": []}, f"/v2/{name}/referrers/{digest}")
        referrers = []
        for content in ({"spdxVersion": "SPDX-2.3"}, predicate):
            subject = {"name": name, "digest": {"sha256": about or platform["digest"][7:]}}
            layer = {"_type": "https://in-toto.io/Statement/v1", "subject": [subject]}
            layer, kind = layer | {"predicate": content}, "application/vnd.in-toto+json"
            if signed:
                payload = base64.b64encode(json.dumps(layer).encode()).decode()
                layer = {"payloadType": kind, "payload": payload, "signatures": []}
                kind = "application/vnd.dsse.envelope.v1+json"
            holder = {"subject": platform, "layers": [self._blob(name, "blobs", kind, layer)]}
            referrers.append(self._blob(name, "manifests", _MANIFEST, holder))
        path = f"/v2/{name}/referrers/{platform['digest']}"
        self.put({"manifests": referrers[:1]}, path, headers={"Link": f'<{path}?p=2>; rel="next"'})
        self.put({"manifests": referrers[1:]}, f"{path}?p=2")
        return name, digest

    def close(self):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def _blob(self, name, folder, media_type, document):
        text = json.dumps(document)
        digest = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
        self.put(text, f"/v2/{name}/{folder}/{digest}")
        return {"mediaType": media_type, "digest": digest, "size": len(text)}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append((self.path, dict(self.headers)))
        status, headers, body = site.pages.get(self.path, (404, {}, b"{}"))
        if self.path.startswith("/token?service=site&scope=repository"):
            status, body = 200, json.dumps({"token": _TOKEN}).encode()
        if self.path.startswith("/v2/") and self.headers["Authorization"] != f"Bearer {_TOKEN}":
            challenge = f'Bearer realm="{site.url}/token",service="site"'
            status, headers = 401, {"WWW-Authenticate": challenge}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)
        if headers.get("Content-Type") == "text/event-stream":
            site.closed.wait()

    def log_message(self, *_):
        pass
