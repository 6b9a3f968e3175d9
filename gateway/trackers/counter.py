"""Gives a call the figures that it is decided on, and counts it.

A decision takes too long to make while other writers wait. So a call is decided first, on the
figures that this process expects. Its record's transaction then reads the stored figures, and
counts the call only if they give the same decision. That makes a tracker exact under concurrency.
"""

import logging
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import Connection

from gateway import clock
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict, GatewayError, Unavailable
from gateway.policy.compile.trackers import Tracker
from gateway.policy.context.past import Past
from gateway.policy.decision import Outcome
from gateway.policy.trackers.call import TrackedCall, TrackedDecision
from gateway.policy.trackers.tally import Figures, Tallies, Tally, Values
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.trackers.store import TallyStore

logger = logging.getLogger(__name__)

Who = Mapping[str, str]  # The caller, as an audit record names it.
# By tracker id: the figures from before a call was counted. Its later rounds are judged on these.
Counted = Mapping[str, Figures]
NOT_COUNTED: Counted = {}

_MAX_EXPECTED = 4096  # Tallies and values.


class FiguresChanged(Conflict):
    """Other calls were counted since this one was decided, and its decision may now differ."""


class TrackerFailed(Unavailable):
    """A call is refused because a tracker cannot be read or written, or is full."""

    def __init__(self, tracker: str, message: str) -> None:
        super().__init__(message)
        self.tracker = tracker


@dataclass(slots=True)
class Count:
    """A decided call that waits to be counted, in the transaction of its record."""

    decided: TrackedDecision
    who: Who
    counted: Counted = field(default_factory=dict)
    is_written: bool = False
    is_cancelled: bool = False

    def pending(self, on: str) -> list[Tracker]:
        trackers = self.decided.counted_by
        return [one for one in trackers if one.on == on and one.id not in self.counted]


class CallCounter:
    """Reads trackers for decisions, and counts the calls that are forwarded."""

    def __init__(
        self, database: Database, log: AuditLog, store: TallyStore, settings: Settings
    ) -> None:
        self._database = database
        self._log = log
        self._store = store
        self._settings = settings
        # As last read, with the calls that are about to be counted. Nothing is exact because of it.
        self._expected = Tallies()
        self._last_problem = ""

    async def decide(
        self,
        call: TrackedCall,
        who: Who,
        counted: Counted,
        judge: Callable[[Past], Awaitable[TrackedDecision]],
    ) -> TrackedDecision:
        """Only an allow may rest on expected figures: `write` checks it. Raises TrackerFailed."""
        if (expected := self._expected_past(call, who, counted)) is not None:
            decided = await judge(expected)
            if decided.decision.outcome is Outcome.ALLOW or not call.reads:
                return decided
        past = await self.read(call, who, counted)
        return decided if past == expected else await judge(past)

    async def read(
        self, call: TrackedCall, who: Who, counted: Counted = NOT_COUNTED, now: int | None = None
    ) -> Past:
        """The stored figures of the trackers that a call reads. Raises TrackerFailed."""

        def read(connection: Connection) -> Past:
            past, time = {}, now or clock.milliseconds()
            for name in call.reads:
                tracker, digests = call.policy.trackers[name], call.looked_up(name).digests
                tally = self._load(connection, tracker, who, digests).at(time, tracker.window)
                past[name] = counted.get(tracker.id) or tally.figures(tracker.window, digests)
            return past

        if not call.reads:
            return {}
        with self._using(next(iter(call.reads))):
            return await self._database.read(read)

    def expect(self, count: Count) -> None:
        """Let the calls that are decided before this one's transaction allow for it."""
        call, now = count.decided.call, clock.milliseconds()
        for tracker in count.pending("call"):
            if (tracker.id, owner := tracker.owner(count.who)) in self._expected:
                self._expected.count(tracker, owner, now, call.values(tracker.name))

    def write(self, count: Count, connection: Connection, entry: Record) -> Record:
        """Count the call, and give its record with the figures that it was counted on.

        Raises FiguresChanged or TrackerFailed, and then the caller must roll back.
        """
        if count.is_cancelled:
            raise Conflict("the call was cancelled")
        decided, call, now = count.decided, count.decided.call, clock.milliseconds()
        counting = [tracker for tracker in decided.counted_by if tracker.id not in count.counted]
        loaded, past = {}, {}
        for name in dict.fromkeys([*call.reads, *(tracker.name for tracker in counting)]):
            tracker = call.policy.trackers[name]
            digests = (call.values(name) if tracker in counting else call.looked_up(name)).digests
            loaded[name] = self._load(connection, tracker, count.who, digests)
            figures = loaded[name].at(now, tracker.window).figures(tracker.window, digests)
            past[name] = count.counted.get(tracker.id) or figures
        if not decided.holds_with(past):
            raise FiguresChanged("the figures of its trackers keep changing; try again")
        for tracker in counting:
            self._require_room(call, tracker, loaded[tracker.name].at(now, tracker.window))
        trackers = count.pending("call")
        for tracker in trackers:
            self._add(connection, count, tracker, loaded[tracker.name], now)
        count.counted = {**count.counted, **{one.id: past[one.name] for one in trackers}}
        count.is_written = True
        details = entry[entry["action_type"]] | ({"past": call.shown(past)} if call.reads else {})
        details |= {"counted": [one.name for one in trackers]} if trackers else {}
        return entry | {entry["action_type"]: details}

    def cancel(self, count: Count, if_written: Callable[[], None]) -> None:
        """Leave the call uncounted and unrecorded, unless its transaction has already begun."""
        count.is_cancelled = True
        self._log.after_commit(lambda: if_written() if count.is_written else None)

    async def count_success(self, count: Count) -> None:
        """Count a call that has returned without error. Raises Unavailable."""

        def write(trackers: list[Tracker], connection: Connection) -> None:
            now, call = clock.milliseconds(), count.decided.call
            for tracker in trackers:
                loaded = self._load(
                    connection, tracker, count.who, call.values(tracker.name).digests
                )
                self._add(connection, count, tracker, loaded, now)

        if trackers := count.pending("success"):
            await self._log.write(partial(write, trackers))

    def _expected_past(self, call: TrackedCall, who: Who, counted: Counted) -> Past | None:
        past, now, expected = {}, clock.milliseconds(), self._expected
        for name in call.reads:
            tracker = call.policy.trackers[name]
            if (tracker.id, owner := tracker.owner(who)) not in expected:
                return None
            figures = expected.figures(tracker, owner, now, call.looked_up(name))
            past[name] = counted.get(tracker.id) or figures
        return past

    def _load(
        self, connection: Connection, tracker: Tracker, who: Who, digests: Collection[str]
    ) -> Tally:
        key = (tracker.id, tracker.owner(who))
        with self._using(tracker.name):
            tally = self._store.load(connection, key, digests)
        if len(self._expected) > _MAX_EXPECTED:
            self._expected = Tallies()
        self._expected.save(key, tally)
        return tally

    def _add(
        self, connection: Connection, count: Count, tracker: Tracker, loaded: Tally, now: int
    ) -> None:
        call, key = count.decided.call, (tracker.id, tracker.owner(count.who))
        tally, values = loaded.at(now, tracker.window), call.values(tracker.name)
        if self._is_full(tally, values) and not call.policy.compares_values(tracker.name):
            values = Values(values.sum)  # A budget must not stop for having seen many amounts.
        tally = tally.with_call(tracker, now, values)
        with self._using(tracker.name):
            self._store.save(connection, key, tracker.window, loaded, tally)
        self._expected.save(key, tally)

    def _require_room(self, call: TrackedCall, tracker: Tracker, tally: Tally) -> None:
        name = tracker.name
        if call.policy.compares_values(name) and self._is_full(tally, call.values(name)):
            what = f'tracker "{name}" would hold too many different values'
            raise TrackerFailed(name, self._settings.exceeded("max_tracker_values", what).message)

    def _is_full(self, tally: Tally, values: Values) -> bool:
        new = len(tally.unseen(values.digests))
        return new > 0 and tally.distinct + new > self._settings.max_tracker_values

    @contextmanager
    def _using(self, name: str) -> Iterator[None]:
        """Any failure refuses only the call in hand, and not those that share its transaction."""
        try:
            yield
        except TrackerFailed:
            raise
        except Exception as error:
            cause = error.message if isinstance(error, GatewayError) else str(error).split("\n")[0]
            problem = f'tracker "{name}" cannot be read or written'
            if self._last_problem != (said := f"{problem}: {cause}"):
                self._last_problem = said
                logger.error("%s; calls that need it are refused", said)
            raise TrackerFailed(name, f"{problem}; the gateway's log says why") from None
