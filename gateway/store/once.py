"""Remembers which single-use values have been used, for as long as they would otherwise work."""

from sqlalchemy import Connection, delete, insert, select

from gateway import clock
from gateway.store.database import Database
from gateway.store.tables import spent_states

_column = spent_states.c


class OnceOnly:
    """The nonces that have been used. Replicas share them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def spend(self, nonce: str, expires_at: str) -> bool:
        """True for exactly one caller, however many processes race for it."""

        def store(connection: Connection) -> bool:
            now = clock.timestamp()
            connection.execute(delete(spent_states).where(_column.expires_at < now))
            if expires_at <= now or _is_spent(connection, nonce):
                return False
            connection.execute(insert(spent_states).values(nonce=nonce, expires_at=expires_at))
            return True

        return await self._database.write(store)

    async def release(self, nonce: str) -> None:
        """Let it be spent again, since what it was spent on did not happen."""
        spent = delete(spent_states).where(_column.nonce == nonce)
        await self._database.write(lambda connection: connection.execute(spent))

    async def is_spent(self, nonce: str) -> bool:
        return await self._database.read(lambda connection: _is_spent(connection, nonce))


def void_until(connection: Connection, name: str, expires_at: str) -> None:
    """Void all of the values known by this name that expire by then."""
    replaced = (_column.nonce == name) | (_column.expires_at < clock.timestamp())
    connection.execute(delete(spent_states).where(replaced))
    connection.execute(insert(spent_states).values(nonce=name, expires_at=expires_at))


def is_void(connection: Connection, name: str, expires_at: str) -> bool:
    until = connection.scalar(select(_column.expires_at).where(_column.nonce == name))
    return until is not None and expires_at <= until


def _is_spent(connection: Connection, nonce: str) -> bool:
    return connection.scalar(select(_column.nonce).where(_column.nonce == nonce)) is not None
