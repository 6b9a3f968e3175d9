"""The messages that have yet to reach their webhook. Replicas share them.

Each webhook follows the audit log. One transaction moves its place in the log and adds the
messages for the records that it passed, so a crash loses no event, and no call waits for any of it.
Rows are sealed, or someone who can write to the database could have any message signed.
"""

from collections import Counter
from datetime import timedelta
from typing import TypeVar

from msgspec import Struct, json
from sqlalchemy import Connection, delete, func, insert, select

from gateway import clock
from gateway.audit import reading
from gateway.audit.chain import Chain
from gateway.keys import Keys
from gateway.protocol import encode
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.store.tables import audit_records, outbox, webhook_states, webhooks
from gateway.webhooks.events import CANDIDATES, SUPPRESSED, Event, event_of
from gateway.webhooks.sender import new_message_id
from gateway.webhooks.webhook import Webhook

T = TypeVar("T")

_GIVE_UP_AFTER = timedelta(days=3)
_MAX_BACK_OFF_SECONDS = 300
_SPARE_SECONDS = 5  # A claim lasts this much longer than an attempt can.
# Messages of one type in one window. One sandbox's flood leaves room for the others.
_MAX_FOR_A_SANDBOX, _MAX_FOR_ALL = 10, 60
_MAX_WAITING = 1000
_SCANNED_AT_ONCE = 20_000
_DECODED_AT_ONCE = 1000
_seq = audit_records.c.seq


class Message(Struct):
    """An event on its way to one webhook. Its id is the same in each attempt."""

    id: str
    event: Event
    attempts: int = 0


class WebhookState(Struct):
    """How far a webhook has read the log, and how its deliveries went."""

    seq: int
    window_ends: str = ""
    queued: dict[str, int] = {}  # In this window: by type, and by type and sandbox.
    last_delivered_at: str | None = None
    last_failed_at: str | None = None
    failure: str | None = None  # Of the last attempt.
    given_up: int = 0

    def note_attempt(self, failure: str | None) -> None:
        self.failure = failure
        if failure:
            self.last_failed_at = clock.timestamp()
        else:
            self.last_delivered_at = clock.timestamp()


class Outbox:
    """Fills the outbox from the log, and hands each message to one replica at a time."""

    def __init__(self, database: Database, chain: Chain, keys: Keys, settings: Settings) -> None:
        self._database = database
        self._chain = chain
        self._keys = keys
        self._settings = settings
        self._quiet_until: dict[str, int] = {}  # By webhook. No event lies before this `seq`.

    async def newest_seq(self) -> int:
        return await self._database.read(self._newest_seq)

    def forget(self, connection: Connection, webhook: Webhook) -> None:
        for table in (outbox, webhook_states):
            connection.execute(delete(table).where(table.c.webhook_id == webhook.id))

    async def standing(self, webhook: Webhook) -> tuple[WebhookState, int]:
        """Its state, and how many messages wait."""
        return await self._database.read(
            lambda connection: (self._state(connection, webhook), _waiting(connection, webhook))
        )

    async def fill(self, webhook: Webhook) -> None:
        """Add the messages for the records that the webhook has yet to read."""
        while await self._fill_some(webhook):
            pass

    async def claim(self, webhook: Webhook) -> Message | None:
        """The message that is due first. If this process dies, it soon comes due again."""
        is_due = (outbox.c.webhook_id == webhook.id) & (outbox.c.due_at <= clock.timestamp())
        first = select(outbox).where(is_due).order_by(outbox.c.due_at).limit(1)

        def take(connection: Connection) -> Message | None:
            if (row := connection.execute(first).first()) is None:
                return None
            _remove(connection, row.id)
            if message := self._open(Message, row.sealed, webhook, row.id):
                message.attempts += 1
                due_at = _after(self._settings.webhook_timeout + _SPARE_SECONDS)
                self._put(connection, webhook, message, due_at)
            return message

        # Calls need the write lock, so it is taken only if there is something to claim.
        if await self._database.read(lambda connection: connection.execute(first).first()):
            return await self._database.write(take)
        return None

    async def delivered(self, webhook: Webhook, message: Message) -> None:
        def store(connection: Connection) -> None:
            if _remove(connection, message.id):
                state = self._state(connection, webhook)
                state.note_attempt(None)
                self._save(connection, webhook, state)

        await self._database.write(store)

    async def failed(
        self, webhook: Webhook, message: Message, problem: str, retry_after: int
    ) -> bool:
        """Try again later, unless it is too old. True if the last attempt had succeeded."""

        def store(connection: Connection) -> bool:
            if not _remove(connection, message.id):
                return False
            state = self._state(connection, webhook)
            is_first = state.failure is None
            state.note_attempt(problem)
            if message.event.timestamp < clock.timestamp(clock.now() - _GIVE_UP_AFTER):
                state.given_up += 1
            else:
                seconds = min(max(2 ** (message.attempts - 1), retry_after), _MAX_BACK_OFF_SECONDS)
                self._put(connection, webhook, message, _after(seconds))
            self._save(connection, webhook, state)
            return is_first

        return await self._database.write(store)

    async def tested(self, webhook: Webhook, failure: str | None) -> None:
        def store(connection: Connection) -> None:
            if _exists(connection, webhook):
                state = self._state(connection, webhook)
                state.note_attempt(failure)
                self._save(connection, webhook, state)

        await self._database.write(store)

    async def _fill_some(self, webhook: Webhook) -> bool:
        """True if there may be more to read."""
        saved, last, events, has_more = await self._database.read(
            lambda connection: self._scan(connection, webhook)
        )

        def add(connection: Connection) -> bool:
            state = self._state(connection, webhook)
            if state.seq != saved or not _exists(connection, webhook):
                return False  # Another replica was first, or has just removed the webhook.
            state.seq = last
            self._add(connection, webhook, state, events)
            self._save(connection, webhook, state)
            return True

        # Most stretches of the log hold no event, and are not worth a write each.
        is_worth_saving = events or last - saved >= _SCANNED_AT_ONCE
        if not is_worth_saving or await self._database.write(add):
            self._quiet_until[webhook.id] = last
        return has_more

    def _scan(self, connection: Connection, webhook: Webhook) -> tuple[int, int, list[Event], bool]:
        """The saved `seq`, the last one that was read now, the events, and whether more follow."""
        saved, newest = self._state(connection, webhook).seq, self._newest_seq(connection)
        after = max(saved, self._quiet_until.get(webhook.id, 0))
        last = min(newest, after + _SCANNED_AT_ONCE)
        query = reading.ROWS.where(_seq.between(after + 1, last), CANDIDATES)
        rows = reading.rows(connection, query.order_by(_seq).limit(_DECODED_AT_ONCE))
        last = rows[-1].seq if len(rows) == _DECODED_AT_ONCE else last
        events = (event_of(row.record()) for row in rows)
        return saved, last, [e for e in events if e and webhook.takes(e.type)], last < newest

    def _add(
        self, connection: Connection, webhook: Webhook, state: WebhookState, events: list[Event]
    ) -> None:
        if state.window_ends <= clock.timestamp():
            state.window_ends, state.queued = _after(self._settings.webhook_window), {}
        room, suppressed = _MAX_WAITING - _waiting(connection, webhook), Counter[str]()
        for event in events:
            limits = {event.type: _MAX_FOR_ALL}
            if sandbox := event.data.get("sandbox"):
                limits[f"{event.type} {sandbox}"] = _MAX_FOR_A_SANDBOX
            if room > 0 and all(state.queued.get(key, 0) < limits[key] for key in limits):
                room -= 1
                state.queued |= {key: state.queued.get(key, 0) + 1 for key in limits}
                self._put(connection, webhook, Message(new_message_id(), event), event.timestamp)
            else:
                suppressed[event.type] += 1
        for kind, count in suppressed.items():
            self._count(connection, webhook, kind, count, state.window_ends)

    def _count(
        self, connection: Connection, webhook: Webhook, kind: str, count: int, window_ends: str
    ) -> None:
        """One message stands for a window's surplus of one type, and is due when that ends."""
        message_id = f"msg_{self._keys.digest(encode([webhook.id, kind, window_ends]))[:24]}"
        sealed = connection.scalar(select(outbox.c.sealed).where(outbox.c.id == message_id))
        if earlier := sealed and self._open(Message, sealed, webhook, message_id):
            count += earlier.event.data["count"]
        event = Event(SUPPRESSED, window_ends, "/audit", {"event": kind, "count": count})
        _remove(connection, message_id)
        self._put(connection, webhook, Message(message_id, event), window_ends)

    def _state(self, connection: Connection, webhook: Webhook) -> WebhookState:
        own = select(webhook_states.c.sealed).where(webhook_states.c.webhook_id == webhook.id)
        state = self._open(WebhookState, connection.scalar(own) or "", webhook, "state")
        return state or WebhookState(webhook.added_after)

    def _save(self, connection: Connection, webhook: Webhook, state: WebhookState) -> None:
        connection.execute(delete(webhook_states).where(webhook_states.c.webhook_id == webhook.id))
        sealed = self._seal(state, webhook, "state")
        connection.execute(insert(webhook_states).values(webhook_id=webhook.id, sealed=sealed))

    def _put(self, connection: Connection, webhook: Webhook, message: Message, due_at: str) -> None:
        row = {"id": message.id, "webhook_id": webhook.id, "due_at": due_at}
        sealed = self._seal(message, webhook, message.id)
        connection.execute(insert(outbox).values(**row, sealed=sealed))

    def _newest_seq(self, connection: Connection) -> int:
        """The log's head vouches for it, so a row that was added beyond it is never read."""
        return self._chain.head(connection, lock=False).seq

    def _seal(self, value: Struct, webhook: Webhook, name: str) -> str:
        return self._keys.state.seal(encode(value), f"webhook\n{webhook.id}\n{name}")

    def _open(self, kind: type[T], sealed: str, webhook: Webhook, name: str) -> T | None:
        plain = self._keys.state.open(sealed, f"webhook\n{webhook.id}\n{name}")
        return json.decode(plain, type=kind) if plain else None


def _exists(connection: Connection, webhook: Webhook) -> bool:
    return connection.scalar(select(webhooks.c.name).filter_by(name=webhook.name)) is not None


def _waiting(connection: Connection, webhook: Webhook) -> int:
    return connection.scalar(select(func.count()).where(outbox.c.webhook_id == webhook.id)) or 0


def _remove(connection: Connection, message_id: str) -> bool:
    """False if it has gone already, with its webhook or by another replica's attempt."""
    return connection.execute(delete(outbox).where(outbox.c.id == message_id)).rowcount > 0


def _after(seconds: float) -> str:
    return clock.timestamp(clock.now() + timedelta(seconds=seconds))
