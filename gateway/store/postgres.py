"""PostgreSQL, for several replicas."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy import Connection, create_engine, event, exc

from gateway.errors import InvalidInput
from gateway.store.driver import CHANNEL

logger = logging.getLogger(__name__)

_WRITE_LOCK = 0x43454441_52474154  # "CEDARGAT", as a key for PostgreSQL's advisory locks.
# The timeout frees the lock of a frozen replica that _END_FROZEN_WRITER cannot, such as one that
# connects as another user.
_BEGIN_WRITING = (
    "SELECT set_config('idle_in_transaction_session_timeout', '15s', true), "
    f"pg_advisory_xact_lock({_WRITE_LOCK})"
)
# A session that waits for its client is idle, is in the middle of a message, or cannot send rows.
# PostgreSQL's own timeout covers only the first, and would also end a slow writer that holds up
# nobody.
_END_FROZEN_WRITER = f"""
    SELECT coalesce(host(client_addr), 'this host'), pg_terminate_backend(pid)
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
        AND (classid, objid) = ({_WRITE_LOCK >> 32}, {_WRITE_LOCK & 0xFFFFFFFF})
        AND wait_event_type = 'Client' AND state_change < now() - make_interval(secs => %s)
"""
_MIN_FROZEN_SECONDS = 2
_SET_UP_SESSION = (
    "SELECT set_config('lock_timeout', %s, false), "
    "set_config('default_transaction_isolation', 'read committed', false), "
    # A record must be on disk before its call goes out, whatever the server's default is.
    "set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), "
    "false)"
)
_MIGRATION_WAIT = "10min"
_RECONNECT_SECONDS = 1


class Postgres:
    """The PostgreSQL backend."""

    driver_error: type[Exception] = psycopg.Error
    poll_seconds = 0.5  # Also how a replica learns that it has lost the database.

    def __init__(self, url: str, timeout: float) -> None:
        self._timeout = timeout
        self._is_setting_up = False
        self._conninfo = _conninfo(url, timeout)
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            hide_parameters=True,
            pool_pre_ping=True,
            pool_size=4,
            max_overflow=16,
            pool_timeout=timeout,
        )
        event.listen(self.engine, "checkout", _refuse_read_only)

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        self._is_setting_up = True
        try:
            yield
        finally:
            self._is_setting_up = False

    def room_to_write(self, may_use_reserve: bool) -> AbstractContextManager[object]:
        return nullcontext()  # The disk is the server's.

    def begin_reading(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    def begin_writing(self, connection: Connection) -> None:
        cursor = connection.connection.cursor()
        if self._is_setting_up:  # Another replica may be in the middle of a long migration.
            cursor.execute(f"SET LOCAL lock_timeout = '{_MIGRATION_WAIT}'")
        try:
            cursor.execute(_BEGIN_WRITING)
        except psycopg.errors.LockNotAvailable:
            connection.connection.rollback()
            cursor.execute(_END_FROZEN_WRITER, [max(self._timeout / 2, _MIN_FROZEN_SECONDS)])
            if (ended := cursor.fetchone()) is None:
                raise
            logger.warning("took the write lock from a replica that is frozen, at %s", ended[0])
            cursor.execute(_BEGIN_WRITING)
        if _is_read_only(cursor.connection):
            cursor.connection.close()  # So the caller connects again.
            raise psycopg.OperationalError("it has become read-only")

    def begin_without_waiting(self) -> None:
        """Every statement waits for the network."""

    def close(self) -> None:
        self.engine.dispose()

    async def listen(self, on_change: Callable[[], None]) -> None:
        while True:
            with suppress(psycopg.Error):  # Polling goes on meanwhile, and reports the outage.
                connection = await psycopg.AsyncConnection.connect(self._conninfo, autocommit=True)
                async with connection:
                    await connection.execute(f"LISTEN {CHANNEL}")
                    on_change()  # Catches up on what happened while nobody listened.
                    async for _ in connection.notifies():
                        on_change()
            await asyncio.sleep(_RECONNECT_SECONDS)

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(self._conninfo, autocommit=True)
        connection.execute(_SET_UP_SESSION, [f"{math.ceil(self._timeout * 1000)}ms"])
        connection.autocommit = False
        return connection


def _is_read_only(connection: psycopg.Connection[Any]) -> bool:
    """Whether a failover has fenced its server off. The server reports that with any answer."""
    return connection.info.parameter_status("default_transaction_read_only") == "on"


def _refuse_read_only(connection: psycopg.Connection[Any], *_: object) -> None:
    """Makes the pool connect again. A former primary would not show that a token was revoked."""
    if _is_read_only(connection):
        raise exc.DisconnectionError


def _conninfo(url: str, timeout: float) -> str:
    scheme, _, rest = url.strip().partition("://")
    try:
        if scheme.lower().partition("+")[0] not in ("postgresql", "postgres"):
            raise psycopg.ProgrammingError
        given = conninfo_to_dict(f"postgresql://{rest}")
    except psycopg.Error:  # Its message could quote the password.
        problem = "CEDARGATE_DATABASE_URL must be like postgresql://USER:PASSWORD@HOST/DATABASE"
        raise InvalidInput(problem) from None
    # Part of the password would be taken for an address, looked up, and quoted in the error.
    if any("@" in str(given.get(part, "")) for part in ("host", "port", "dbname")):
        raise InvalidInput(
            'in the password of CEDARGATE_DATABASE_URL, write "@" as %40 and "/" as %2F'
        )
    defaults: dict[str, Any] = {
        "application_name": "cedargate",
        "client_encoding": "utf8",
        "connect_timeout": math.ceil(timeout),
        # So that a server which has vanished from the network is given up on.
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "tcp_user_timeout": 10_000,
    }
    # During a failover, the name can lead to a standby or to the former primary.
    return make_conninfo("", **defaults | given | {"target_session_attrs": "read-write"})
