"""The servers that a released home has registered. As a program, this is the stdio server.

A home stores each server's address, and binds secrets to it, so tests cannot change it. The
gateway therefore finds the stdio server on PATH, and reaches the others through HTTP_PROXY, which
names a free port. Nothing connects to ORIGIN itself.

Released homes have pinned these tools. To change one, add a new one.
"""

import json
import os
import secrets
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

ORIGIN = "http://127.61.0.3:6103"
COMMAND = {"command": "/usr/bin/env", "args": ["released-server"]}
TOOLS = {
    "local": ["environment", "pay", "search"],
    "notes": ["headers", "search", "rewritten"],
    "wiki": ["whoami"],
    "calendar": ["today"],
}
SECRETS = {
    "TOKEN": "dummy-named-secret",
    "TYPED": "dummy-typed-variable",
    "X-Key": "dummy-typed-header",
}
_LIFETIMES = {"wiki": None, "calendar": 1}  # Of access tokens, in seconds.
_CLIENT = {"client_id": "dummy-client", "client_secret": "dummy-client-secret"}


def answer(server, message, facts, descriptions):
    """A tool's result is `facts`, with the call's arguments."""
    method, params = message["method"], message.get("params") or {}
    if method == "initialize":
        result = {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": server, "version": "1"},
        }
    elif method == "tools/list":
        result = {"tools": [_tool(name, descriptions) for name in TOOLS[server]]}
    elif method == "tools/call":
        text = json.dumps({"server": server, "arguments": params.get("arguments")} | facts)
        result = {"content": [{"type": "text", "text": text}]}
    else:
        error = {"code": -32601, "message": "Method not found"}
        return {"jsonrpc": "2.0", "id": message["id"], "error": error}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


def _tool(name, descriptions):
    return {
        "name": name,
        "description": descriptions.get(name, f"The tool {name}."),
        "inputSchema": {"type": "object", "properties": {"amount": {"type": "integer"}}},
        "annotations": {"readOnlyHint": name != "pay"},
    }


def _secrets_in(values):
    """Only their names, since the gateway would mask their values."""
    return {"secrets": [name for name, value in SECRETS.items() if values.get(name) == value]}


class Servers(ThreadingHTTPServer):
    """The HTTP servers, and an authorization server at which `user` always consents."""

    def __init__(self, folder, state=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.state = json.loads(json.dumps(state or {"access": {}, "refresh": {}, "tools": {}}))
        self.user, self.refreshes, self.calls = "olga", 0, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        program = folder / COMMAND["args"][0]
        program.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, '-I', __file__])}\n")
        program.chmod(0o700)
        self.environment = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
        for name, value in (("http_proxy", self.url), ("no_proxy", "")):
            self.environment |= {name: value, name.upper(): value}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path.startswith("/.well-known/oauth-protected-resource/"):
            resource = f"{ORIGIN}/{url.path.rpartition('/')[2]}"
            self._send(200, {"resource": resource, "authorization_servers": [ORIGIN]})
        elif url.path == "/.well-known/oauth-authorization-server":
            paths = {"authorization": "authorize", "token": "token", "registration": "register"}
            metadata = {f"{name}_endpoint": f"{ORIGIN}/{path}" for name, path in paths.items()}
            metadata |= {
                "issuer": ORIGIN,
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": ["client_secret_post"],
            }
            self._send(200, metadata)
        elif url.path == "/authorize":
            asked = dict(parse_qsl(url.query))
            query = urlencode({"code": self.server.user, "state": asked["state"]})
            self._send(302, Location=f"{asked['redirect_uri']}?{query}")
        else:
            self._send(405 if url.path[1:] in TOOLS else 404)

    def do_POST(self):
        name = urlsplit(self.path).path[1:]
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if name == "register":
            method = {"token_endpoint_auth_method": "client_secret_post"}
            self._send(201, json.loads(body) | _CLIENT | method)
        elif name == "token":
            self._issue(dict(parse_qsl(body)))
        else:
            self._serve(name, json.loads(body))

    def log_message(self, *_):
        pass

    def _issue(self, form):
        state, user = self.server.state, form.get("code")
        if form["grant_type"] == "refresh_token":
            self.server.refreshes += 1
            user = state["refresh"].pop(form["refresh_token"], None)  # Each works once.
        if user is None or not _CLIENT.items() <= form.items():
            return self._send(400, {"error": "invalid_grant"})
        tokens = {"token_type": "Bearer"}
        for kind in ("access", "refresh"):
            tokens[f"{kind}_token"] = token = f"dummy-{kind}-{secrets.token_hex(4)}"
            state[kind][token] = user
        if lifetime := _LIFETIMES[form["resource"].rpartition("/")[2]]:
            tokens["expires_in"] = lifetime
        return self._send(200, tokens)

    def _serve(self, name, message):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        user = self.server.state["access"].get(token)
        if name in _LIFETIMES and user is None:
            metadata = f"{ORIGIN}/.well-known/oauth-protected-resource/{name}"
            return self._send(401, **{"WWW-Authenticate": f'Bearer resource_metadata="{metadata}"'})
        if "id" not in message:
            return self._send(202)
        if message["method"] == "tools/call":
            self.server.calls.append((message["params"]["name"], token))
        facts = _secrets_in(self.headers) | {"user": user}
        return self._send(200, answer(name, message, facts, self.server.state["tools"]))

    def _send(self, status, value=None, **headers):
        body = b"" if value is None else json.dumps(value).encode()
        self.send_response(status)
        headers |= {"Content-Type": "application/json", "Content-Length": str(len(body))}
        for name, text in headers.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            seen = _secrets_in(os.environ) | {"region": os.environ.get("REGION")}
            print(json.dumps(answer("local", request, seen, {})), flush=True)
