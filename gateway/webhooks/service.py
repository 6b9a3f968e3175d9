"""Adds, lists, tests and removes webhooks."""

import base64
import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import httpx2
from sqlalchemy import Connection

from gateway import clock
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict, InvalidInput, NotFound, did_you_mean
from gateway.secrets.vault import Vault
from gateway.store import tables
from gateway.store.documents import Documents
from gateway.store.snapshot import Snapshot
from gateway.text import check_name, quotable
from gateway.webhooks.events import TEST, Event, checked_names
from gateway.webhooks.formats import Format
from gateway.webhooks.outbox import Outbox
from gateway.webhooks.sender import NotDelivered, Sender, new_message_id
from gateway.webhooks.webhook import Webhook

_MAX_WEBHOOKS = 20
_MAX_URL = 2048


@dataclass(frozen=True)
class WebhookStatus(Webhook):
    """A webhook, and how its deliveries go."""

    waiting: int
    last_delivered_at: str | None
    last_failed_at: str | None
    failure: str | None  # Why the last attempt failed, if it did.
    given_up: int


class Webhooks:
    """All webhooks."""

    def __init__(
        self, snapshot: Snapshot, log: AuditLog, vault: Vault, outbox: Outbox, sender: Sender
    ) -> None:
        self._stored = Documents(tables.webhooks, Webhook, snapshot)
        self._log = log
        self._vault = vault
        self._outbox = outbox
        self._sender = sender

    @property
    def all(self) -> Collection[Webhook]:
        return self._stored.current.values()

    async def status(self, webhook: Webhook) -> WebhookStatus:
        state, waiting = await self._outbox.standing(webhook)
        return WebhookStatus(
            **vars(webhook),
            waiting=waiting,
            last_delivered_at=state.last_delivered_at,
            last_failed_at=state.last_failed_at,
            failure=state.failure,
            given_up=state.given_up,
        )

    async def statuses(self) -> list[WebhookStatus]:
        return [await self.status(webhook) for webhook in self.all]

    async def add(
        self, name: str, url: str, events: Iterable[str], format: Format, username: str
    ) -> tuple[Webhook, str]:
        """The webhook, and the secret that its receiver verifies messages with."""
        url, secret = url.strip(), f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        webhook = Webhook(
            id=secrets.token_hex(8),
            name=check_name("webhook", name),
            host=_host_of(url),
            events=checked_names(events),
            format=format,
            created_by=username,
            created_at=clock.timestamp(),
            added_after=await self._outbox.newest_seq(),
        )

        def store(connection: Connection) -> list[Record]:
            if name in (others := self._stored.all(connection)):
                raise Conflict(f'there is a webhook "{name}" already', field="name")
            if len(others) >= _MAX_WEBHOOKS:
                raise Conflict(f"there can be at most {_MAX_WEBHOOKS} webhooks")
            self._stored.put(connection, name, webhook)
            for vault_name, value in zip(webhook.vault_names, (url, secret), strict=True):
                self._vault.put(connection, vault_name, value, "webhook", webhook.id)
            return [_record("added", webhook, username)]

        await self._log.change(store)
        return webhook, secret

    async def remove(self, name: str, username: str) -> None:
        """Its messages that still wait are dropped."""

        def delete(connection: Connection) -> list[Record]:
            webhook = self._stored.get(connection, name) or self.get(name)
            self._stored.delete(connection, name)
            for vault_name in webhook.vault_names:
                self._vault.stored.delete(connection, vault_name)
            self._outbox.forget(connection, webhook)
            return [_record("removed", webhook, username)]

        await self._log.change(delete)

    async def test(self, name: str, username: str) -> None:
        """Send one message now, and only once. Raises NotDelivered."""
        webhook = self.get(name)
        await self._log.commit(_record("tested", webhook, username))
        event = Event.now(TEST, "/webhooks", webhook=name, by=username)
        try:
            await self._sender.send(webhook, new_message_id(), event)
        except NotDelivered as error:
            await self._outbox.tested(webhook, error.message)
            raise
        await self._outbox.tested(webhook, None)

    async def read_log(self) -> None:
        """Put every event so far into the outbox, as its record is about to be pruned."""
        for webhook in self.all:
            await self._outbox.fill(webhook)

    def get(self, name: str) -> Webhook:
        if name not in (known := self._stored.current):
            advice = did_you_mean(name, known) or "; `cedargate webhook ls` lists them"
            raise NotFound(f'there is no webhook "{quotable(name, 80)}"{advice}')
        return known[name]


def _host_of(text: str) -> str:
    """The message does not quote the URL, which is a secret."""
    try:
        url = httpx2.URL(text)
        is_web = url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 1 << 16
    except (httpx2.InvalidURL, ValueError):
        is_web = False
    if not is_web or " " in text or len(text) > _MAX_URL:
        problem = f"the URL must be like https://HOST/PATH, in at most {_MAX_URL:,} characters"
        raise InvalidInput(problem, field="url")
    return url.netloc.decode()


def _record(change: str, webhook: Webhook, username: str) -> Record:
    details = {"host": webhook.host, "events": webhook.events, "format": webhook.format}
    return records.management("webhook_change", username, webhook.name, change=change, **details)
