"""A raw, synchronous client of /mcp, for both eras. It shares no code with the gateway."""

import base64
import itertools
import json
import socket
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass

import httpx2

from tests.harness.support import wait_for

HANDSHAKE = "2025-11-25"
STATELESS = "2026-07-28"
ERAS = (HANDSHAKE, STATELESS)
_META = "io.modelcontextprotocol/"
_INFO = {"name": "raw-client", "version": "1"}
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_NO_TRUST_STORE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading one is slow, and of no use.


def http_client(token=None, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx2.Client(
        headers=headers, timeout=60, trust_env=False, verify=_NO_TRUST_STORE, **options
    )


@dataclass
class Reply:
    status: int
    headers: httpx2.Headers
    message: dict | list | None  # The answer, decoded.
    raw: bytes  # The answer, as it came.

    @property
    def result(self):
        assert self.message and "result" in self.message, f"HTTP {self.status}: {self.raw[:2000]}"
        return self.message["result"]

    @property
    def error(self):
        assert self.message and "error" in self.message, f"HTTP {self.status}: {self.raw[:2000]}"
        return self.message["error"]

    @property
    def text(self):
        return "".join(part.get("text", "") for part in self.result["content"])

    @property
    def denial(self):
        """The gateway's decision if it refused this tool call, or None."""
        return self.result.get("_meta", {}).get("cedargate/decision")


class McpClient:
    """`answers` maps a method that a server may ask to a function from params to result."""

    def __init__(self, url, token, version=HANDSHAKE, capabilities=None, answers=None):
        self.url = url
        self.version = version
        self.capabilities = capabilities or {}
        self.answers = answers or {}
        self.http = http_client(token)
        self.session_id = self.greeting = None
        self.notifications = []
        self.questions = []
        self._ids = itertools.count(1)
        self._streams = []

    def open(self):
        if self.version == STATELESS:
            self.greeting = self.request("server/discover").result
            return self
        reply = self.initialize()
        self.greeting, self.session_id = reply.result, reply.headers["mcp-session-id"]
        assert self.notify("notifications/initialized").status == 202
        return self

    def initialize(self):
        offer = {"protocolVersion": self.version, "capabilities": self.capabilities}
        return self.request("initialize", offer | {"clientInfo": _INFO})

    def close(self):
        for stream in self._streams:
            stream.close()
        self.http.close()

    def tools(self):
        return {tool["name"]: tool for tool in self.request("tools/list").result["tools"]}

    def call(self, name, arguments=None, **params):
        return self.request("tools/call", {"name": name, "arguments": arguments or {}, **params})

    def call_with_text(self, name, arguments):
        """A call whose arguments are exactly this JSON text."""
        message = self.message("tools/call", {"name": name, "arguments": "ARGUMENTS"})
        body = json.dumps(message).replace('"ARGUMENTS"', arguments)
        return self.post(body.encode(), self.routing_headers(message))

    def request(self, method, params=None, *, id=None, headers=None):
        return self.send(self.message(method, params, id), headers)

    def notify(self, method, params=None):
        return self.send({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def message(self, method, params=None, id=None):
        params = dict(params or {})
        if self.version == STATELESS:
            params["_meta"] = {
                _META + "protocolVersion": self.version,
                _META + "clientInfo": _INFO,
                _META + "clientCapabilities": self.capabilities,
            } | params.get("_meta", {})
        id = next(self._ids) if id is None else id
        return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}

    def routing_headers(self, message):
        if self.version != STATELESS or "method" not in message:
            return {}
        name = message["params"].get(_NAMED_BY.get(message["method"]))
        named = {"Mcp-Name": _header_value(name)} if isinstance(name, str) else {}
        return {"Mcp-Method": message["method"]} | named

    def headers(self, changes=None):
        """The headers of every request. A change to None removes one."""
        is_agreed = self.session_id or self.version == STATELESS
        headers = {
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "MCP-Protocol-Version": self.version if is_agreed else None,
            "Mcp-Session-Id": self.session_id,
        } | (changes or {})
        return {name: value for name, value in headers.items() if value is not None}

    def send(self, message, headers=None):
        changes = self.routing_headers(message) | (headers or {})
        return self.post(json.dumps(message).encode(), changes)

    def post(self, body, headers=None):
        """Send exactly these bytes, and read the whole reply."""
        with self.http.stream("POST", self.url, content=body, headers=self.headers(headers)) as got:
            return self.read(got)

    def listen(self, **wanted):
        """Open the standing stream. `wanted` is the stateless era's filter."""
        if self.version == STATELESS:
            wanted = wanted or {f"{k}ListChanged": True for k in ("tools", "prompts", "resources")}
            message = self.message("subscriptions/listen", {"notifications": wanted})
            headers = self.headers(self.routing_headers(message))
            request = self.http.build_request("POST", self.url, json=message, headers=headers)
        else:
            request = self.http.build_request("GET", self.url, headers=self.headers())
        self._streams.append(stream := Stream(self, self.http.send(request, stream=True)))
        return stream

    def received(self, method):
        """The params of each such notification so far."""
        return [each.get("params", {}) for each in self.notifications if each["method"] == method]

    def wait_for(self, method, count=1):
        wait_for(lambda: len(self.received(method)) >= count, method)
        return self.received(method)

    def read(self, response):
        raw, media_type = b"", response.headers.get("content-type", "")
        if media_type.startswith("text/event-stream"):
            for event in httpx2.EventSource(response, 1 << 28):
                if event.data and not self._take(json.loads(event.data)):
                    raw = event.data.encode()
        else:
            raw = response.read()
        is_json = raw and ("json" in media_type or "event-stream" in media_type)
        message = json.loads(raw) if is_json else None
        return Reply(response.status_code, response.headers, message, raw)

    def _take(self, message):
        """Deal with a notification or a server's request. False for anything else."""
        if "method" not in message:
            return False
        if "id" not in message:
            self.notifications.append(message)
            return True
        self.questions.append(message)
        if answer := self.answers.get(message["method"]):
            outcome = {"result": answer(message.get("params", {}))}
        else:
            outcome = {"error": {"code": -32601, "message": "Method not found"}}
        self.send({"jsonrpc": "2.0", "id": message["id"], **outcome})
        return True


class Stream:
    """A response that a thread reads into its client's `notifications`."""

    def __init__(self, client, response):
        self.status = response.status_code
        self.ended = threading.Event()
        self._socket = response.extensions["network_stream"].get_extra_info("socket")
        threading.Thread(target=self._read, args=(client, response), daemon=True).start()

    def close(self):
        if not self.ended.is_set():
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # Closing would not wake the reader.
        self.ended.wait(5)

    def _read(self, client, response):
        with suppress(httpx2.HTTPError):
            client.read(response)
        response.close()
        self.ended.set()


def _header_value(text):
    if text.isascii() and text.isprintable() and text == text.strip():
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="
