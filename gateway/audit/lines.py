"""Reads the lines of an export, and of a file of saved checkpoints."""

from collections.abc import Iterable

from gateway.errors import InvalidInput
from gateway.protocol import MALFORMED, Json, decode

_REQUIRED = {"seq": int, "prev_hash": str, "timestamp": str, "action_type": str}
_CHECKPOINT_FIELDS = {
    *_REQUIRED,
    *("schema_version", "audit_event_id", "hostname", "category", "checkpoint"),
}


class Damage(Exception):
    """Says what is wrong with the line that is being read."""


def bare(raw: bytes) -> bytes:
    """Line ends and a byte-order mark, also that of a joined file, are no part of a record."""
    return raw.removeprefix(b"\xef\xbb\xbf").strip()


def parse_record(line: bytes) -> Json:
    try:
        entry = decode(line)
    except MALFORMED:
        raise Damage("this is not a whole line of JSON in UTF-8") from None
    if not isinstance(entry, dict) or entry.get("schema_version") != "1":
        raise Damage('this is not a Cedargate audit record of schema version "1"')
    for name, kind in _REQUIRED.items():
        if type(entry.get(name)) is not kind:
            raise Damage(f'the record has no valid "{name}"')
    return entry


def claim_of(entry: Json) -> dict[str, str]:
    """A checkpoint's `log_id`, `key_id` and `signature`. It may carry no other claim."""
    claim = entry.get("checkpoint")
    if (
        set(entry) != _CHECKPOINT_FIELDS
        or (entry["category"], entry["action_type"]) != ("AUDIT_CATEGORY_MANAGEMENT", "checkpoint")
        or not isinstance(claim, dict)
        or set(claim) != {"log_id", "key_id", "signature"}
        or not all(isinstance(value, str) for value in claim.values())
    ):
        raise Damage(f"record {entry['seq']} does not have exactly a checkpoint's fields")
    return claim


def read_checkpoints(lines: Iterable[bytes]) -> list[Json]:
    saved = []
    advice = "save what `cedargate audit checkpoint` prints"
    for number, line in enumerate(map(bare, lines), 1):
        try:
            if line:
                saved.append(parse_record(line))
                claim_of(saved[-1])
        except Damage as damage:
            raise InvalidInput(f"saved checkpoints, line {number}: {damage}; {advice}") from None
    if not saved:
        raise InvalidInput(f"saved checkpoints, line 1: there are none; {advice}")
    return saved
