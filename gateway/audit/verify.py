"""Verifies an export of the log with public keys alone. It needs no database and no home.

audit/verify.py, at the top of the repository, does the same for a reviewer who does not run
Cedargate. A test checks that the two agree.
"""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidSignature

from gateway.audit.signatures import FIRST_PREV_HASH, Signer, signed_text
from gateway.errors import InvalidInput
from gateway.protocol import MALFORMED, Json, decode

_REQUIRED = {"seq": int, "prev_hash": str, "timestamp": str, "action_type": str}
_CHECKPOINT_FIELDS = {
    *_REQUIRED,
    *("schema_version", "audit_event_id", "hostname", "category", "checkpoint"),
}
_SIGNED = ("prev_hash", "timestamp", "checkpoint")


class Damage(Exception):
    """A verification failure. The message says what is wrong with the current line."""

    def __init__(self, *args: object, seq: int | None = None, suspect: int | None = None) -> None:
        """`seq` is the record at fault, unless that is the one after the last that passed.

        With `suspect`, the change may also be in any record from that one on.
        """
        super().__init__(*args)
        self.seq = seq
        self.suspect = suspect


@dataclass
class Verdict:
    """The result of verifying a log: the range that is intact, or where the damage is."""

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
    checkpoints_matched: list[int] = field(default_factory=list)
    checkpoints_unused: list[int] = field(default_factory=list)  # They lie before `first_seq`.
    first_suspect_seq: int | None = None  # If the change may be in a record before `bad_seq`.


def verify_lines(
    lines: Iterable[bytes], signers: Sequence[Signer], saved: Iterable[Json] = ()
) -> Verdict:
    """Verify an export, against the checkpoints that the reviewer `saved` if there are any."""
    verifier = Verifier(signers, saved)
    number = 0
    try:
        for number, line in enumerate(map(bare, lines), 1):  # noqa: B007
            if line:
                verifier.take(line)
        return verifier.finish()
    except Damage as damage:
        return verifier.failure(
            f"line {number or 1}: {damage}", number or 1, suspect=damage.suspect
        )


class Verifier:
    """Verifies a log line by line, in constant memory: call `take` for each, and then `finish`."""

    def __init__(self, signers: Sequence[Signer], saved: Iterable[Json] = ()) -> None:
        self._keys = {one.id: one.key for one in signers}
        self._limits = {one.id: one.last_seq for one in signers if one.last_seq is not None}
        self._saved: dict[int, list[Json]] = {}
        for entry in saved:
            self._saved.setdefault(entry["seq"], []).append(entry)
        self._first: Json = {}
        self._last: Json = {}
        self._last_checkpoint: Json = {}
        self._count = 0
        self.last_hash = FIRST_PREV_HASH
        self.prune: Json = {}  # The first `log_prune` record that covers the missing start.

    @property
    def first_seq(self) -> int:
        return int(self._first.get("seq", 0))

    @property
    def last_seq(self) -> int:
        return int(self._last.get("seq", 0))

    def take(self, line: bytes, stored_as: int | None = None) -> Json:
        """`stored_as` is the number of the line's row, if it comes from the database."""
        # 1. The line is a record.
        try:
            entry = parse_record(line)
        except Damage as damage:
            if number := stored_as or (self.last_seq + 1 if self._last else None):
                raise Damage(f"record {number} is unreadable: {damage}", seq=number) from None
            raise
        seq, kind = entry["seq"], entry["action_type"]
        # 2. It has the next `seq`, and the hash of the line before it.
        if self._last and seq != self.last_seq + 1:
            raise Damage(
                f"found record {seq} where record {self.last_seq + 1} was expected: "
                "records were removed, inserted or reordered"
            )
        if (self._last or seq == 1) and entry["prev_hash"] != self.last_hash:
            raise Damage(
                f"record {seq} does not link to the line before it: "
                f"record {self.last_seq or 1} or this one was edited",
                suspect=self.last_seq or None,
            )
        # 3. If it is a checkpoint, the gateway signed it, and with it all that came before.
        if kind == "checkpoint":
            self._take_checkpoint(entry)
        # 4. If the reviewer saved a checkpoint with this `seq`, the two are the same.
        for saved in self._saved.get(seq, ()):
            self._compare(saved, entry)
        self._first = self._first or entry
        if kind in ("key_rotation", "log_prune") and isinstance(entry.get(kind), dict):
            self._take_rotation_or_prune(entry, entry[kind])
        self._last = entry
        self._count += 1
        self.last_hash = hashlib.sha256(line).hexdigest()
        return entry

    def finish(self, *, is_live: bool = False) -> Verdict:
        """Check the end of the log, and return the verdict.

        With `is_live`, records after the last checkpoint are accepted, and left out of the verdict.
        """
        # 5. The last line is a checkpoint, so that no record is left unsigned.
        if not self._last:
            raise Damage("there are no records")
        if not self._last_checkpoint or not (is_live or self._last_checkpoint is self._last):
            raise Damage(
                f"the log ends with record {self.last_seq}, not with a checkpoint: "
                "it was cut off, or is a filtered report"
            )
        # 6. No saved checkpoint lies beyond the end, and at least one was matched.
        matched, unused = self._account_for_saved()
        first, last = self._first, self._last_checkpoint
        parts = [
            f"records {first['seq']} to {last['seq']} are intact "
            f"({first['timestamp']} to {last['timestamp']})"
        ]
        if first["seq"] > 1:
            parts.append(f"this proves nothing about records before {first['seq']}")
        if self.prune:
            parts[-1] += f", which were pruned to an archive as record {self.prune['seq']} says"
        if matched:
            parts.append(f"the log holds {_named(matched)}")
        if unused:
            parts.append(_proves_nothing(unused, first["seq"]))
        return Verdict(
            ok=True,
            message="; ".join(parts),
            records=last["seq"] - first["seq"] + 1,
            log_id=last["checkpoint"]["log_id"],
            first_seq=first["seq"],
            last_seq=last["seq"],
            first_timestamp=first["timestamp"],
            last_timestamp=last["timestamp"],
            checkpoints_matched=matched,
            checkpoints_unused=unused,
        )

    def failure(
        self,
        message: str,
        line: int | None = None,
        seq: int | None = None,
        suspect: int | None = None,
    ) -> Verdict:
        seq = seq or self.last_seq + 1
        return Verdict(
            False, message, self._count, bad_line=line, bad_seq=seq, first_suspect_seq=suspect
        )

    def _take_checkpoint(self, entry: Json) -> None:
        self._check_signature(entry, f"checkpoint {entry['seq']}")
        log_id = entry["checkpoint"]["log_id"]
        if not self._last_checkpoint:
            for saved in (one for same_seq in self._saved.values() for one in same_seq):
                if saved["checkpoint"]["log_id"] != log_id:
                    raise Damage(
                        f"saved checkpoint {saved['seq']} belongs to another log: "
                        "this one was replaced, or is another gateway's"
                    )
        elif log_id != self._last_checkpoint["checkpoint"]["log_id"]:
            raise Damage(f"checkpoint {entry['seq']} belongs to another log")
        self._last_checkpoint = entry

    def _take_rotation_or_prune(self, entry: Json, details: Json) -> None:
        """A record can retire a key, but only the key file can make one trusted."""
        if entry["action_type"] == "key_rotation":
            if (old := str(details.get("old_key_id"))) in self._keys:
                limit = entry["seq"] + 1
                self._limits[old] = min(self._limits.get(old, limit), limit)
        elif not self.prune and type(last := details.get("last_seq")) is int:
            self.prune = entry if 1 < self.first_seq <= last + 1 else {}

    def _compare(self, saved: Json, entry: Json) -> None:
        if any(saved[name] != entry.get(name) for name in _SIGNED):
            # If this fails, the saved checkpoint is damaged, not the log.
            self._check_signature(saved, f"saved checkpoint {saved['seq']}")
            raise Damage(
                f"record {entry['seq']} is not the saved checkpoint of that number: the log was "
                "rewritten or restored from a backup"
            )

    def _account_for_saved(self) -> tuple[list[int], list[int]]:
        numbers = sorted(self._saved)
        if numbers and numbers[-1] > self.last_seq:
            raise Damage(
                f"the log ends with record {self.last_seq}, before saved checkpoint {numbers[-1]}: "
                "it was cut off or restored from a backup, or is only an earlier part"
            )
        matched = [seq for seq in numbers if seq >= self.first_seq]
        unused = [seq for seq in numbers if seq < self.first_seq]
        for saved in (one for seq in unused for one in self._saved[seq]):
            self._check_signature(saved, f"saved checkpoint {saved['seq']}")
        if unused and not matched:
            raise Damage(
                f"{_proves_nothing(unused, self.first_seq)}; give a later checkpoint, "
                "or join the earlier records or their archive to an export"
            )
        return matched, unused

    def _check_signature(self, entry: Json, name: str) -> None:
        seq, claim = entry["seq"], claim_of(entry)
        if (key := self._keys.get(claim["key_id"])) is None:
            raise Damage(
                f"{name} was signed with another key than those given; "
                "it is of another log, or the key was rotated since `cedargate audit key` was run"
            )
        if seq > (limit := self._limits.get(claim["key_id"], seq)):
            raise Damage(f"{name} was signed with a key that was retired after record {limit}")
        text = signed_text(claim["log_id"], seq, entry["prev_hash"], entry["timestamp"])
        try:
            key.verify(base64.b64decode(claim["signature"], validate=True), text)
        except (InvalidSignature, ValueError):
            raise Damage(
                f"the signature of {name} fails: it or records before it were rewritten",
                suspect=self._last_checkpoint.get("seq", self.first_seq) or None,
            ) from None


def read_checkpoints(lines: Iterable[bytes]) -> list[Json]:
    """Parse a file of saved checkpoints."""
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
    """A checkpoint's `log_id`, `key_id` and `signature`. It may have no extra fields."""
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


def bare(raw: bytes) -> bytes:
    """Strip the line end, and a byte-order mark, which can start any line of concatenated files."""
    return raw.removeprefix(b"\xef\xbb\xbf").strip()


def _named(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"saved checkpoint {numbers[0]}"
    return f"{len(numbers)} saved checkpoints ({numbers[0]} to {numbers[-1]})"


def _proves_nothing(unused: list[int], first_seq: int) -> str:
    return f"{_named(unused)} can prove nothing here, since these records start at {first_seq}"
