"""Gives a call the figures that it is decided on, and counts it.

A decision takes too long to make while other writers wait. So a call is decided first, on the
figures that this process expects. Its record's transaction then reads the stored figures, and
counts the call only if they give the same decision. That makes a tracker exact under concurrency.
"""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

from sqlalchemy import Connection

from gateway import clock
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict, GatewayError, Unavailable
from gateway.policy.compile.trackers import Tracker
from gateway.policy.context.past import Past
from gateway.policy.decision import Outcome
from gateway.policy.trackers.call import TrackedCall, TrackedDecision
from gateway.policy.trackers.tally import Figures, Key, Tallies, Tally, Values, plain_number
from gateway.settings import Settings
from gateway.store import driver
from gateway.store.database import Database
from gateway.trackers.expected import ExpectedFigures
from gateway.trackers.store import TallyStore

logger = logging.getLogger(__name__)

Who = Mapping[str, str]  # The caller, as an audit record names it.
# By tracker id: the figures from before a call was counted. Its later rounds are judged on these.
Counted = Mapping[str, Figures]
NOT_COUNTED: Counted = {}
MAX_RECOUNTS = 100  # How often a call is decided again because of FiguresChanged.


class FiguresChanged(Conflict):
    """Other calls were counted since this one was decided, and its decision may now differ."""


class TrackerFailed(Unavailable):
    """A call is refused because a tracker cannot be read or written, or is full."""

    def __init__(self, tracker: str, message: str) -> None:
        super().__init__(message)
        self.tracker = tracker


class Count:
    """A decided call that waits to be counted: with its record `entry`, or else as a success."""

    def __init__(
        self,
        decided: TrackedDecision,
        who: Who,
        entry: Record | None,
        counted: Counted = NOT_COUNTED,
    ) -> None:
        self.decided = decided
        self.entry = entry
        self.counted = counted
        self.is_cancelled = False
        call = decided.call
        on = "result" if call.is_result else "call" if entry else "success"
        pending = [one for one in decided.counted_by if one.id not in counted]
        self.due = [one for one in pending if one.on == on]  # These count it now.
        self.needs_room = pending if entry else []
        # The trackers that its transaction loads, each with its key and the call's values.
        self.needs: dict[Tracker, tuple[Key, Values]] = {}
        for tracker in self.needs_room or self.due:
            self.needs[tracker] = tracker.key(who), call.values(tracker.name)
        for name in call.reads if entry else ():
            if (tracker := call.policy.trackers[name]) not in self.needs:
                self.needs[tracker] = tracker.key(who), call.looked_up(name)
        # The transaction sets these.
        self.past: Past = {}
        self.was_mistaken = False  # It was decided on other figures.
        self.refusal: GatewayError | None = None

    def record(self, entry: Record) -> Record:
        """With the figures that the call was counted on, and the trackers that counted it."""
        call, details = self.decided.call, dict(entry[entry["action_type"]])
        if self.was_mistaken:
            details["past"] = call.shown(self.past)
        if self.due:
            details["counted"] = [tracker.name for tracker in self.due]
        if on_success := [one for one in self.needs_room if one.on == "success"]:
            details["counted_on_success"] = [tracker.name for tracker in on_success]
        # Only where a rule reads the sum, whose next record would show the amount anyway.
        read, names = call.policy.figures_read, [one.name for one in (*self.due, *on_success)]
        if summed := [name for name in names if "sum" in read.get(name, ())]:
            details["amounts"] = {name: plain_number(call.values(name).sum) for name in summed}
        return entry | {entry["action_type"]: details}


class CallCounter:
    """Reads trackers for decisions, and counts the calls that are forwarded."""

    def __init__(
        self, database: Database, log: AuditLog, store: TallyStore, settings: Settings
    ) -> None:
        self._database = database
        self._log = log
        self._store = store
        self._settings = settings
        self._expected = ExpectedFigures()
        self._last_problem = ""

    async def decide(
        self,
        call: TrackedCall,
        who: Who,
        counted: Counted,
        judge: Callable[[Past], Awaitable[TrackedDecision]],
    ) -> TrackedDecision:
        """Only an allow may rest on expected figures: `commit` checks it. Raises TrackerFailed."""
        if (expected := self._expect(call, who, counted)) is not None:
            decided = await judge(expected)
            if decided.decision.outcome is Outcome.ALLOW or not call.reads:
                return decided
        return await judge(await self.read(call, who, counted))

    async def read(
        self, call: TrackedCall, who: Who, counted: Counted = NOT_COUNTED, now: int | None = None
    ) -> Past:
        """The stored figures of the trackers that a call reads. Raises TrackerFailed."""

        def read(connection: Connection) -> Past:
            past, time = {}, now or clock.milliseconds()
            for name in call.reads:
                tracker, digests = call.policy.trackers[name], call.looked_up(name).digests
                key = tracker.key(who)
                tally = self._load(connection, tracker, key, digests).at(time, tracker.window)
                if now is None:
                    self._expected.correct(key, tally, digests)
                past[name] = counted.get(tracker.id) or tally.figures(tracker.window, digests)
            return past

        if not call.reads:
            return {}
        with self._using(next(iter(call.reads))):
            return await self._database.read(read)

    async def commit(self, count: Count) -> Counted:
        """Count a call as its record is committed. Gives all the trackers that have counted it.

        Raises FiguresChanged or TrackerFailed, and then nothing of it is written.
        """
        await self._commit(count)
        return {**count.counted, **{one.id: count.past[one.name] for one in count.due}}

    def cancel(self, count: Count, if_written: Callable[[], None]) -> None:
        """Leave the call uncounted and unrecorded, unless its transaction has already begun."""
        count.is_cancelled = True
        self._log.after_commit(lambda: None if count.refusal else if_written())

    async def count_success(self, decided: TrackedDecision, who: Who) -> None:
        """Count a call that has returned without error. Raises Unavailable."""
        if any(tracker.on == "success" for tracker in decided.counted_by):
            await self._commit(Count(decided, who, None))

    async def _commit(self, count: Count) -> None:
        await self._log.commit_in_group(self._write, count, count.entry)
        if count.refusal:
            raise count.refusal

    def _write(self, connection: Connection, counts: list[Count]) -> list[Record]:
        try:
            with driver.savepoint(connection):
                self._count_all(connection, counts)
        except TrackerFailed as failure:
            if len(counts) > 1:  # Retry singly, so that only the calls that need it are refused.
                return [entry for count in counts for entry in self._write(connection, [count])]
            counts[0].refusal = failure
        return [count.record(count.entry) for count in counts if count.entry and not count.refusal]

    def _count_all(self, connection: Connection, counts: list[Count]) -> None:
        """Each tally is read and written once, however many of the calls it counts."""
        trackers: dict[Key, Tracker] = {}
        digests: dict[Key, set[str]] = defaultdict(set)
        for count in counts:
            for tracker, (key, values) in count.needs.items():
                trackers[key] = tracker
                digests[key] |= values.digests
        loaded, tallies, now = {}, Tallies(), clock.milliseconds()
        for key, tracker in trackers.items():
            loaded[key] = self._load(connection, tracker, key, digests[key])
            tallies.save(key, loaded[key])
        for count in counts:
            count.refusal = self._count(count, tallies, now)
        is_stale = any(count.was_mistaken for count in counts)
        for key, tracker in trackers.items():
            if (tally := tallies.load(key, digests[key])).buckets is not loaded[key].buckets:
                with self._using(tracker.name):
                    self._store.save(connection, key, tracker.window, loaded[key], tally)
            if is_stale:  # Otherwise it is ahead, by the calls that are being decided.
                self._expected.correct(key, tally.at(now, tracker.window), digests[key])

    def _count(self, count: Count, tallies: Tallies, now: int) -> GatewayError | None:
        """Add one call to the tallies, or give the reason why it must not be forwarded."""
        policy, limit = count.decided.call.policy, self._settings.max_tracker_values
        past, after = {}, []
        for tracker, (key, values) in count.needs.items():
            tally = tallies.load(key, values.digests).at(now, tracker.window)
            earlier = count.counted.get(tracker.id)
            past[tracker.name] = earlier or tally.figures(tracker.window, values.digests)
            kept = values
            if tally.is_full(values, limit):
                if not policy.compares_values(tracker.name):
                    kept = Values(values.sum)  # A budget must not stop for seeing many amounts.
                elif tracker in count.needs_room:
                    what = f'tracker "{tracker.name}" would hold too many different values'
                    limited = self._settings.exceeded("max_tracker_values", what)
                    return TrackerFailed(tracker.name, limited.message)
            if tracker in count.due:
                after.append((key, tally.with_call(tracker, now, kept)))
        if count.is_cancelled:
            return Conflict("the call was cancelled")
        count.past = past
        count.was_mistaken = count.entry is not None and not count.decided.was_made_on(past)
        if count.was_mistaken and not count.decided.holds_with(past):
            return FiguresChanged("the figures of its trackers keep changing; try again")
        for key, tally in after:
            tallies.save(key, tally)
        return None

    def _expect(self, call: TrackedCall, who: Who, counted: Counted) -> Past | None:
        """The figures that a call will probably meet. The next call's then allow for this one."""
        past, policy = {}, call.policy
        for name in call.reads:
            tracker, digests = policy.trackers[name], call.looked_up(name).digests
            if not (figures := self._expected.get(tracker.key(who), digests)):
                return None
            past[name] = counted.get(tracker.id) or figures
        for name in call.sure_to_count:
            if (tracker := policy.trackers[name]).on == "call" and tracker.id not in counted:
                compares = policy.compares_values(name)
                self._expected.add(tracker.key(who), call.values(name), with_digests=compares)
        return past

    def _load(
        self, connection: Connection, tracker: Tracker, key: Key, digests: Collection[str]
    ) -> Tally:
        with self._using(tracker.name):
            return self._store.load(connection, key, digests)

    @contextmanager
    def _using(self, name: str) -> Iterator[None]:
        """Any failure refuses only the calls that need the tracker, and not their whole batch."""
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
