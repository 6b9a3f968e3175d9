"""A table of named JSON documents, and its read-only copy in memory."""

from collections.abc import Callable, Container, Mapping
from typing import Any, Generic, TypeVar

import msgspec
from sqlalchemy import Connection, Row, Table

from gateway.store.authentication import authenticator_of
from gateway.store.snapshot import Snapshot, next_generation

T = TypeVar("T")


class Documents(Generic[T]):
    """Reads and writes one table of documents. `current` is the copy in memory.

    A row that fails authentication counts as absent. Where that would grant something,
    `if_refused` makes a document to stand in for it, from its name.
    """

    def __init__(
        self,
        table: Table,
        kind: type[T],
        snapshot: Snapshot,
        if_refused: Callable[[str], T] | None = None,
    ) -> None:
        self.current: Mapping[str, T] = {}
        self._table = table
        self._decode = msgspec.json.Decoder(kind).decode
        self._if_refused = if_refused
        self._macs: Mapping[str, str] = {}  # Of the rows that `current` holds.
        self._stamp = -1  # Of the latest write among them.
        snapshot.add(self)

    def get(self, connection: Connection, name: str) -> T | None:
        """The stored document. A change starts from this, since `current` may lag behind."""
        if "\0" in name:  # PostgreSQL refuses to even look for it.
            return None
        row = self._row(connection, name)
        return None if row is None else self._decode(row.body)

    def all(self, connection: Connection) -> dict[str, T]:
        rows = authenticator_of(connection).select(connection, self._table)
        found = {row.name: self._decode(row.body) for row in rows}
        return self._stand_ins(connection, found) | found

    def put(self, connection: Connection, name: str, document: T) -> None:
        body = msgspec.json.encode(document).decode()
        row = {"name": name, "stamp": next_generation(connection), "body": body}
        authenticator_of(connection).put(connection, self._table, row)

    def delete(self, connection: Connection, name: str) -> int:
        authenticator_of(connection).delete(connection, self._table, name)
        return next_generation(connection)

    def load(self, connection: Connection) -> Callable[[], None]:
        table, authenticator = self._table, authenticator_of(connection)
        rows = authenticator.select(connection, table, table.c.stamp > self._stamp)
        written, macs = {row.name: row for row in rows}, {}
        for name, mac in authenticator.manifest(connection).of(table).items():
            # The manifest has the last word on what changed, since stamps can be tampered with.
            is_loaded = self._macs.get(name) == mac
            if name not in written and (not is_loaded or authenticator.is_refused(table, name)):
                if (row := self._row(connection, name)) is None:
                    continue
                written[name] = row
            macs[name] = mac
        stand_ins = self._stand_ins(connection, macs)
        if not written and macs == self._macs and self.current.keys() == {*macs, *stand_ins}:
            return lambda: None
        # An unchanged document keeps its identity, which the caches above rely on.
        documents = stand_ins | {
            name: self._decode(written[name].body) if name in written else self.current[name]
            for name in sorted(macs)
        }
        stamp = max([self._stamp, *(row.stamp for row in written.values())])

        def swap() -> None:
            self.current, self._macs, self._stamp = documents, macs, stamp

        return swap

    def _stand_ins(self, connection: Connection, accepted: Container[str]) -> dict[str, T]:
        if self._if_refused is None:
            return {}
        listed = authenticator_of(connection).manifest(connection).of(self._table)
        return {name: self._if_refused(name) for name in listed if name not in accepted}

    def _row(self, connection: Connection, name: str) -> Row[Any] | None:
        table, authenticator = self._table, authenticator_of(connection)
        if rows := authenticator.select(connection, table, table.c.name == name):
            return rows[0]
        if name in authenticator.manifest(connection).of(table):
            authenticator.refuse(table, name, "missing")  # Unless it was just refused otherwise.
        return None
