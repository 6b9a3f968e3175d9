#!/usr/bin/env python3
"""Verify an export of a Cedargate audit log. Needs only Python and `cryptography`.

Exits with 0 if the log is intact, and with 1 if not. README.md says what that proves.
"""

import argparse
import base64
import hashlib
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

Record = dict[str, Any]
Keys = dict[str, Ed25519PublicKey]
Limits = dict[str, int]  # The last record that each retired key may sign.

TYPES = {"seq": int, "prev_hash": str, "timestamp": str, "action_type": str}
FIELDS = {*TYPES, "schema_version", "audit_event_id", "hostname", "category", "checkpoint"}
PEM = rb"(?s)-----BEGIN PUBLIC KEY-----.+?-----END PUBLIC KEY-----"
RETIRED = rb"key\s+([0-9a-f]{16})\s+retired\s+after\s+record\s+(\d{1,19})\s"


class Failed(Exception):
    """Verification failed. The message says why."""

    pass


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


def read_keys(pem: bytes) -> tuple[Keys, Limits]:
    try:
        found = [load_pem_public_key(block) for block in re.findall(PEM, pem)]
    except (ValueError, UnsupportedAlgorithm):
        found = []
    usable = [key for key in found if isinstance(key, Ed25519PublicKey)]
    keys = {hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]: key for key in usable}
    require(keys, "the key file holds no Ed25519 public key in PEM (UTF-8)")
    retired = [(int(seq), name.decode()) for name, seq in re.findall(RETIRED, pem.lower())]
    limits = {name: seq for seq, name in sorted(retired, reverse=True)}  # The lowest counts.
    require(len(keys.keys() - limits.keys()) < 2, "the key file does not say which are retired")
    return keys, limits


def bare(raw: bytes) -> bytes:
    """A line without its byte-order mark and surrounding white space."""
    return raw.removeprefix(b"\xef\xbb\xbf").strip()


def parse(line: bytes) -> Record:
    try:
        record: Record = json.loads(line.decode())
        json.dumps(record, ensure_ascii=False, allow_nan=False).encode()  # Stricter than loads.
    except (ValueError, RecursionError):
        raise Failed("this is not a whole line of JSON in UTF-8") from None
    require(
        isinstance(record, dict) and record.get("schema_version") == "1", "this is not a record"
    )
    for name, kind in TYPES.items():
        require(type(record.get(name)) is kind, f'the record has no valid "{name}"')
    return record


def claim_of(record: Record) -> Any:
    """A checkpoint's `log_id`, `key_id` and `signature`. It may have no extra fields."""
    claim = record.get("checkpoint")
    require(
        set(record) == FIELDS
        and record["category"] == "AUDIT_CATEGORY_MANAGEMENT"
        and record["action_type"] == "checkpoint"
        and isinstance(claim, dict)
        and set(claim) == {"log_id", "key_id", "signature"}
        and all(isinstance(value, str) for value in claim.values()),
        "this does not have exactly a checkpoint's fields",
    )
    return claim


def check_signature(record: Record, keys: Keys, limits: Limits, name: str = "checkpoint") -> None:
    seq, claim = record["seq"], claim_of(record)
    require(claim["key_id"] in keys, f"{name} {seq} is signed with a key that was not given")
    require(seq <= limits.get(claim["key_id"], seq), f"{name} {seq} is signed by a retired key")
    signed = ["cedargate-audit-v1", claim["log_id"], seq, record["prev_hash"], record["timestamp"]]
    try:
        signature = base64.b64decode(claim["signature"], validate=True)
        keys[claim["key_id"]].verify(signature, "".join(f"{part}\n" for part in signed).encode())
    except (InvalidSignature, ValueError):
        raise Failed(f"the signature of {name} {seq} fails") from None


def read_saved(path: Path) -> list[Record]:
    saved = []
    for number, line in enumerate(map(bare, path.read_bytes().split(b"\n")), 1):
        try:
            if line:
                saved.append(parse(line))
                claim_of(saved[-1])
        except Failed as failure:
            raise Failed(f"saved checkpoints, line {number}: {failure}") from None
    require(saved, "saved checkpoints, line 1: there are none")
    return saved


def verify(lines: Iterable[bytes], keys: Keys, limits: Limits, saved: list[Record]) -> str:
    by_seq: dict[int, list[Record]] = {}
    for one in saved:
        by_seq.setdefault(one["seq"], []).append(one)
    log_ids = {one["checkpoint"]["log_id"] for one in saved}
    number, first, seq, last_hash, kind = 0, None, 0, "0" * 64, ""
    try:
        for number, line in enumerate(map(bare, lines), 1):  # noqa: B007
            if not line:
                continue
            try:
                record = parse(line)
            except Failed as failure:
                name = "the first record" if first is None else f"record {seq + 1}"
                raise Failed(f"{name} is unreadable: {failure}") from None
            if first is not None or record["seq"] == 1:
                require(record["seq"] == seq + 1, f"expected record {seq + 1}")
                require(record["prev_hash"] == last_hash, "this line or the one before was edited")
            seq, kind = record["seq"], record["action_type"]
            first, last_hash = seq if first is None else first, hashlib.sha256(line).hexdigest()
            if kind == "checkpoint":
                check_signature(record, keys, limits)
                log_ids.add(record["checkpoint"]["log_id"])
                require(len(log_ids) == 1, "the checkpoints are of different logs")
            if kind == "key_rotation" and isinstance(record.get(kind), dict):
                old = str(record[kind].get("old_key_id"))  # It may sign one more checkpoint.
                limits = limits | {old: min(limits.get(old, seq + 1), seq + 1)}
            for one in by_seq.get(seq, ()):
                if any(one[k] != record.get(k) for k in ("prev_hash", "timestamp", "checkpoint")):
                    check_signature(one, keys, limits, "saved checkpoint")
                    raise Failed(f"record {seq} is not the saved checkpoint: rewritten or restored")
        if first is None:
            raise Failed("there are no records")
        require(kind == "checkpoint", "the log does not end with a checkpoint")
        require(max(by_seq, default=seq) <= seq, "the log ends before a saved checkpoint")
        unused = [one for one in saved if one["seq"] < first]
        for one in unused:
            check_signature(one, keys, limits, "saved checkpoint")
        useless = f"{len(unused)} saved checkpoint(s) lie before record {first} and prove nothing"
        require(not saved or len(unused) < len(saved), useless)
    except Failed as failure:
        raise Failed(f"line {number or 1}: {failure}") from None
    notes = {
        f"records {first} to {seq} are intact": True,
        f"this proves nothing about records before {first}": first > 1,
        f"the log holds {len(saved) - len(unused)} saved checkpoint(s)": saved,
        useless: unused,
    }
    return "; ".join(note for note, applies in notes.items() if applies)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="from `cedargate audit export`")
    parser.add_argument("--key", type=Path, required=True, help="from `cedargate audit key`")
    parser.add_argument("--checkpoint", type=Path, action="append", help="saved earlier")
    given = parser.parse_args()
    try:
        saved = [one for path in given.checkpoint or () for one in read_saved(path)]
        with given.file.open("rb") as lines:
            print("Verified:", verify(lines, *read_keys(given.key.read_bytes()), saved))
    except (Failed, OSError) as failure:
        print("FAILED:", failure)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
