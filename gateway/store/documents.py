"""A table of named JSON documents, and its read-only copy in memory."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import msgspec
from sqlalchemy import Connection, Table, delete, func, insert, select

from gateway.store.snapshot import Snapshot, next_generation

T = TypeVar("T")


class Documents(Generic[T]):
    """Reads and writes one table of documents. `current` is the copy in memory."""

    def __init__(self, table: Table, kind: type[T], snapshot: Snapshot) -> None:
        self.current: Mapping[str, T] = {}
        self._table = table
        self._decode = msgspec.json.Decoder(kind).decode
        self._stamp = -1  # Of the latest write that `current` holds.
        snapshot.add(self)

    def get(self, connection: Connection, name: str) -> T | None:
        """The stored document. A change starts from this, since `current` may lag behind."""
        if "\0" in name:  # PostgreSQL refuses to even look for it.
            return None
        body = connection.scalar(select(self._table.c.body).where(self._table.c.name == name))
        return None if body is None else self._decode(body)

    def all(self, connection: Connection) -> dict[str, T]:
        rows = connection.execute(select(self._table.c.name, self._table.c.body))
        return {name: self._decode(body) for name, body in rows}

    def put(self, connection: Connection, name: str, document: T) -> None:
        stamp = self.delete(connection, name)
        body = msgspec.json.encode(document).decode()
        connection.execute(insert(self._table).values(name=name, stamp=stamp, body=body))

    def delete(self, connection: Connection, name: str) -> int:
        connection.execute(delete(self._table).where(self._table.c.name == name))
        return next_generation(connection)

    def load(self, connection: Connection) -> Callable[[], None]:
        # An unchanged document keeps its identity, which the caches above rely on.
        column = self._table.c
        written = connection.execute(select(self._table).where(column.stamp > self._stamp)).all()
        documents = {**self.current, **{row.name: self._decode(row.body) for row in written}}
        if len(documents) != connection.scalar(select(func.count()).select_from(self._table)):
            documents = {name: documents[name] for name in connection.scalars(select(column.name))}
        elif not written:
            return lambda: None
        documents = {name: documents[name] for name in sorted(documents)}
        stamp = max((row.stamp for row in written), default=self._stamp)

        def swap() -> None:
            self.current, self._stamp = documents, stamp

        return swap
