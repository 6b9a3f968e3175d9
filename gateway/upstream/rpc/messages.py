"""Parses a server's messages. One that cannot be relayed keeps its id, so that its call fails."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

from gateway.protocol import MALFORMED, Json, RequestId, as_object, is_dense

_MAX_BATCH = 1000
_MAX_FIELDS = 200_000
_MAX_LONE_SURROGATES = 100_000
_FIELD_BYTES = len(b'"":0,')
# An escaped high surrogate with no low one after it, or a low one with no high one before it.
_LONE_SURROGATE = re.compile(
    rb"\\u(?i:d[89ab]\w\w(?!\\ud[c-f])|d[c-f](?<!\\ud[89ab]\w\w\\u..)\w\w)",
)


class ServerMessage(msgspec.Struct):
    """A JSON-RPC message from a server. The values of a result stay undecoded."""

    jsonrpc: Any = None
    id: RequestId | None = None
    method: str | None = None
    params: Json | list[Any] | None = None  # PHP writes an empty object as a list.
    result: dict[str, msgspec.Raw] | None = None
    error: Any = None


class Unreadable(msgspec.Struct):
    """A message that is malformed or too large, of which only the id could be read."""

    id: RequestId
    is_request: bool


class _Envelope(msgspec.Struct):
    """What can be read of a message without decoding its values."""

    id: RequestId | None = None
    method: str | None = None


class _Response(_Envelope):
    result: dict[str, msgspec.Raw] | None = None
    error: None = None


class _Field:
    """Stands for a key of a result, so that the keys are counted and none is kept."""


class _CountedResult(msgspec.Struct):
    result: dict[_Field, msgspec.Raw] | None = None


_decode = msgspec.json.Decoder(ServerMessage).decode
_decode_batch = msgspec.json.Decoder(list[msgspec.Raw]).decode


def messages_in(raw: bytes) -> list[ServerMessage | Unreadable]:
    """Parse one message, or a batch (version 2025-03-26). Empty if it is not JSON-RPC."""
    # Results are relayed as bytes, and clients refuse a reply that is not UTF-8.
    if not raw.isascii():
        raw = raw.decode("utf-8-sig", "replace").encode()
    if is_dense(raw):
        return _read_dense(raw)
    if _has_too_many_fields(raw):
        return _as_unreadable(raw)
    with suppress(*MALFORMED):
        return [_decode(raw)]
    raw = _replace_lone_surrogates(raw)
    parts = [raw]
    with suppress(*MALFORMED):
        batch = _decode_batch(raw)
        parts = list(map(bytes, batch)) if len(batch) <= _MAX_BATCH else []
    return [message for message in map(_read, parts) if message]


def _replace_lone_surrogates(raw: bytes) -> bytes:
    """JavaScript produces an unpaired surrogate when it cuts a string inside an emoji."""
    if not _LONE_SURROGATE.search(raw) and rb"\\u" not in raw:
        return raw
    hidden = raw.replace(rb"\\", b"\xff")  # UTF-8 never holds that byte.
    return _LONE_SURROGATE.sub("\ufffd".encode(), hidden, _MAX_LONE_SURROGATES).replace(
        b"\xff", rb"\\"
    )


def _read_dense(raw: bytes) -> list[ServerMessage | Unreadable]:
    """For a message with too many values to decode. Only a result is read, and stays raw."""
    raw = _replace_lone_surrogates(raw)
    if _has_too_many_fields(raw):
        return _as_unreadable(raw)
    with suppress(*MALFORMED):
        answer = msgspec.json.decode(raw, type=_Response)
        if answer.method is None and answer.result is not None:
            return [ServerMessage(id=answer.id, result=answer.result)]
    return _as_unreadable(raw)


def _has_too_many_fields(raw: bytes) -> bool:
    """A result's top-level keys are decoded and copied several times, so they are limited."""
    if len(raw) < _MAX_FIELDS * _FIELD_BYTES:
        return False
    seen, field = 0, _Field()

    def count(_kind: type, _key: object) -> _Field:
        nonlocal seen
        if (seen := seen + 1) > _MAX_FIELDS:
            raise ValueError
        return field

    with suppress(*MALFORMED):
        msgspec.json.decode(raw, type=_CountedResult, dec_hook=count)
    return seen > _MAX_FIELDS


def _as_unreadable(raw: bytes) -> list[ServerMessage | Unreadable]:
    with suppress(*MALFORMED):
        finite = raw.replace(b"NaN", b"0").replace(b"Infinity", b"0")
        paired = finite.replace(rb"\ud", rb"\u0").replace(rb"\uD", rb"\u0")
        envelope = msgspec.json.decode(paired, type=_Envelope)
        if envelope.id is not None:
            return [Unreadable(envelope.id, envelope.method is not None)]
    return []


def _read(raw: bytes) -> ServerMessage | Unreadable | None:
    with suppress(*MALFORMED):
        return _decode(raw)
    with suppress(ValueError, RecursionError):
        loose = as_object(json.loads(raw, strict=False))  # It takes NaN, as Python writes it.
        if loose.keys() & {"jsonrpc", "result"} and type(loose.get("id")) in (int, str):
            return Unreadable(loose["id"], "method" in loose)
    return None
