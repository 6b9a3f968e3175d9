"""Turns stored rows into records. A damaged line must not take its neighbours down with it.

What only shows the log gets a stand-in for such a line. What draws conclusions gets an error.
"""

from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, ValidationError, convert, defstruct
from msgspec.json import Decoder
from sqlalchemy import Connection, Select, select

from gateway.audit.columns import LINE, AnyText
from gateway.audit.records import OUTCOMES, Record
from gateway.errors import Unavailable
from gateway.protocol import MALFORMED, decode
from gateway.store.tables import audit_records

UNREADABLE = "unreadable"  # The action type of a stand-in. No such record is ever stored.
_MAX_SHOWN_CHARACTERS = 10_000
_column = audit_records.c

# Select these, to get what a `Row` holds.
ROWS = select(
    _column.seq,
    LINE,
    *(AnyText(_column[name]).label(name) for name in ("timestamp", "event_id", "action_type")),
)


class Unreadable(Unavailable):
    """A stored line is not a record."""

    def __init__(self, seq: int, problem: str) -> None:
        super().__init__(
            f"record {seq} of the audit log is unreadable: {problem}; run `cedargate audit verify`"
        )
        self.problem = problem


class Row(NamedTuple):
    """A stored line, and the columns that still say which record it was if it is damaged."""

    seq: int
    line: str
    timestamp: str
    event_id: str
    action_type: str

    @property
    def is_readable(self) -> bool:
        """Several times as fast as `parse`, since it skips the fields that no reader relies on."""
        try:
            return self._is_its_own(_decoder_for(self.action_type).decode(self.line))
        except MALFORMED:
            return False

    def parse(self) -> Record:
        """Raises Unreadable."""
        try:
            entry: Record = decode(self.line)
        except MALFORMED:
            raise Unreadable(self.seq, "it is not a whole line of JSON in UTF-8") from None
        try:
            fields = convert(entry, _decoder_for(self.action_type).type)
        except ValidationError as error:
            raise Unreadable(self.seq, f"its fields are malformed ({error})") from None
        if not self._is_its_own(fields):
            raise Unreadable(self.seq, "it is the line of another record")
        return entry

    def record(self) -> Record:
        """The record, or else a stand-in that says why it cannot be read."""
        try:
            return self.parse()
        except Unreadable as error:
            return {
                "seq": self.seq,
                "timestamp": self.timestamp,
                "hostname": "",
                "audit_event_id": self.event_id,
                "category": "AUDIT_CATEGORY_MANAGEMENT",
                "action_type": UNREADABLE,
                UNREADABLE: {
                    "status": f"record {self.seq} is unreadable",
                    "reason": error.problem,
                    "stored_as": self.action_type,
                    "line": self.line[:_MAX_SHOWN_CHARACTERS],
                },
            }

    def _is_its_own(self, fields: "_Fields") -> bool:
        return (fields.seq, fields.action_type) == (self.seq, self.action_type)


def rows(connection: Connection, query: Select[*tuple[Any, ...]]) -> list[Row]:
    """`query` is `ROWS`, narrowed."""
    return list(map(Row._make, connection.execute(query).all()))


def shown(connection: Connection, query: Select[*tuple[Any, ...]]) -> list[Record]:
    """The records of `ROWS`, narrowed, with a stand-in for each that is unreadable."""
    return [row.record() for row in rows(connection, query)]


# These hold only the fields that readers rely on. audit/record.schema.json has them all.


class _Approval(Struct, frozen=True):
    method: str
    approval_request_id: str = ""
    decided_by: str = ""


class _Fields(Struct):
    seq: int
    timestamp: Annotated[datetime, Meta(tz=True)]
    hostname: str
    audit_event_id: str
    category: str
    action_type: str
    decision: str = ""
    sandbox: str | None = None
    username: str | None = None
    resource_id: str = ""
    policy_id: str | None = None
    policy_rule: str | None = None
    parent_event_id: str = ""
    deny_reason: list[str] = []
    approval: _Approval = _Approval("")


class _Details(Struct):
    server: str | None = None
    change: str = ""
    status: str = ""
    addresses: list[str] = []
    counted: list[str] = []
    grants: list[str] = []
    found: dict[str, int] = {}
    past: dict[str, dict[str, Any]] = {}


class _Outcome(_Details, kw_only=True):
    status: str
    duration_ms: float
    size_bytes: int


@lru_cache
def _decoder_for(action_type: str) -> Decoder[_Fields]:
    """A record's details are under the name of its type."""
    # An edited column may hold a name that no field can have.
    is_usable = action_type.isidentifier() and action_type not in _Fields.__struct_fields__
    details = [("details", _Outcome if action_type in OUTCOMES else _Details)]
    rename = {"details": action_type if is_usable else UNREADABLE}
    return Decoder(defstruct("_Record", details, bases=(_Fields,), rename=rename, kw_only=True))
