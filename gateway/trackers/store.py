"""Reads and writes tallies, inside a transaction that the caller commits."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import structs
from sqlalchemy import ColumnElement, Connection, Table, delete, select

from gateway.errors import Unavailable
from gateway.keys import Keys
from gateway.policy.compile.trackers import Tracker
from gateway.policy.trackers.tally import Bucket, Key, Tally
from gateway.protocol import encode
from gateway.store import driver
from gateway.store.authentication import authenticator_of, is_same_mac
from gateway.store.tables import tracker_tallies, tracker_values

T = TypeVar("T")

_OF_OWNER = "WHERE tracker = ? AND owner = ?"
_SELECT_TALLY = f"SELECT window_ms, buckets, mac FROM tracker_tallies {_OF_OWNER}"
_DELETE_TALLY = f"DELETE FROM tracker_tallies {_OF_OWNER}"
_SELECT_VALUES = f"SELECT digest, bucket, mac FROM tracker_values {_OF_OWNER} AND digest IN "
_DELETE_VALUES = f"DELETE FROM tracker_values {_OF_OWNER} AND bucket <= ?"
_SAVE_TALLY = (
    "INSERT INTO tracker_tallies VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (tracker, owner) DO UPDATE "
    "SET window_ms = excluded.window_ms, sweep_at = excluded.sweep_at, "
    "buckets = excluded.buckets, mac = excluded.mac"
)
_SAVE_VALUES = (
    "INSERT INTO tracker_values VALUES {} "
    "ON CONFLICT (tracker, owner, digest) "
    "DO UPDATE SET bucket = excluded.bucket, mac = excluded.mac"
)
_VALUES_TO_A_STATEMENT = 200
_MAX_SAVED = 256
_decode = msgspec.json.Decoder(tuple[Bucket, ...]).decode
_column = tracker_tallies.c


class TallyRefused(Unavailable):
    """A tally, or one of its values, fails authentication. Taking it as absent would reset it."""


class TallyStore:
    """The tables of trackers. A call costs the same few statements, whatever they hold.

    Calls bypass SQLAlchemy, so this computes the same MACs as `Authenticator.mac` by itself.
    """

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        # What was last saved, with its row. Parsing a full window takes as long as a decision.
        self._saved: dict[Key, tuple[tuple[object, ...], Tally]] = {}

    def load(self, connection: Connection, key: Key, digests: Collection[str] = ()) -> Tally:
        """As it is stored, so with any calls that have left the window since."""
        row = driver.execute(connection, _SELECT_TALLY, key).fetchone()
        if row is None:
            return Tally()
        by_stored = {self._stored(key, one): one for one in digests}
        sightings: dict[str, int] = {}
        for some in _in_parts(list(by_stored)):
            query = f"{_SELECT_VALUES}({', '.join('?' * len(some))})"
            for stored, bucket, mac in driver.execute(connection, query, (*key, *some)):
                self._check(connection, tracker_values, (*key, stored, bucket), mac)
                sightings[by_stored[stored]] = bucket
        saved_row, tally = self._saved.get(key) or ((), None)
        if tally is None or row != saved_row:
            window, text, mac = row
            self._check(connection, tracker_tallies, (*key, window, text), mac)
            tally = Tally.of(_decode(text))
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
        mac = self._keys.row_mac(tracker_tallies.name, *key, window, text)
        driver.execute(connection, _SAVE_TALLY, (*key, window, tally.leaves(0, window), text, mac))
        if len(self._saved) >= _MAX_SAVED:
            self._saved.clear()
        self._saved[key] = ((window, text, mac), structs.replace(tally, sightings={}))
        for some in _in_parts(list(tally.sightings.items() - loaded.sightings.items())):
            statement = _SAVE_VALUES.format(", ".join(["(?, ?, ?, ?, ?)"] * len(some)))
            rows = ((*key, self._stored(key, digest), bucket) for digest, bucket in some)
            signed = ((*one, self._keys.row_mac(tracker_values.name, *one)) for one in rows)
            driver.execute(connection, statement, [value for one in signed for value in one])

    def of_tracker(
        self, connection: Connection, tracker: Tracker, owners: Collection[str] | None, limit: int
    ) -> dict[str, Tally | None]:
        """By owner. None for a tally that cannot be read."""
        query = select(tracker_tallies).where(_column.tracker == tracker.id)
        query = query if owners is None else query.where(_column.owner.in_(owners))
        rows = connection.execute(query.order_by(_column.owner).limit(limit)).all()
        found: dict[str, Tally | None] = dict.fromkeys(str(row.owner) for row in rows)
        for row in authenticator_of(connection).accepted(connection, tracker_tallies, rows):
            with suppress(msgspec.DecodeError):
                found[row.owner] = Tally.of(_decode(row.buckets))
        return found

    def due(self, connection: Connection, now: int) -> list[Key]:
        """The tallies whose oldest calls have left the window."""
        query = select(_column.tracker, _column.owner).where(_column.sweep_at <= now)
        return [(tracker, owner) for tracker, owner in connection.execute(query)]

    def sweep(self, connection: Connection, key: Key, now: int) -> None:
        """Uses the stored window, since the policy in force may no longer have the tracker."""
        mine = (_column.tracker == key[0], _column.owner == key[1])
        for row in authenticator_of(connection).select(connection, tracker_tallies, *mine):
            loaded = Tally.of(_decode(row.buckets))
            self.save(connection, key, row.window_ms, loaded, loaded.at(now, row.window_ms))

    def declare(self, connection: Connection, tracker: Tracker) -> None:
        """Drop what another definition of this name has counted, and note a new window."""
        for table in (tracker_tallies, tracker_values):
            other = _named(table, tracker.name) & (table.c.tracker != tracker.id)
            connection.execute(delete(table).where(other))
        changed = (_column.tracker == tracker.id) & _column.window_ms.is_distinct_from(
            tracker.window
        )
        authenticator = authenticator_of(connection)
        new = {"window_ms": tracker.window, "sweep_at": 0}
        for row in authenticator.select(connection, tracker_tallies, changed):
            authenticator.put(connection, tracker_tallies, row._asdict() | new)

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

    def _check(
        self, connection: Connection, table: Table, values: tuple[object, ...], mac: object
    ) -> None:
        if not is_same_mac(mac, self._keys.row_mac(table.name, *values)):
            key = "/".join(map(str, values[: len(table.primary_key)]))
            authenticator_of(connection).refuse(table, key, "forged")
            raise TallyRefused(f"a row of {table.name} was not written by the gateway")

    def _stored(self, key: Key, digest: str) -> str:
        """Keyed, so that the table cannot be used to test guesses, or to match owners' values."""
        return self._keys.digest(encode([*key, digest]))[:32]


def _named(table: Table, name: str) -> ColumnElement[bool]:
    """The id of each definition starts with the name and a colon."""
    return (table.c.tracker > f"{name}:") & (table.c.tracker < f"{name};")


def _in_parts(items: list[T]) -> Iterator[list[T]]:
    for start in range(0, len(items), _VALUES_TO_A_STATEMENT):
        yield items[start : start + _VALUES_TO_A_STATEMENT]
