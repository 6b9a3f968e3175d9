"""Verifies lines of the log with public keys alone. It needs no database and no home."""

import base64
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from gateway.audit.signatures import FIRST_PREV_HASH, key_id, signed_text
from gateway.protocol import MALFORMED, Json, decode

_REQUIRED = {"seq": int, "prev_hash": str, "timestamp": str, "action_type": str}
_CHECKPOINT_FIELDS = {
    *_REQUIRED,
    *("schema_version", "audit_event_id", "hostname", "category", "checkpoint"),
}


@dataclass
class Verdict:
    ok: bool
    message: str
    records: int = 0
    log_id: str | None = None
    first_seq: int | None = None
    last_seq: int | None = None
    first_timestamp: str | None = None
    last_timestamp: str | None = None
    bad_line: int | None = None
    bad_seq: int | None = None


class Damage(Exception):
    """Says what is wrong with the line that is being read."""


class Verifier:
    """Takes lines in order, and holds nothing of them but the last."""

    def __init__(self, keys: Iterable[Ed25519PublicKey]) -> None:
        self._keys = {key_id(key): key for key in keys}
        self._first: Json = {}
        self._last: Json = {}
        self._log_id: str | None = None
        self._count = 0
        self.last_hash = FIRST_PREV_HASH

    @property
    def last_seq(self) -> int:
        return int(self._last.get("seq", 0))

    def take(self, line: bytes) -> Json:
        # 1. The line is a record.
        entry = parse_record(line)
        # 2. It is the next one, and names the line before it.
        if self._last and entry["seq"] != self.last_seq + 1:
            raise Damage(
                f"record {entry['seq']} stands where record {self.last_seq + 1} belongs: "
                "records were removed, inserted or reordered"
            )
        if (self._last or entry["seq"] == 1) and entry["prev_hash"] != self.last_hash:
            raise Damage(
                f"record {entry['seq']} does not link to the line before it: "
                f"record {self.last_seq or 1} or this one was edited"
            )
        # 3. If it is a checkpoint, the gateway signed it, and with it all that came before.
        if entry["action_type"] == "checkpoint":
            log_id = self.check_signature(entry)
            if self._log_id not in (None, log_id):
                raise Damage(f"checkpoint {entry['seq']} belongs to another log")
            self._log_id = log_id
        self._first = self._first or entry
        self._last = entry
        self._count += 1
        self.last_hash = hashlib.sha256(line).hexdigest()
        return entry

    def finish(self) -> Verdict:
        # 4. The last line is a checkpoint, so that no record is left unsigned.
        if not self._last:
            raise Damage("there are no records")
        if self._last["action_type"] != "checkpoint":
            raise Damage(
                f"the log ends with record {self.last_seq}, not with a checkpoint: "
                "it was cut off, or is a filtered report"
            )
        first, last = self._first, self._last
        message = (
            f"records {first['seq']} to {last['seq']} are intact "
            f"({first['timestamp']} to {last['timestamp']})"
        )
        if first["seq"] > 1:
            message += f"; this proves nothing about records before {first['seq']}"
        return Verdict(
            ok=True,
            message=message,
            records=self._count,
            log_id=self._log_id,
            first_seq=first["seq"],
            last_seq=last["seq"],
            first_timestamp=first["timestamp"],
            last_timestamp=last["timestamp"],
        )

    def failure(self, message: str, line: int | None = None) -> Verdict:
        return Verdict(False, message, self._count, bad_line=line, bad_seq=self.last_seq + 1)

    def check_signature(self, entry: Json) -> str:
        """Check one checkpoint, and return the id of its log."""
        seq, claim = entry["seq"], entry.get("checkpoint")
        if (
            set(entry) != _CHECKPOINT_FIELDS
            or entry["category"] != "AUDIT_CATEGORY_MANAGEMENT"
            or not isinstance(claim, dict)
            or set(claim) != {"log_id", "key_id", "signature"}
            or not all(isinstance(value, str) for value in claim.values())
        ):
            raise Damage(f"checkpoint {seq} does not have exactly a checkpoint's fields")
        key = self._keys.get(claim["key_id"])
        if key is None:
            raise Damage(f"checkpoint {seq} was signed with another key than the one given")
        text = signed_text(claim["log_id"], seq, entry["prev_hash"], entry["timestamp"])
        try:
            key.verify(base64.b64decode(claim["signature"], validate=True), text)
        except (InvalidSignature, ValueError):
            raise Damage(
                f"the signature of checkpoint {seq} fails: it or records before it were rewritten"
            ) from None
        return str(claim["log_id"])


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


def verify_lines(lines: Iterable[bytes], keys: Iterable[Ed25519PublicKey]) -> Verdict:
    """Verify an export. Line ends, blank lines and a byte-order mark are no part of a record."""
    verifier = Verifier(keys)
    number = 0
    try:
        for number, raw in enumerate(lines, 1):
            line = raw.removeprefix(b"\xef\xbb\xbf") if number == 1 else raw
            if line.strip():
                verifier.take(line.rstrip(b"\r\n"))
        return verifier.finish()
    except Damage as damage:
        return verifier.failure(f"line {number or 1}: {damage}", number or 1)
