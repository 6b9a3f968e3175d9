"""Reads and writes tallies, inside a transaction that the caller commits."""

from collections.abc import Collection, Iterator
from typing import TypeVar

import msgspec
from msgspec import structs
from sqlalchemy import ColumnElement, Connection, Table, delete, select, update

from gateway.keys import Keys
from gateway.policy.compile.trackers import Tracker
from gateway.policy.trackers.tally import Bucket, Key, Tally
from gateway.protocol import encode
from gateway.store import driver
from gateway.store.tables import tracker_tallies, tracker_values

T = TypeVar("T")

_OF_OWNER = "WHERE tracker = ? AND owner = ?"
_SELECT_TALLY = f"SELECT buckets FROM tracker_tallies {_OF_OWNER}"
_DELETE_TALLY = f"DELETE FROM tracker_tallies {_OF_OWNER}"
_SELECT_VALUES = f"SELECT digest, bucket FROM tracker_values {_OF_OWNER} AND digest IN "
_DELETE_VALUES = f"DELETE FROM tracker_values {_OF_OWNER} AND bucket <= ?"
_SAVE_TALLY = (
    "INSERT INTO tracker_tallies VALUES (?, ?, ?, ?, ?) ON CONFLICT (tracker, owner) DO UPDATE "
    "SET window_ms = excluded.window_ms, sweep_at = excluded.sweep_at, buckets = excluded.buckets"
)
_SAVE_VALUES = (
    "INSERT INTO tracker_values VALUES {} "
    "ON CONFLICT (tracker, owner, digest) DO UPDATE SET bucket = excluded.bucket"
)
_VALUES_TO_A_STATEMENT = 200
_MAX_SAVED = 256
_decode = msgspec.json.Decoder(tuple[Bucket, ...]).decode
_column = tracker_tallies.c


class TallyStore:
    """The tables of trackers. A call costs the same few statements, whatever they hold."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        # What was last saved, with its text. Parsing a full window takes as long as a decision.
        self._saved: dict[Key, tuple[str, Tally]] = {}

    def load(self, connection: Connection, key: Key, digests: Collection[str] = ()) -> Tally:
        """As it is stored, so with any calls that have left the window since."""
        row = driver.execute(connection, _SELECT_TALLY, key).fetchone()
        if row is None:
            return Tally()
        by_stored = {self._stored(key, one): one for one in digests}
        sightings: dict[str, int] = {}
        for some in _in_parts(list(by_stored)):
            query = f"{_SELECT_VALUES}({', '.join('?' * len(some))})"
            rows = driver.execute(connection, query, (*key, *some))
            sightings |= {by_stored[stored]: bucket for stored, bucket in rows}
        text, saved = self._saved.get(key) or ("", None)
        tally = saved if saved and text == row[0] else Tally.of(_decode(row[0]))
        return structs.replace(tally, sightings=sightings)

    def save(
        self, connection: Connection, key: Key, window: int | None, loaded: Tally, tally: Tally
    ) -> None:
        """Write what has changed since the tally was `loaded`."""
        if not tally.buckets:
            driver.execute(connection, _DELETE_VALUES, (*key, 1 << 62))
            driver.execute(connection, _DELETE_TALLY, key)
            return
        if loaded.buckets and loaded.buckets[0].start < (first := tally.buckets[0].start):
            driver.execute(connection, _DELETE_VALUES, (*key, first - 1))
        text = encode(tally.buckets).decode()
        driver.execute(connection, _SAVE_TALLY, (*key, window, tally.leaves(0, window), text))
        if len(self._saved) >= _MAX_SAVED:
            self._saved.clear()
        self._saved[key] = (text, structs.replace(tally, sightings={}))
        for some in _in_parts(list(tally.sightings.items() - loaded.sightings.items())):
            statement = _SAVE_VALUES.format(", ".join(["(?, ?, ?, ?)"] * len(some)))
            rows = ((*key, self._stored(key, digest), bucket) for digest, bucket in some)
            driver.execute(connection, statement, [value for one in rows for value in one])

    def of_tracker(
        self, connection: Connection, tracker: Tracker, owners: Collection[str] | None, limit: int
    ) -> dict[str, Tally | None]:
        """By owner. None for a tally that cannot be read."""
        query = select(_column.owner, _column.buckets).where(_column.tracker == tracker.id)
        query = query if owners is None else query.where(_column.owner.in_(owners))
        found: dict[str, Tally | None] = {}
        for owner, text in connection.execute(query.order_by(_column.owner).limit(limit)):
            try:
                found[owner] = Tally.of(_decode(text))
            except msgspec.DecodeError:
                found[owner] = None
        return found

    def due(self, connection: Connection, now: int) -> list[Key]:
        """The tallies whose oldest calls have left the window."""
        query = select(_column.tracker, _column.owner).where(_column.sweep_at <= now)
        return [(tracker, owner) for tracker, owner in connection.execute(query)]

    def sweep(self, connection: Connection, key: Key, now: int) -> None:
        """Uses the stored window, since the policy in force may no longer have the tracker."""
        query = select(_column.window_ms).filter_by(tracker=key[0], owner=key[1])
        window, loaded = connection.scalar(query), self.load(connection, key)
        self.save(connection, key, window, loaded, loaded.at(now, window))

    def declare(self, connection: Connection, tracker: Tracker) -> None:
        """Drop what another definition of this name has counted, and note a new window."""
        for table in (tracker_tallies, tracker_values):
            other = _named(table, tracker.name) & (table.c.tracker != tracker.id)
            connection.execute(delete(table).where(other))
        changed = (_column.tracker == tracker.id) & _column.window_ms.is_distinct_from(
            tracker.window
        )
        connection.execute(
            update(tracker_tallies).where(changed).values(window_ms=tracker.window, sweep_at=0)
        )

    def remove(self, connection: Connection, name: str, owners: Collection[str] | None) -> int:
        """For these owners, or with None for all. Gives the number of tallies."""
        for table in (tracker_values, tracker_tallies):
            query = delete(table).where(_named(table, name))
            done = connection.execute(
                query if owners is None else query.where(table.c.owner.in_(owners))
            )
        return done.rowcount

    def remove_owner(self, connection: Connection, owner: str) -> None:
        trackers = list(connection.scalars(select(_column.tracker).where(_column.owner == owner)))
        for tracker in trackers:
            self.save(connection, (tracker, owner), None, Tally(), Tally())

    def _stored(self, key: Key, digest: str) -> str:
        """Keyed, so that the table cannot be used to test guesses, or to match owners' values."""
        return self._keys.digest(encode([*key, digest]))[:32]


def _named(table: Table, name: str) -> ColumnElement[bool]:
    """The id of each definition starts with the name and a colon."""
    return (table.c.tracker > f"{name}:") & (table.c.tracker < f"{name};")


def _in_parts(items: list[T]) -> Iterator[list[T]]:
    for start in range(0, len(items), _VALUES_TO_A_STATEMENT):
        yield items[start : start + _VALUES_TO_A_STATEMENT]
