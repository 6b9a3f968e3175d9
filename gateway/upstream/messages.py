"""Reads what a server sends. An answer that cannot be relayed still says which call it ends."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

from gateway.protocol import MALFORMED, Json, RequestId, as_object

# An escaped backslash, a whole surrogate pair, or (captured) half of one.
_HALF_PAIR = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


class Message(msgspec.Struct):
    jsonrpc: Any = None
    id: RequestId | None = None
    method: str | None = None
    params: Json | list[Any] | None = None  # PHP writes an empty object as a list.
    result: dict[str, msgspec.Raw] | None = None
    error: Any = None


class Unreadable(msgspec.Struct):
    id: RequestId
    is_request: bool


_decode = msgspec.json.Decoder(Message).decode
_decode_batch = msgspec.json.Decoder(list[msgspec.Raw]).decode


def messages_in(raw: bytes) -> list[Message | Unreadable]:
    """Several, if it is a batch of version 2025-03-26. None, if it is not JSON-RPC at all."""
    # Results are relayed as bytes, and clients refuse a reply that is not UTF-8.
    if not raw.isascii():
        raw = raw.decode("utf-8-sig", "replace").encode()
    try:
        return [_decode(raw)]
    except MALFORMED:  # JavaScript leaves half a pair when it cuts a text through an emoji.
        raw = _HALF_PAIR.sub(lambda found: rb"\ufffd" if found[1] else found[0], raw)
    parts = [raw]
    with suppress(*MALFORMED):
        parts = [bytes(part) for part in _decode_batch(raw)]
    return [message for message in map(_read, parts) if message]


def _read(raw: bytes) -> Message | Unreadable | None:
    with suppress(*MALFORMED):
        return _decode(raw)
    with suppress(ValueError, RecursionError):
        loose = as_object(json.loads(raw, strict=False))  # It takes NaN, as Python writes it.
        if loose.keys() & {"jsonrpc", "result"} and type(loose.get("id")) in (int, str):
            return Unreadable(loose["id"], "method" in loose)
    return None
