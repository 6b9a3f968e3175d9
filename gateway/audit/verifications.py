"""Keeps the finding of damage in the log itself, where it outlasts a restart and reaches replicas.

A record is written only when the finding changes. It is a notice, not proof: whoever damaged the
log can remove it too, and the next verification then finds both.
"""

from dataclasses import dataclass

from sqlalchemy import Connection

from gateway.audit import reading, records
from gateway.audit.records import Record
from gateway.store.tables import audit_records

_KIND = "log_verification///"
_column = audit_records.c


@dataclass(frozen=True)
class Verification:
    """What was last found about the stored log, and when."""

    at: str  # Empty if the damage shows without a verification.
    ok: bool
    message: str
    bad_seq: int | None = None

    def is_news_after(self, recorded: "Verification | None") -> bool:
        if recorded is None or recorded.ok:
            return not self.ok
        return self.message != recorded.message

    def record(self) -> Record:
        details = {"status": "intact" if self.ok else "damaged", "message": self.message}
        where = {"bad_seq": self.bad_seq} if self.bad_seq else {}
        return records.management("log_verification", "cedargate", "audit", **details, **where)


def last_recorded(connection: Connection) -> Verification | None:
    newest = reading.ROWS.where(_column.kind == _KIND).order_by(_column.seq.desc()).limit(1)
    for entry in reading.shown(connection, newest):
        details = records.details_of(entry)
        if reading.UNREADABLE in entry:
            return Verification(entry["timestamp"], False, details["status"], entry["seq"])
        is_intact, message = details.get("status") == "intact", str(details.get("message"))
        return Verification(entry["timestamp"], is_intact, message, details.get("bad_seq"))
    return None
