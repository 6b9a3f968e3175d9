"""Takes what connections report outside any call, and passes it to those whom it concerns."""

from collections.abc import Collection
from dataclasses import dataclass

from gateway.errors import GatewayError
from gateway.gate import translation
from gateway.gate.audience import Audience
from gateway.gate.links import Links
from gateway.gate.questions import NO_ROOTS, ROOTS, Questions, unanswerable
from gateway.gate.subscriptions import Subscriptions
from gateway.gate.views import Views
from gateway.protocol import Json
from gateway.registry.observations import Observations
from gateway.upstream.channel import Peer
from gateway.upstream.connection import Connection
from gateway.upstream.pool import SHARED, Key


@dataclass
class Watcher:
    links: Links
    views: Views
    audience: Audience
    subscriptions: Subscriptions
    questions: Questions
    observations: Observations

    def peer_for(self, key: Key) -> Peer:
        return _BetweenCalls(self, key)

    def subscriptions_of(self, key: Key) -> Collection[str]:
        return self.subscriptions.wanted_of(key)

    def listing_changed(self, key: Key, connection: Connection | None) -> None:
        if connection and (server := self.links.server_of(key)):
            copy = server.listings.get(key.era)
            if copy == connection.listing:
                connection.listing = copy  # So that sandboxes share one copy, and one catalog.
            else:
                self.observations.saw_listing(server, connection.listing)
        if connection is None:
            self.subscriptions.restore_soon(key)
        self.views.outdate()
        self.audience.check_soon(key.owner or None)

    def health_changed(self, key: Key, failure: GatewayError | None) -> None:
        if server := self.links.server_of(key):
            self.observations.saw_health(server, failure)


@dataclass
class _BetweenCalls:
    watcher: Watcher
    key: Key

    def notify(self, method: str, params: Json) -> None:
        if method == "notifications/resources/updated":
            return self.watcher.subscriptions.updated(self.key, params)
        # A shared connection has no sandbox of its own, and so no clients.
        for client in self.watcher.audience.clients(self.key.owner):
            is_wanted_log = method == "notifications/message" and client.wants_log(params)
            if is_wanted_log or method == "notifications/elicitation/complete":
                client.line.notify(method, translation.without_owned(params))
        return None

    async def ask(self, method: str, params: Json) -> Json:
        watcher, owner = self.watcher, self.key.owner
        if owner != SHARED and (server := watcher.links.server_of(self.key)):
            for client in watcher.audience.clients(owner):
                if client.can_answer(method, params):
                    return await watcher.questions.answer(client, server, method, params)
        if method == ROOTS:
            return NO_ROOTS
        raise unanswerable(method[:80])
