"""JSON-RPC and MCP constants and helpers, for both the client side and the server side.

Messages stay plain JSON and are never rebuilt from typed models, which would drop unknown fields. A
server's result is decoded one level deep; nested values are relayed as raw bytes.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import msgspec

from gateway.errors import GatewayError, InvalidInput, LimitExceeded

Json = dict[str, Any]
RequestId = int | str

# The handshake versions have `initialize` and sessions; 2026-07-28 has neither.
Era = Literal["handshake", "stateless"]

# Named here, not taken from the SDK: a newer SDK must not make us claim a version that we lack.
HANDSHAKE_VERSIONS = ("2025-03-26", "2025-06-18", "2025-11-25")
SERVER_HANDSHAKE_VERSIONS = ("2024-11-05", *HANDSHAKE_VERSIONS)
STATELESS_VERSION = "2026-07-28"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042
DENIED = 403

META_PREFIX = "io.modelcontextprotocol/"
META_VERSION = META_PREFIX + "protocolVersion"
META_CAPABILITIES = META_PREFIX + "clientCapabilities"
META_CLIENT = META_PREFIX + "clientInfo"
META_SERVER = META_PREFIX + "serverInfo"
META_LOG_LEVEL = META_PREFIX + "logLevel"
META_SUBSCRIPTION = META_PREFIX + "subscriptionId"
META_DECISION = "cedargate/decision"

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

# The most JSON values, as `marks_in` counts them, that are decoded from a server: a 3-byte value
# takes 70 bytes once decoded. There is no such limit on JSON that is only relayed.
MAX_SERVER_MARKS = 2_000_000
_SMALL_BYTES = 4096  # Decoded in less time than a pause of the GC would save.

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode
decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode  # The values stay raw.
canonical = msgspec.json.Encoder(order="sorted").encode
MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class RpcError(Exception):
    """A JSON-RPC error, ours or a peer's."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.body: Json = {"code": code, "message": message}
        if data is not None:
            self.body["data"] = data

    @classmethod
    def received(cls, body: Any) -> "RpcError":
        """Wrap the `error` object of a peer's response, keeping its unknown fields."""
        if not isinstance(body, dict) or not isinstance(body.get("code"), int):
            return cls(INTERNAL_ERROR, "the peer sent a malformed error")
        error = cls(body["code"], str(body.get("message", "")))
        error.body |= body
        return error

    @classmethod
    def of(cls, error: "GatewayError | RpcError") -> "RpcError":
        """The JSON-RPC error for one of the gateway's own failures."""
        if isinstance(error, RpcError):
            return error
        if isinstance(error, InvalidInput):
            return cls(INVALID_PARAMS, error.message)
        if isinstance(error, LimitExceeded):
            return cls(error.status, error.message)
        return cls(INTERNAL_ERROR, error.message)


def request(request_id: RequestId, method: str, params: Json) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


def notification(method: str, params: Json | None = None) -> bytes:
    message: Json = {"jsonrpc": "2.0", "method": method}
    return encode(message | {"params": params} if params else message)


def response(request_id: RequestId | None, outcome: Json | RpcError) -> bytes:
    if isinstance(outcome, RpcError):
        return encode({"jsonrpc": "2.0", "id": request_id, "error": outcome.body})
    return encode({"jsonrpc": "2.0", "id": request_id, "result": outcome})


def decode_within(content: bytes, max_depth: int) -> Any:
    """Decode JSON. Raises RecursionError if it nests more deeply than `max_depth`."""
    if content.count(b"[") + content.count(b"{") <= max_depth:
        return decode(content)
    with collector_paused():
        level = [value := decode(content)]
        for _ in range(max_depth):
            level = gc.get_referents(*level)  # The items of each list and dict, gathered in C.
            if not level:
                return value
        if {dict, list}.isdisjoint(map(type, level)):
            return value
        del value, level  # Otherwise the traceback keeps them alive, and the GC scans them.
    raise RecursionError


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the GC. JSON has no cycles, and GC takes most of the time of decoding many arrays."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def marks_in(content: bytes) -> int:
    """Count commas and opening brackets, which bounds the number of values without decoding."""
    return sum(map(content.count, (b",", b"[", b"{")))


def is_dense(content: bytes | msgspec.Raw) -> bool:
    """Whether the JSON may hold too many values to decode."""
    return len(content) > MAX_SERVER_MARKS and marks_in(bytes(content)) > MAX_SERVER_MARKS


def field(result: Json, key: str) -> Any:
    """One field of a result, decoded if it is still raw."""
    value = result.get(key)
    if not isinstance(value, msgspec.Raw):
        return value
    if len(value) < _SMALL_BYTES:
        return decode(value)
    if is_dense(value):
        raise msgspec.DecodeError(f'"{key}" holds too many values')
    with collector_paused():
        return decode(value)


def asks_for_input(result: Json) -> bool:
    return "resultType" in result and field(result, "resultType") == "input_required"


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def one_line(message: bytes) -> bytes:
    """Replace line breaks with spaces. In JSON they are only white space, so no value changes."""
    return message.replace(b"\n", b" ").replace(b"\r", b" ")


def without_owned_meta(meta: Any) -> Json:
    """A `_meta` without the keys that only the gateway may set."""
    return {
        key: value
        for key, value in as_object(meta).items()
        if not key.casefold().startswith((META_PREFIX, "cedargate/"))
        and key.casefold() not in ("progresstoken", "traceparent", "tracestate", "baggage")
    }


def tool_error(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": True}
