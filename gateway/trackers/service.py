"""What operators do with trackers, and the upkeep of their tables."""

import asyncio
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import msgspec
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from gateway import clock
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import InvalidInput, NotFound, Unavailable, did_you_mean
from gateway.policy.compile.trackers import On, Per, Tracker, owner_of
from gateway.policy.engine.policy import Policy
from gateway.policy.trackers.tally import Key, Tally, plain_number
from gateway.protocol import Json
from gateway.revisions.service import Revisions
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes
from gateway.secrets.masking import Masker
from gateway.store.database import Database
from gateway.text import check_name, check_reason, quotable
from gateway.trackers.store import TallyStore

MAX_LISTED = 1000  # Owners of one tracker.
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SWEEP_SECONDS = 60
_SWEPT_AT_ONCE = 50


@dataclass(frozen=True)
class Owner:
    """Whose figures are meant: a sandbox's, a user's or a profile's. With none, everyone's."""

    sandbox: str | None = None
    user: str | None = None
    profile: str | None = None


@dataclass(frozen=True)
class TrackerFigures:
    """What one tracker holds for one owner. The figures are null if they cannot be read."""

    tracker: str
    per: Per
    owner: str  # The name of the sandbox, user or profile. Empty for the gateway.
    within: str | None
    count: int | None = None
    sum: int | float | None = None  # These two are also null if the tracker does not keep them.
    distinct: int | None = None
    oldest_leaves_at: str | None = None
    empty_at: str | None = None  # When the last call leaves the window.


@dataclass(frozen=True)
class DeclaredTracker:
    """A tracker of the policy in force."""

    name: str
    per: Per
    within: str | None
    value: tuple[str, ...]
    on: On
    rules: list[str]  # The ids of its `track` rules.


@dataclass(frozen=True)
class TrackerList:
    """The declared trackers, and their figures."""

    trackers: list[DeclaredTracker]
    figures: list[TrackerFigures]
    more: bool  # A tracker has more than MAX_LISTED owners.


class Trackers:
    """Lists and resets trackers, and drops what is no longer needed."""

    def __init__(
        self,
        database: Database,
        log: AuditLog,
        store: TallyStore,
        revisions: Revisions,
        sandboxes: Sandboxes,
        masker: Callable[[], Masker],
    ) -> None:
        self._database = database
        self._log = log
        self._store = store
        self._revisions = revisions
        self._sandboxes = sandboxes
        self._masker = masker

    async def figures(self, whose: Owner) -> TrackerList:
        """For a sandbox, every tracker as its calls see it. For a user, also their sandboxes'."""
        policy, now = self._revisions.policy, clock.milliseconds()
        asked = [(one, self._owners(one, whose)) for one in policy.trackers.values()]

        def read(connection: Connection) -> Sequence[dict[str, Tally | None]]:
            load = partial(self._store.of_tracker, connection, limit=MAX_LISTED + 1)
            return [load(tracker, owners) for tracker, owners in asked]

        stored, figures = await self._database.read(read), list[TrackerFigures]()
        for (tracker, owners), found in zip(asked, stored, strict=True):
            is_named = owners is not None and len(owners) == 1  # Then even zero is an answer.
            for owner in [*(found if owners is None else owners)][:MAX_LISTED]:
                tally = found.get(owner, Tally())
                row = self._row(policy, tracker, owner, tally and tally.at(now, tracker.window))
                figures += [row] if is_named or row.count != 0 else []
        declared = [
            DeclaredTracker(name, one.per, _within(one), one.arguments, one.on, _ids(policy, name))
            for name, one in policy.trackers.items()
        ]
        return TrackerList(declared, figures, any(len(found) > MAX_LISTED for found in stored))

    def require(self, name: str) -> Tracker:
        """The tracker of this name in the policy in force."""
        trackers = self._revisions.policy.trackers
        if name not in trackers:
            advice = did_you_mean(name, trackers) or "; `cedargate tracker ls` lists them"
            raise NotFound(f'there is no tracker "{quotable(name, 80)}"{advice}')
        return trackers[name]

    async def reset(self, name: str, whose: Owner, reason: str, username: str) -> int:
        """Forget what a tracker has counted. Gives the number of owners for whom it held any."""
        reason = check_reason(reason)
        check_name("tracker", name)
        owners = None if whose == Owner() else self._owners_to_reset(self.require(name), whose)
        removed = 0
        scope = {key: value for key, value in vars(whose).items() if value is not None}
        details: Json = self._masker().value(scope | {"reason": reason})
        details |= {"owners": owners} if owners else {}

        def remove(connection: Connection) -> Sequence[Record]:
            nonlocal removed
            # One that the policy no longer declares is kept for a rollback, until it is reset.
            if not (removed := self._store.remove(connection, name, owners)):
                self.require(name)
            return [records.management("tracker_reset", username, name, **details, tallies=removed)]

        await self._log.change(remove)
        return removed

    def declare(self, connection: Connection, policy: Policy) -> None:
        """Runs in the transaction that puts a revision in force."""
        for tracker in policy.trackers.values():
            self._store.declare(connection, tracker)

    def forget_sandbox(self, connection: Connection, sandbox: Sandbox) -> None:
        # A damaged table must not keep a token from being revoked.
        with suppress(DBAPIError, self._database.backend.driver_error), connection.begin_nested():
            self._store.remove_owner(connection, owner_of("sandbox", sandbox.who))

    async def keep_swept(self) -> None:
        """Runs until cancelled."""
        while True:
            with suppress(Unavailable):  # The calls that need a tracker report that.
                await self.sweep()
            await asyncio.sleep(_SWEEP_SECONDS)

    async def sweep(self) -> None:
        """Drop the calls and values that have left their window."""

        def drop(keys: Sequence[Key], connection: Connection) -> None:
            for key in keys:
                with suppress(msgspec.DecodeError):  # Dropping a damaged one would reset it.
                    self._store.sweep(connection, key, clock.milliseconds())

        due = await self._database.read(partial(self._store.due, now=clock.milliseconds()))
        for start in range(0, len(due), _SWEPT_AT_ONCE):
            await self._database.write(partial(drop, due[start : start + _SWEPT_AT_ONCE]))

    def _owners(self, tracker: Tracker, whose: Owner) -> Sequence[str] | None:
        """None for all."""
        if sum(value is not None for value in vars(whose).values()) > 1:
            raise InvalidInput("name only one of a sandbox, a user and a profile")
        if whose.sandbox and self._is_id(whose.sandbox):
            is_own = tracker.per == "sandbox"
            return [tracker.owner({"sandbox_id": whose.sandbox})] if is_own else []
        if whose.sandbox is not None:
            return [tracker.owner(self._sandboxes.get(whose.sandbox).who)]
        if whose == Owner():
            return None
        per, field = ("profile", "profile") if whose.user is None else ("user", "username")
        name = (whose.user or whose.profile or "").strip()
        if not (name and name.isprintable()):
            raise InvalidInput(f"that is not the name of a {per}", field=per)
        if tracker.per == per:
            return [tracker.owner({field: name})]
        theirs = (one.who for one in self._sandboxes.all.values() if one.who[field] == name)
        return list(map(tracker.owner, theirs)) if tracker.per == "sandbox" else []

    def _is_id(self, text: str) -> bool:
        """While a job's or a person's sandbox is gone, its figures are listed under its id."""
        return text not in self._sandboxes.all and _UUID.fullmatch(text) is not None

    def _owners_to_reset(self, tracker: Tracker, whose: Owner) -> Sequence[str]:
        """Never more than was named: a sandbox's share of its user's budget is not kept apart."""
        owners = self._owners(tracker, whose)
        if tracker.per != "sandbox" and vars(whose).get(tracker.per) is None:
            flag = "--all" if tracker.per == "gateway" else f"--{tracker.per} or --all"
            raise InvalidInput(f'tracker "{tracker.name}" has @per("{tracker.per}"); use {flag}')
        if not owners:
            raise NotFound(f'"{quotable(whose.user or whose.profile or "", 80)}" has no sandbox')
        return owners

    def _row(
        self, policy: Policy, tracker: Tracker, owner: str, tally: Tally | None
    ) -> TrackerFigures:
        name = owner.partition(":")[2]
        if tracker.per == "sandbox" and (sandbox := self._sandboxes.by_id(name)):
            name = sandbox.name
        named = (tracker.name, tracker.per, name, _within(tracker))
        if tally is None:
            return TrackerFigures(*named)
        reader = policy.value_readers.get(tracker.name)
        total = plain_number(tally.sum) if reader and reader.is_summed else None
        distinct = tally.distinct if reader else None
        first, last = (tally.leaves(position, tracker.window) for position in (0, -1))
        ends = (clock.second_of(first), clock.second_of(last)) if first and last else (None, None)
        return TrackerFigures(*named, tally.count, total, distinct, *ends)


def _within(tracker: Tracker) -> str | None:
    return tracker.annotations["within"] or None


def _ids(policy: Policy, name: str) -> list[str]:
    return [rule.id for rule in policy.track_rules[name]]
