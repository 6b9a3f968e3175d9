"""Works off the outbox in the background, and reports an outage of the log without it."""

import asyncio
import logging
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress

from gateway.audit.log import AuditLog
from gateway.errors import GatewayError, Unavailable
from gateway.store.snapshot import Snapshot
from gateway.tasks import Tasks
from gateway.webhooks.events import Event
from gateway.webhooks.outbox import Outbox
from gateway.webhooks.sender import NotDelivered, Sender, new_message_id
from gateway.webhooks.service import Webhooks
from gateway.webhooks.webhook import Webhook

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_OUTAGE_PAUSE_SECONDS = 60
_OUTAGE_RETRY_SECONDS = 5


class Deliveries:
    """Each webhook has tasks of its own, so that a slow receiver holds up no other."""

    def __init__(
        self, webhooks: Webhooks, outbox: Outbox, sender: Sender, snapshot: Snapshot, log: AuditLog
    ) -> None:
        self._webhooks = webhooks
        self._outbox = outbox
        self._sender = sender
        self._snapshot = snapshot
        self._log = log
        self._tasks = Tasks()
        self._running: set[tuple[str, object]] = set()

    async def keep_delivering(self) -> None:
        """Runs until cancelled."""
        try:
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                for webhook in self._webhooks.all:
                    for job in (self._outbox.fill, self._deliver, self._report_outage):
                        self._start_unless_running(job, webhook)
        finally:
            await self._tasks.cancel()

    def _start_unless_running(
        self, job: Callable[[Webhook], Coroutine[None, None, None]], webhook: Webhook
    ) -> None:
        """A job that the database fails is started again at the next turn."""
        if (key := (webhook.id, job)) not in self._running:
            self._running.add(key)
            self._tasks.start(job(webhook)).add_done_callback(lambda _: self._running.remove(key))

    async def _deliver(self, webhook: Webhook) -> None:
        while message := await self._outbox.claim(webhook):
            try:
                await self._sender.send(webhook, message.id, message.event)
            except GatewayError as error:
                wait = error.retry_after if isinstance(error, NotDelivered) else 0
                if await self._outbox.failed(webhook, message, error.message, wait):
                    logger.warning("webhook %s is failing: %s", webhook.name, error.message)
            else:
                await self._outbox.delivered(webhook, message)

    async def _report_outage(self, webhook: Webhook) -> None:
        """Once for each outage, from memory: the outbox is in the database that has failed."""
        if not webhook.takes("log.outage") or not (cause := self._outage()):
            return
        event = Event.now("log.outage", "/", replica=socket.gethostname(), cause=cause)
        message_id = new_message_id()
        while True:
            with suppress(GatewayError):
                await self._sender.send(webhook, message_id, event)
                break
            await asyncio.sleep(_OUTAGE_RETRY_SECONDS)
            if not self._outage():
                return  # If it refused anything, the log now says so.
        await asyncio.sleep(_OUTAGE_PAUSE_SECONDS)  # A log that comes and goes must not flood.
        while self._outage():
            await asyncio.sleep(_POLL_SECONDS)

    def _outage(self) -> str | None:
        try:
            self._snapshot.require_current()
        except Unavailable as error:
            return error.message
        return self._log.problem
