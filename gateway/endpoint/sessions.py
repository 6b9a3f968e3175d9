"""Sessions of the handshake versions.

The id is sealed and holds what the handshake agreed, so it outlives a restart and works on any
replica. What is kept here besides (log level, subscriptions) lasts as long as it is in use.
"""

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, insert, select

from gateway import protocol
from gateway.endpoint.jsonrpc import HttpError
from gateway.endpoint.limits import Exchange
from gateway.gate.notifications.subscribers import Notifier, Subscriber
from gateway.gate.pipeline import Gate
from gateway.keys import Keys
from gateway.protocol import Json, RequestId, RpcError, as_object
from gateway.store.database import Database
from gateway.store.tables import ended_sessions
from gateway.tasks import Interruptible

SESSION_NOT_FOUND = -32001
_KEPT_SESSIONS = 256
_RELAYED_CAPABILITIES = {
    "elicitation": ("form", "url"),
    "sampling": ("context", "tools"),
    "roots": (),
}


@dataclass(eq=False)
class Session:
    """What this process knows of one session."""

    id: str
    version: str
    capabilities: Json
    subscriber: Subscriber
    log_level: str | None = None
    stream: Exchange | None = None
    requests: dict[RequestId, Interruptible] = field(default_factory=dict)
    # Our requests to the client that it has yet to answer.
    questions: dict[RequestId, asyncio.Future[Json]] = field(default_factory=dict)
    used_at: float = field(default_factory=time.monotonic)

    @property
    def is_busy(self) -> bool:
        return bool(self.stream or self.requests or self.questions)


class Sessions:
    """Issues session ids, and caches the sessions that are in use."""

    def __init__(self, keys: Keys, database: Database, notifier: Notifier, gate: Gate) -> None:
        self._keys = keys
        self._database = database
        self._notifier = notifier
        self._gate = gate
        self._kept: dict[str, dict[str, Session]] = {}  # By sandbox id, then by sealed id.

    def begin(self, sandbox_id: str, version: str, capabilities: Json) -> str:
        declared: Json = {
            name: {flag: {} for flag in flags if flag in as_object(capabilities[name])}
            for name, flags in _RELAYED_CAPABILITIES.items()
            if isinstance(capabilities.get(name), dict)
        }
        agreed = protocol.encode([secrets.token_hex(16), version, declared])
        return self._keys.state.seal(agreed, f"session\n{sandbox_id}")

    async def find(self, sandbox_id: str, sealed: str | None) -> Session:
        if not sealed:
            raise HttpError(400, "the Mcp-Session-Id header is missing; send `initialize` first")
        session = self._kept.get(sandbox_id, {}).get(sealed) or await self._open(sandbox_id, sealed)
        session.used_at = time.monotonic()
        return session

    async def end(self, session: Session) -> None:
        row = {"sandbox_id": session.subscriber.sandbox_id, "session_id": session.id}

        def store(connection: Connection) -> None:
            connection.execute(delete(ended_sessions).filter_by(**row))
            connection.execute(insert(ended_sessions).values(row))

        await self._database.write(store)
        self._drop_of(session.subscriber.sandbox_id, lambda kept: kept.id == session.id)

    def drop(self, should_drop: Callable[[Session], bool]) -> None:
        for sandbox_id in list(self._kept):
            self._drop_of(sandbox_id, should_drop)

    def withdraw_questions(self, reason: str) -> None:
        for kept in self._kept.values():
            for session in kept.values():
                for answer in session.questions.values():
                    if not answer.done():
                        answer.set_exception(RpcError(protocol.INTERNAL_ERROR, reason))

    async def _open(self, sandbox_id: str, sealed: str) -> Session:
        unknown = HttpError(404, "Session not found; send `initialize` again", SESSION_NOT_FOUND)
        if (agreed := self._keys.state.open(sealed, f"session\n{sandbox_id}")) is None:
            raise unknown
        session_id, version, capabilities = protocol.decode(agreed)
        ended = select(ended_sessions).filter_by(sandbox_id=sandbox_id, session_id=session_id)
        if await self._database.read(lambda connection: connection.execute(ended).first()):
            raise unknown
        kept = self._kept.get(sandbox_id, {})
        if len(kept) >= _KEPT_SESSIONS:
            oldest = min(kept.values(), key=lambda session: (session.is_busy, session.used_at))
            self._drop_of(sandbox_id, lambda session: session is oldest and not oldest.is_busy)
        new = Session(session_id, version, capabilities, Subscriber(sandbox_id))
        session = self._kept.setdefault(sandbox_id, {}).setdefault(sealed, new)
        self._notifier.add(session.subscriber)
        return session

    def _drop_of(self, sandbox_id: str, should_drop: Callable[[Session], bool]) -> None:
        kept = self._kept.get(sandbox_id, {})
        for sealed in [sealed for sealed, session in kept.items() if should_drop(session)]:
            session = kept.pop(sealed)
            self._gate.dismiss(session.subscriber)
            if session.stream and session.stream.long_lived:
                session.stream.long_lived.interrupt()
            for request in session.requests.values():
                request.interrupt()
        if not kept:
            self._kept.pop(sandbox_id, None)
