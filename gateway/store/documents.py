"""A table of named JSON documents, and its read-only copy in memory."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import msgspec
from sqlalchemy import Connection, Row, Table

from gateway.store.authentication import authenticator_of
from gateway.store.snapshot import Snapshot, next_generation

T = TypeVar("T")


class Documents(Generic[T]):
    """Reads and writes one table of documents. `current` is the copy in memory.

    A row that fails authentication counts as absent.
    """

    def __init__(self, table: Table, kind: type[T], snapshot: Snapshot) -> None:
        self.current: Mapping[str, T] = {}
        self._table = table
        self._decode = msgspec.json.Decoder(kind).decode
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
        return {row.name: self._decode(row.body) for row in rows}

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
        if not written and macs == self._macs:
            return lambda: None
        # An unchanged document keeps its identity, which the caches above rely on.
        documents = {
            name: self._decode(written[name].body) if name in written else self.current[name]
            for name in sorted(macs)
        }
        stamp = max([self._stamp, *(row.stamp for row in written.values())])

        def swap() -> None:
            self.current, self._macs, self._stamp = documents, macs, stamp

        return swap

    def _row(self, connection: Connection, name: str) -> Row[Any] | None:
        table, authenticator = self._table, authenticator_of(connection)
        if rows := authenticator.select(connection, table, table.c.name == name):
            return rows[0]
        if name in authenticator.manifest(connection).of(table):
            authenticator.refuse(table, name, "missing")  # Unless it was just refused otherwise.
        return None
