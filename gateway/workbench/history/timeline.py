"""The audit log as seen from one past moment: the changes before it, and those after it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from sqlalchemy import Connection

from gateway import clock
from gateway.audit import queries
from gateway.audit.records import Record, details_of
from gateway.errors import InvalidInput, NotFound
from gateway.store import tables

_REBUILT = {one.name for one in (tables.servers, tables.sandboxes, tables.grants, tables.freezes)}


class NotRecorded(NotFound):
    """The audit log does not reach a moment, or lacks a fact that the answer depends on."""


@dataclass(frozen=True)
class Changes:
    """The records of one thing's changes, up to the moment and after it. Each is in order."""

    before: list[Record] = field(default_factory=list)
    after: list[Record] = field(default_factory=list)


def change_of(record: Record) -> str:
    return str(details_of(record)["change"])


class Timeline:
    """Reads the log around a moment. Raises NotRecorded if the log does not cover that moment."""

    def __init__(self, connection: Connection, time: datetime, seq: int | None = None) -> None:
        """With `seq`, the moment is just before that record, since others may share its time."""
        self.connection = connection
        self.at = clock.timestamp(time)
        self._seq = seq
        if time > clock.now():
            problem = f"{self.at} is in the future; `policy explain --time` takes such a time"
            raise InvalidInput(problem, field="at")
        self.first = queries.oldest(connection)
        self._require_covered()

    def is_before(self, record: Record) -> bool:
        return bool(record["seq"] < self._seq if self._seq else record["timestamp"] <= self.at)

    def split(self, records: Iterable[Record]) -> Changes:
        changes = Changes()
        for record in records:
            if not self.is_before(record):
                changes.after.append(record)
            elif changes.after:
                raise self.lacks(
                    f"which changes came before that: a clock was set back between records "
                    f"{changes.after[-1]['seq']} and {record['seq']}"
                )
            else:
                changes.before.append(record)
        return changes

    def split_by(
        self, key: Callable[[Record], str], *action_types: str, sandbox: str | None = None
    ) -> dict[str, Changes]:
        groups = defaultdict(list)
        for record in queries.of_types(self.connection, action_types, sandbox):
            groups[key(record)].append(record)
        return {name: self.split(records) for name, records in groups.items()}

    def lacks(self, what: str) -> NotRecorded:
        return NotRecorded(f"for {self.at}, the audit log does not say {what}", field="at")

    @cached_property
    def servers(self) -> dict[str, Changes]:
        return self.split_by(lambda one: one["resource_id"], "server_change", "server_status")

    def revisions_since(self, since: str, today: str) -> list[str]:
        """Those in force at some time from the timestamp `since` to the moment, newest first."""
        before, after = self.activations.before, self.activations.after
        then = details_of(after[0])["previous"] if after else today
        if then is None:
            raise NotFound(f"no policy was in force yet at {self.at}", field="at")
        earlier = (details_of(one)["previous"] for one in before[::-1] if one["timestamp"] >= since)
        return list(dict.fromkeys(filter(None, (then, *earlier))))

    def warnings(self) -> list[str]:
        """Rows that the gateway refused changed what it decided on, with no record of a change."""
        doubtful = {}
        for record in queries.of_types(self.connection, ["row_change"]):
            if change_of(record) == "refused" and record["resource_id"] in _REBUILT:
                doubtful[record["resource_id"]] = record["seq"]
            elif change_of(record) == "deleted" and self.is_before(record):
                doubtful.pop(record["resource_id"], None)
        return [
            f"{table} were changed outside the gateway (record {seq}), so they may have differed"
            for table, seq in doubtful.items()
        ]

    @cached_property
    def activations(self) -> Changes:
        offered = queries.of_types(self.connection, ["policy_sync"])
        return self.split(one for one in offered if details_of(one)["status"] != "rejected")

    def _require_covered(self) -> None:
        if self.at < self.first["timestamp"]:
            problem = (
                f"the audit log does not reach back to {self.at}: "
                f"its first record is of {self.first['timestamp']}"
            )
            if self.first["seq"] > 1:
                problem += "; `cedargate audit log --type log_prune` names the older ones' archives"
            raise NotRecorded(problem, field="at")
        for record in queries.of_types(self.connection, ["backup"]):
            made = details_of(record).get("created_at", "")
            if change_of(record) == "restored" and made < self.at < record["timestamp"]:
                raise NotRecorded(
                    f"the audit log does not cover {self.at}: it was restored at "
                    f"{record['timestamp']} from a backup of {made}, and lacks what came between",
                    field="at",
                )
