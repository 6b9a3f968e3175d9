"""What trackers held at a past moment, added up from the records of the calls that they counted.

Records hold no value but an amount, and a window's edge is only exact to 1%. So each figure comes
as a lowest and a highest value.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache

from sqlalchemy import ColumnElement, Select, select

from gateway import clock
from gateway.audit import queries
from gateway.audit.queries import Filters
from gateway.audit.records import RESULT, Record, details_of, searchable
from gateway.errors import Unavailable
from gateway.policy.compile.revision import files_in_role
from gateway.policy.compile.rules import parse_rule
from gateway.policy.compile.source import statements
from gateway.policy.compile.trackers import Tracker
from gateway.policy.engine.policy import Policy
from gateway.policy.trackers.call import with_recorded
from gateway.policy.trackers.tally import Figures
from gateway.protocol import MALFORMED, Json, decode
from gateway.revisions.history import stored_files
from gateway.sandboxes.service import is_derived_name
from gateway.store.tables import audit_records
from gateway.workbench.history.timeline import Timeline
from gateway.workbench.residuals import Bounds

ANY_AMOUNT = 10**14  # More than any budget, and within the range of Cedar's decimals.
_ANY = Figures(ANY_AMOUNT, Decimal(ANY_AMOUNT), ANY_AMOUNT, seen=True)
_MAX_CALLS = 50_000
_COMMIT_MILLISECONDS = 100  # A call is counted a little before its record gets its time.
_column = audit_records.c


def bounds_at(
    timeline: Timeline, policy: Policy, reads: Mapping[str, set[str]], who: Json, recorded: Json
) -> Bounds:
    """`recorded` has the figures that a record of that very moment shows, by tracker."""
    lowest, highest = {}, {}
    for name, read in reads.items():
        shown = recorded.get(name, {})
        low, high = Figures(), Figures()
        if read - shown.keys():
            low, high = _Tally(timeline, policy, policy.trackers[name], who).bounds(read)
        lowest[name], highest[name] = with_recorded(low, shown), with_recorded(high, shown)
    return Bounds(lowest, highest)


class _Tally:
    """The calls that one tracker had counted for one owner."""

    def __init__(self, timeline: Timeline, policy: Policy, tracker: Tracker, who: Json) -> None:
        self._timeline = timeline
        self._policy = policy
        self._tracker = tracker
        self._who = who
        self._declared_in: Callable[[str], Tracker | None] = cache(self._load_tracker)
        # Calls from `_start` may have been in the window, and those from `_sure_from` were.
        self._start = self._sure_from = ""
        if window := tracker.window:
            margin = window // 100 + _COMMIT_MILLISECONDS
            self._start, self._sure_from = self._ago(window + margin), self._ago(window - margin)

    def bounds(self, read: set[str]) -> tuple[Figures, Figures]:
        name, reset = self._tracker.name, self._last_restart()
        low, high, start = Figures(), Figures(), max(self._start, reset.get("timestamp", ""))
        is_whole = self._timeline.first["seq"] == 1 or start >= self._timeline.first["timestamp"]
        for number, (record, details, is_sure) in enumerate(self._counted(reset.get("seq", 0))):
            if number == _MAX_CALLS:
                is_whole = False
                break
            amount = details.get("amounts", {}).get(name)
            call = with_recorded(Figures(1), {"sum": amount or 0})
            if is_sure and record["timestamp"] >= self._sure_from:
                low += call
            high += call + Figures(sum=_ANY.sum if amount is None else Decimal(0))
            # With no window nothing leaves, so the figures that a call read sum up all before it.
            earlier = details_of(record).get("past", {}).get(name, {})
            if not self._tracker.window and read <= earlier.keys() & {"count", "sum"}:
                low, high = (one + with_recorded(Figures(), earlier) for one in (low, high))
                start, is_whole = record["timestamp"], True
                break
        if self._had_other_window(start):
            return Figures(), _ANY
        if not is_whole:
            return low, _ANY
        total, has_any = min(high.sum, _ANY.sum), high.count > 0
        return low, Figures(high.count, total, ANY_AMOUNT if has_any else 0, seen=has_any)

    def _counted(self, after_seq: int) -> Iterator[tuple[Record, Json, bool]]:
        """Newest first: the record of each count, its call's details, and whether it is sure."""
        tracker, call = self._tracker, audit_records.alias("call")
        if tracker.on != "success":
            key, withheld = "counted", set()
            query = select(_column.line, _column.line).where(_column.line.contains(f'"{key}":'))
        else:
            key, withheld = "counted_on_success", self._withheld(after_seq)
            query = (
                select(_column.line, call.c.line)
                .join(call, call.c.event_id == _column.parent_event_id)
                .where(_column.action_type.in_(queries.OUTCOMES), call.c.line.contains(f'"{key}":'))
            )
        for record, decision in self._newest(query, after_seq):
            details, ended = details_of(decision), details_of(record)
            has_failed = ended.get("status", "ok") != "ok" or ended.get("input_required")
            if tracker.name in details.get(key, ()) and not has_failed:
                then = self._declared_in(decision["policy_id"])
                if then and then.key(decision) == tracker.key(self._who):
                    yield record, details, decision["audit_event_id"] not in withheld

    def _withheld(self, after_seq: int) -> set[str]:
        """The calls that may have been no success, since a rule denied what they got back."""
        denied = _column.action_type == RESULT, _column.decision.in_(queries.DENIED)
        found = self._newest(select(_column.line).where(*denied), after_seq)
        return {record.get("parent_event_id", "") for (record,) in found}

    def _newest(self, query: Select[*tuple[str, ...]], after_seq: int) -> Iterator[list[Record]]:
        """The owner's matches in the window. Each row starts with the line that is matched."""
        connection = self._timeline.connection
        wanted = Filters(since=self._start, until=self._ago(-1), from_seq=after_seq + 1)
        query = query.where(*self._of_owner(), *wanted.period().conditions())
        query = query.order_by(_column.seq.desc()).execution_options(yield_per=1000)
        for span in reversed(wanted.spans(connection)):
            with connection.execute(query.where(_column.seq.between(*span))) as rows:
                found = (list(map(_decoded, row)) for row in rows)
                yield from (one for one in found if self._timeline.is_before(one[0]))

    def _of_owner(self) -> list[ColumnElement[bool]]:
        per, who = self._tracker.per, self._who
        if per == "user":
            return [_column.username == searchable(who["username"])]
        if per == "sandbox" and is_derived_name(who["sandbox"]):  # Its name may have changed.
            return [_column.line.contains(who["sandbox_id"])]
        return [_column.sandbox == who["sandbox"]] if per == "sandbox" else []

    def _last_restart(self) -> Record:
        """A reset, or the end of another definition of its name, which dropped its figures.

        A revision without the tracker keeps them.
        """
        reset = self._last_reset()
        for record in reversed(self._timeline.activations.before):
            if record["seq"] < reset.get("seq", 0) or record["timestamp"] < self._start:
                break
            previous = details_of(record)["previous"]
            if previous and (then := self._declared_in(previous)) and then.id != self._tracker.id:
                return record
        return reset

    def _last_reset(self) -> Record:
        owner, found = self._tracker.owner(self._who), Record()
        for record in queries.of_types(self._timeline.connection, ["tracker_reset"]):
            is_own = owner in details_of(record).get("owners", [owner])
            if is_own and record["resource_id"] == self._tracker.name:
                found = record if self._timeline.is_before(record) else found
        return found

    def _had_other_window(self, since: str) -> bool:
        """Then calls left it at other times, which the records do not tell."""
        own, revisions = self._tracker, self._timeline.revisions_since(since, self._policy.revision)
        declared = filter(None, map(self._declared_in, revisions))
        return any(one.id == own.id and one.window != own.window for one in declared)

    def _load_tracker(self, revision: str) -> Tracker | None:
        """Only the rules that may declare one are parsed, since a revision can have thousands."""
        files = files_in_role(stored_files(self._timeline.connection, revision), "rules")
        declared = (
            parse_rule(path, statement, None).tracker
            for path, text in files.items()
            if "track" in text
            for statement in statements(text)
            if "track" in statement.text
        )
        return next((one for one in declared if one and one.name == self._tracker.name), None)

    def _ago(self, milliseconds: int) -> str:
        moment = datetime.fromisoformat(self._timeline.at)
        return clock.timestamp(moment - timedelta(milliseconds=milliseconds))


def _decoded(line: str) -> Record:
    try:
        record: Record = decode(line)
    except MALFORMED:
        problem = "a record that a tracker counted is unreadable; run `cedargate audit verify`"
        raise Unavailable(problem) from None
    return record
