"""Refuses the rows that the gateway did not write, or has since replaced.

A row's MAC covers its table and its stored values, so it cannot be edited, invented or moved. A
MAC does not expire, though. So one more row, the manifest, lists the MACs that are current, and
names the revision in force. The audit log's head holds the manifest's MAC, so no other manifest can
be put in its place without cutting off the log.
"""

import hmac
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import msgspec
from sqlalchemy import ColumnElement, Connection, Engine, Row, Table, and_, delete, insert, select

from gateway.errors import Unavailable
from gateway.keys import Keys
from gateway.store import tables

# forged: its MAC is wrong. replayed: the gateway wrote it, but has replaced or removed it since.
Reason = Literal["forged", "replayed", "missing"]
Values = Mapping[Any, Any]  # A row, by column name.

_HELD = "manifest"  # The key in `Connection.info`.
_LOGGED_MAC = select(tables.audit_head.c.manifest_mac)
_NOT_COVERED = ("mac", "sweep_at")  # A wrong `sweep_at` only moves the upkeep of a tally.
_MANIFEST_PROBLEMS = {
    "forged": "fails its integrity check",
    "replayed": "is not the one that the gateway wrote last",
    "missing": "is missing",
}


class Manifest(msgspec.Struct):
    """Which rows are current."""

    version: int = 0
    revision: str | None = None  # The policy revision in force.
    macs: dict[str, dict[str, str]] = {}  # By table, then by key.

    def of(self, table: Table) -> dict[str, str]:
        return self.macs.get(table.name, {})

    def add(self, table: Table, row: Values) -> None:
        if _needs_listing(table, row):
            self.macs.setdefault(str(table.name), {})[key_of(table, row)] = row["mac"]

    def discard(self, table: Table, key: str) -> None:
        self.of(table).pop(key, None)


class ManifestRefused(Unavailable):
    """Without the manifest, no row can be trusted."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(
            f"the database's manifest {_MANIFEST_PROBLEMS[reason]}: the database was changed or "
            "put back outside the gateway"
        )
        self.reason = reason


@dataclass(frozen=True)
class RefusedRow:
    """A row that the gateway treats as absent."""

    table: str
    key: str
    reason: Reason


class LogHead(Protocol):
    """The head of the audit log, which is a layer above this one."""

    manifest_mac: str


class LogChain(Protocol):
    """Reads that head, checking its own MAC, and writes it."""

    def head(self, connection: Connection, *, lock: bool) -> LogHead: ...

    def append(self, connection: Connection, head: Any, entries: Iterable[Any]) -> None: ...


class Authenticator:
    """Writes rows with their MACs, and checks the rows that are read. Any thread may use it."""

    def __init__(self, keys: Keys, chain: LogChain) -> None:
        self.refused: dict[tuple[str, str], RefusedRow] = {}  # By table and key.
        self.refusals = 0  # How many there have been.
        self.latest_version = 0  # Of the manifests that this process knows to be committed.
        self._keys = keys
        self._chain = chain
        self._listeners: list[Callable[[RefusedRow], None]] = []

    def attach(self, engine: Engine) -> None:
        """From now on, `authenticator_of` gives this for the engine's connections."""
        engine.update_execution_options(authenticator=self)

    def on_refusal(self, listener: Callable[[RefusedRow], None]) -> None:
        """The listener is called once for each row, in the thread that read it."""
        self._listeners.append(listener)

    def mac(self, table: Table, row: Values) -> str:
        covered = (row[column.name] for column in table.c if column.name not in _NOT_COVERED)
        return self._keys.row_mac(table.name, *covered)

    def is_genuine(self, table: Table, row: Values) -> bool:
        """Whether the gateway wrote it, however long ago."""
        return is_same_mac(row["mac"], self.mac(table, row))

    def put(self, connection: Connection, table: Table, row: Values) -> None:
        """Insert a row, or replace the one with its key."""
        row = {**row, "mac": self.mac(table, row)}
        connection.execute(delete(table).where(has_key_of(table, row)))
        connection.execute(insert(table).values(row))
        self.refused.pop((table.name, key_of(table, row)), None)
        if _needs_listing(table, row):
            with self.changing_manifest(connection) as manifest:
                manifest.add(table, row)

    def delete(self, connection: Connection, table: Table, key: str) -> None:
        """Delete a row so that it cannot be put back."""
        (key_column,) = table.primary_key
        connection.execute(delete(table).where(key_column == key))
        self.refused.pop((table.name, key), None)
        with self.changing_manifest(connection) as manifest:
            manifest.discard(table, key)

    def select(
        self, connection: Connection, table: Table, *conditions: ColumnElement[bool]
    ) -> list[Row[Any]]:
        """The rows that meet these conditions, less those that are refused."""
        rows = connection.execute(select(table).where(*conditions)).all()
        return self.accepted(connection, table, rows)

    def accepted(
        self, connection: Connection, table: Table, rows: Sequence[Row[Any]]
    ) -> list[Row[Any]]:
        current, accepted = None, []
        for row in rows:
            values = row._asdict()
            reason: Reason | None = None
            key = key_of(table, values)
            if not self.is_genuine(table, values):
                reason = "forged"
            elif _needs_listing(table, values):
                current = self.manifest(connection).of(table) if current is None else current
                reason = None if current.get(key) == row.mac else "replayed"
            if reason:
                self.refuse(table, key, reason)
            else:
                self.refused.pop((table.name, key), None)
                accepted.append(row)
        return accepted

    def is_refused(self, table: Table, key: str) -> bool:
        return (table.name, key) in self.refused

    def refuse(self, table: Table, key: str, reason: Reason) -> None:
        refusal = RefusedRow(str(table.name), key, reason)
        if self.refused.setdefault((table.name, key), refusal) is refusal:
            self.refusals += 1
            for listener in self._listeners:
                listener(refusal)

    def keep_refused(self, table: Table, keys: Collection[str]) -> list[RefusedRow]:
        """Forget the table's other refusals, whose rows have gone. Returns those that are left."""
        of_table = [one for one in self.refused.copy().values() if one.table == table.name]
        for one in of_table:
            if one.key not in keys:
                self.refused.pop((one.table, one.key), None)
        return [one for one in of_table if one.key in keys]

    def manifest(
        self, connection: Connection, at_least: int = 0, head: LogHead | None = None
    ) -> Manifest:
        """Raises ManifestRefused, also if its version is below `at_least`.

        Without `head`, the log's head is taken as it is stored, so that a gateway whose log is
        damaged can still be asked about it. Nothing can be written under such a head.
        """
        held: Manifest | None = connection.info.get(_HELD)
        if held:
            return held
        try:
            manifest, mac = self.stored_manifest(connection)
            logged = [head.manifest_mac] if head else connection.scalars(_LOGGED_MAC).all()
            if manifest.version < at_least or any(one != mac for one in logged):
                raise ManifestRefused("replayed")
        except ManifestRefused as refusal:
            self.refuse(tables.manifest, "", refusal.reason)
            raise
        self.refused.pop((tables.manifest.name, ""), None)
        return manifest

    def stored_manifest(self, connection: Connection) -> tuple[Manifest, str]:
        """One that the gateway wrote, however long ago, and its MAC. Raises ManifestRefused."""
        rows = connection.execute(select(tables.manifest)).mappings().all()
        if len(rows) != 1 or not self.is_genuine(tables.manifest, rows[0]):
            raise ManifestRefused("forged" if rows else "missing")
        return msgspec.json.decode(rows[0]["body"], type=Manifest), rows[0]["mac"]

    def save_manifest(self, connection: Connection, manifest: Manifest, head: LogHead) -> None:
        """The caller must write the head in the same transaction."""
        manifest.version += 1
        row = {"version": manifest.version, "body": msgspec.json.encode(manifest).decode()}
        head.manifest_mac = self.mac(tables.manifest, row)
        connection.execute(delete(tables.manifest))
        connection.execute(insert(tables.manifest).values(**row, mac=head.manifest_mac))

    @contextmanager
    def holding_manifest(
        self, connection: Connection, at_least: int = 0, head: LogHead | None = None
    ) -> Iterator[Manifest]:
        """Reads the manifest once for the whole block."""
        info = connection.info
        if _HELD in info:
            yield info[_HELD]
            return
        info[_HELD] = self.manifest(connection, at_least, head)
        try:
            yield info[_HELD]
        finally:
            del info[_HELD]

    @contextmanager
    def changing_manifest(
        self, connection: Connection, head: LogHead | None = None
    ) -> Iterator[Manifest]:
        """The same in a writing transaction. The outermost block saves what has changed.

        A caller that passes the log's head writes it afterwards, together with its records.
        """
        if _HELD in connection.info:
            yield connection.info[_HELD]
            return
        current = head or self._chain.head(connection, lock=True)
        with self.holding_manifest(connection, self.latest_version, current) as manifest:
            before = msgspec.json.encode(manifest)
            yield manifest
        if msgspec.json.encode(manifest) != before:
            self.save_manifest(connection, manifest, current)
            if head is None:
                self._chain.append(connection, current, [])

    def note_committed(self, version: int) -> None:
        self.latest_version = max(self.latest_version, version)


class _WithoutKeys(Authenticator):
    """For a program that opens a database without the keys. It accepts every row that it reads,
    and a gateway refuses every row that it writes.
    """

    def __init__(self) -> None:
        self.refused, self.refusals, self.latest_version, self._listeners = {}, 0, 0, []

    def mac(self, table: Table, row: Values) -> str:
        return ""

    def accepted(
        self, connection: Connection, table: Table, rows: Sequence[Row[Any]]
    ) -> list[Row[Any]]:
        return list(rows)

    def manifest(
        self, connection: Connection, at_least: int = 0, head: LogHead | None = None
    ) -> Manifest:
        named = (*tables.DOCUMENTS, tables.approvals, tables.policy_events)
        return manifest_of({one: connection.execute(select(one)).mappings().all() for one in named})

    @contextmanager
    def changing_manifest(
        self, connection: Connection, head: LogHead | None = None
    ) -> Iterator[Manifest]:
        yield Manifest()


def authenticator_of(source: Connection | Engine) -> Authenticator:
    attached: Authenticator | None = source.engine.get_execution_options().get("authenticator")
    return attached or _WithoutKeys()


def manifest_of(rows: Mapping[Table, Iterable[Values]]) -> Manifest:
    """The manifest under which all of these rows are current."""
    applied = [row for row in rows[tables.policy_events] if row["status"] != "rejected"]
    latest = max(applied, key=lambda row: row["stamp"], default={"revision": None})
    manifest = Manifest(revision=latest["revision"])
    for table, of_table in rows.items():
        for row in of_table:
            manifest.add(table, row)
    return manifest


def key_of(table: Table, row: Values) -> str:
    return "/".join(str(row[column.name]) for column in table.primary_key)


def has_key_of(table: Table, row: Values) -> ColumnElement[bool]:
    return and_(*(column == row[column.name] for column in table.primary_key))


def is_same_mac(stored: object, expected: str) -> bool:
    return isinstance(stored, str) and hmac.compare_digest(stored.encode(), expected.encode())


def _needs_listing(table: Table, row: Values) -> bool:
    """Tallies and pending approvals are left out, or calls would have to rewrite the list."""
    return table in tables.DOCUMENTS or (table is tables.approvals and row["state"] == "approved")
