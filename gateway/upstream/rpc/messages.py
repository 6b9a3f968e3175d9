"""Reads what a server sends. An answer that cannot be relayed still says which call it ends."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

from gateway.protocol import MALFORMED, Json, RequestId, as_object, is_dense

_MAX_BATCH = 1000
_MAX_FIELDS = 200_000
_MAX_HALF_PAIRS = 100_000
_FIELD_BYTES = len(b'"":0,')
# The first half of a surrogate pair with no second after it, or the second with no first before it.
_HALF_PAIR = re.compile(
    rb"\\u(?i:d[89ab]\w\w(?!\\ud[c-f])|d[c-f](?<!\\ud[89ab]\w\w\\u..)\w\w)",
)


class ServerMessage(msgspec.Struct):
    jsonrpc: Any = None
    id: RequestId | None = None
    method: str | None = None
    params: Json | list[Any] | None = None  # PHP writes an empty object as a list.
    result: dict[str, msgspec.Raw] | None = None
    error: Any = None


class Unreadable(msgspec.Struct):
    id: RequestId
    is_request: bool


class _Outline(msgspec.Struct):
    """What can be read of a message without decoding its values."""

    id: RequestId | None = None
    method: str | None = None


class _Answer(_Outline):
    result: dict[str, msgspec.Raw] | None = None
    error: None = None


class _Field:
    """Stands for a key of a result, so that the keys are counted and none is kept."""


class _Counted(msgspec.Struct):
    result: dict[_Field, msgspec.Raw] | None = None


_decode = msgspec.json.Decoder(ServerMessage).decode
_decode_batch = msgspec.json.Decoder(list[msgspec.Raw]).decode


def messages_in(raw: bytes) -> list[ServerMessage | Unreadable]:
    """Several, if it is a batch of version 2025-03-26. None, if it is not JSON-RPC at all."""
    # Results are relayed as bytes, and clients refuse a reply that is not UTF-8.
    if not raw.isascii():
        raw = raw.decode("utf-8-sig", "replace").encode()
    if is_dense(raw):
        return _read_dense(raw)
    if _has_too_many_fields(raw):
        return _outline_of(raw)
    with suppress(*MALFORMED):
        return [_decode(raw)]
    raw = _without_half_pairs(raw)
    parts = [raw]
    with suppress(*MALFORMED):
        batch = _decode_batch(raw)
        parts = list(map(bytes, batch)) if len(batch) <= _MAX_BATCH else []
    return [message for message in map(_read, parts) if message]


def _without_half_pairs(raw: bytes) -> bytes:
    """JavaScript leaves half a pair when it cuts a text through an emoji."""
    if not _HALF_PAIR.search(raw) and rb"\\u" not in raw:
        return raw
    hidden = raw.replace(rb"\\", b"\xff")  # UTF-8 never holds that byte.
    return _HALF_PAIR.sub("\ufffd".encode(), hidden, _MAX_HALF_PAIRS).replace(b"\xff", rb"\\")


def _read_dense(raw: bytes) -> list[ServerMessage | Unreadable]:
    """It has too many values to decode, so only a result is taken: that is relayed as bytes."""
    raw = _without_half_pairs(raw)
    if _has_too_many_fields(raw):
        return _outline_of(raw)
    with suppress(*MALFORMED):
        answer = msgspec.json.decode(raw, type=_Answer)
        if answer.method is None and answer.result is not None:
            return [ServerMessage(id=answer.id, result=answer.result)]
    return _outline_of(raw)


def _has_too_many_fields(raw: bytes) -> bool:
    """The fields of a result are what is decoded of it, and then copied several times."""
    if len(raw) < _MAX_FIELDS * _FIELD_BYTES:
        return False
    seen, field = 0, _Field()

    def count(_kind: type, _key: object) -> _Field:
        nonlocal seen
        if (seen := seen + 1) > _MAX_FIELDS:
            raise ValueError
        return field

    with suppress(*MALFORMED):
        msgspec.json.decode(raw, type=_Counted, dec_hook=count)
    return seen > _MAX_FIELDS


def _outline_of(raw: bytes) -> list[ServerMessage | Unreadable]:
    with suppress(*MALFORMED):
        finite = raw.replace(b"NaN", b"0").replace(b"Infinity", b"0")
        paired = finite.replace(rb"\ud", rb"\u0").replace(rb"\uD", rb"\u0")
        outline = msgspec.json.decode(paired, type=_Outline)
        if outline.id is not None:
            return [Unreadable(outline.id, outline.method is not None)]
    return []


def _read(raw: bytes) -> ServerMessage | Unreadable | None:
    with suppress(*MALFORMED):
        return _decode(raw)
    with suppress(ValueError, RecursionError):
        loose = as_object(json.loads(raw, strict=False))  # It takes NaN, as Python writes it.
        if loose.keys() & {"jsonrpc", "result"} and type(loose.get("id")) in (int, str):
            return Unreadable(loose["id"], "method" in loose)
    return None
