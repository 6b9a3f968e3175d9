"""Keeps the finding of damage in the log itself, where it outlasts a restart and reaches replicas.

A record is written only when the finding changes. It is a notice, not proof: whoever damaged the
log can remove it too, and the next verification then finds both.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from sqlalchemy import Connection, select

from gateway.audit import reading, records
from gateway.audit.records import Record
from gateway.store.tables import audit_records

_KIND = "log_verification///"
_PLACES = ("bad_seq", "first_suspect_seq")
_column = audit_records.c


@dataclass(frozen=True)
class Verification:
    """What was last found about the stored log, and when."""

    at: str  # Empty if the damage shows without a verification.
    ok: bool
    message: str
    bad_seq: int | None = None
    first_suspect_seq: int | None = None
    to_see: tuple[int, ...] = ()  # The first and the last of `suspects`, if they are still stored.

    @property
    def suspects(self) -> range:
        """The records among which one was changed or removed."""
        if self.ok or not self.bad_seq:
            return range(0)
        return range(self.first_suspect_seq or self.bad_seq, self.bad_seq + 1)

    def warning_about(self, seqs: Collection[int]) -> str | None:
        """For whoever is shown these records."""
        if suspect := next((seq for seq in seqs if seq in self.suspects), None):
            finding = f"the last verification says: {self.message}"
            return f"record {suspect} may have been changed; {finding}"
        if self.suspects and max(seqs) > self.suspects[-1]:
            return (
                f"record {max(seqs)} is not verified: the last verification stopped at damage "
                f"before it, at record {self.bad_seq}"
            )
        return None

    def is_news_after(self, recorded: "Verification | None") -> bool:
        if recorded is None or recorded.ok:
            return not self.ok
        return self.message != recorded.message

    def record(self) -> Record:
        details = {"status": "intact" if self.ok else "damaged", "message": self.message}
        where = {name: seq for name in _PLACES if (seq := getattr(self, name))}
        return records.management("log_verification", "cedargate", "audit", **details, **where)


def last_recorded(connection: Connection) -> Verification | None:
    newest = reading.ROWS.where(_column.kind == _KIND).order_by(_column.seq.desc()).limit(1)
    for entry in reading.shown(connection, newest):
        details = records.details_of(entry)
        if reading.UNREADABLE in entry:
            return Verification(entry["timestamp"], False, details["status"], entry["seq"])
        is_intact, message = details.get("status") == "intact", str(details.get("message"))
        bad, first = (_as_seq(details.get(name)) for name in _PLACES)
        return Verification(entry["timestamp"], is_intact, message, bad, first)
    return None


def with_records_to_see(connection: Connection, found: Verification) -> Verification:
    if not found.suspects:
        return found
    ends = (found.suspects[0], found.suspects[-1])
    stored = connection.scalars(select(_column.seq).where(_column.seq.in_(ends)))
    return replace(found, to_see=tuple(sorted(stored)))


def _as_seq(value: object) -> int | None:
    """The record of a verification can be forged too."""
    return value if type(value) is int and 0 < value < 2**63 else None
