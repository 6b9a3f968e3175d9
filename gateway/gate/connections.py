"""Picks each sandbox's connection to a server, and keeps it in step with the registry.

Only the forwarder and the gate's wiring import this module, which `make lint` enforces. Other
modules are handed single methods of SandboxConnections, none of which sends a sandbox's request.
"""

import asyncio
from collections import Counter
from collections.abc import Coroutine, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gateway.errors import Forbidden, GatewayError
from gateway.freezes import Freezes
from gateway.gate.notifications.subscribers import Notifier
from gateway.gate.targets import SandboxTargets, token_owner_for
from gateway.protocol import Era, Json, RpcError
from gateway.registry.oauth.service import OAuth
from gateway.registry.server import NOTHING_LISTED, SandboxOverrides, Server
from gateway.registry.service import Registry
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes
from gateway.secrets.vault import SecretUnusable
from gateway.settings import Settings
from gateway.tasks import Tasks
from gateway.telemetry.metrics import Labels
from gateway.upstream.connection import Connection
from gateway.upstream.listing import Listing
from gateway.upstream.pool import Observer, Pool
from gateway.upstream.process.supervisor import Processes
from gateway.upstream.target import SHARED, Key, Target

_RELIST_WAIT_SECONDS = 3


class SandboxConnections:
    """Owns the pool. Picks a sandbox's connection, and closes those that it may no longer use."""

    def __init__(
        self,
        processes: Processes,
        targets: SandboxTargets,
        oauth: OAuth,
        registry: Registry,
        sandboxes: Sandboxes,
        freezes: Freezes,
        settings: Settings,
    ) -> None:
        self._pool = Pool(processes, settings)
        self._targets = targets
        self._oauth = oauth
        self._registry = registry
        self._sandboxes = sandboxes
        self._freezes = freezes
        self._relistings = Tasks()
        self._last_servers: Mapping[str, Server] = {}

    def report_to(self, observer: Observer) -> None:
        """This is a cycle: the observer updates views, which are built from the pool's lists."""
        self._pool.observer = observer

    def key(self, sandbox: Sandbox, server: Server, client_era: Era) -> Key:
        era, definition = server.era_for(client_era), server.definition
        if definition.shared:
            return Key(SHARED, server.name, era, server.version)
        config = tuple(sandbox.config_for(server).items()) if sandbox.config else ()
        # A session that began under one person's tokens is not carried on under another's.
        own_tokens = self._has_own_tokens(sandbox, server)
        tags = self._targets.tags_for(sandbox, server)
        return Key(sandbox.id, server.name, era, (server.version, config, own_tokens, tags))

    def server_of(self, key: Key) -> Server | None:
        """The server, unless the key is outdated."""
        server = self._registry.servers.get(key.server)
        if server is None or not server.enabled:
            return None
        if key.owner == SHARED:
            is_current = server.definition.shared and key.version == server.version
        else:
            sandbox = self._sandboxes.by_id(key.owner)
            is_current = sandbox is not None and key == self.key(sandbox, server, key.era)
        return server if is_current else None

    def overrides_of(self, key: Key, server: Server) -> SandboxOverrides | None:
        """How this connection differs from the one that the registry lists a server on."""
        if (sandbox := self._sandboxes.by_id(key.owner)) is None:
            return None
        config = tuple(sandbox.config_for(server).items())
        token_owner = sandbox.token_owner if self._has_own_tokens(sandbox, server) else None
        overrides = SandboxOverrides(config, token_owner, self._targets.tags_for(sandbox, server))
        return None if overrides == SandboxOverrides() else overrides

    def can_reach(self, sandbox: Sandbox, server: Server) -> bool:
        """False for a server that has no OAuth tokens for this sandbox."""
        if server.definition.oauth is None:
            return True
        try:
            return self._oauth.is_authorized(server, token_owner_for(sandbox, server))
        except SecretUnusable:
            return False

    def listing_of(self, sandbox: Sandbox, server: Server, client_era: Era) -> Listing:
        """What the sandbox's own connection lists, or else the registry's copy."""
        if not self.can_reach(sandbox, server):
            return NOTHING_LISTED
        if connection := self.live(sandbox, server, client_era):
            return connection.listing
        return server.listing_for(client_era)

    def live(self, sandbox: Sandbox, server: Server, client_era: Era) -> Connection | None:
        return self._pool.live(self.key(sandbox, server, client_era))

    async def connect(self, sandbox: Sandbox, server: Server, client_era: Era) -> Connection:
        if freeze := self._freezes.on(sandbox, server.name):
            raise Forbidden(freeze.message)

        async def target() -> Target:
            resolved = await self._targets.resolve(sandbox, server)
            skipped = server.listing_for(client_era).lists_to_skip
            return replace(resolved, skipped_lists=skipped)

        return await self._pool.connect(self.key(sandbox, server, client_era), target)

    async def refresh_lapsed(
        self, sandbox: Sandbox, servers: Iterable[Server], client_era: Era, kind: str
    ) -> None:
        """Fetch the lists that have lapsed. A slow or failed server keeps its old one."""

        def has_lapsed(server: Server) -> bool:
            if not self.can_reach(sandbox, server):
                return False
            connection = self.live(sandbox, server, client_era)
            # The age of the stored copy is not known.
            stored = server.listing_for(client_era)
            return connection.has_lapsed(kind) if connection else stored.expires

        async def refresh(server: Server) -> None:
            with suppress(GatewayError):
                await (await self.connect(sandbox, server, client_era)).catch_up(kind)

        await self._wait_briefly(map(refresh, filter(has_lapsed, servers)))

    async def tools_added_since_start(self, server: Server) -> list[Json]:
        """Ask the open connections for their tools. A new connection would not list these."""
        answered: list[Connection] = []

        async def ask(connection: Connection) -> None:
            connection.mark_stale(["tools"])
            with suppress(GatewayError):
                await connection.catch_up()
                answered.append(connection)

        await self._wait_briefly(ask(connection) for _, connection in self._connections_to(server))
        return [
            tool
            for connection in answered
            if not connection.failure.done()
            and connection.listing.of("tools") != connection.first_tools
            for tool in connection.listing.of("tools")
            if tool not in server.reviewed and tool not in connection.first_tools
        ]

    def replace(
        self, sandbox: Sandbox, server: Server, client_era: Era, connection: Connection
    ) -> None:
        self._pool.replace(self.key(sandbox, server, client_era), connection)

    async def unsubscribe_unwanted(self, sandbox_id: str, server: str, notifier: Notifier) -> None:
        """End the subscriptions at this server that no subscriber holds any more."""
        for key, connection in list(self._pool.connections()):
            if key.owner in (sandbox_id, SHARED) and key.server == server:
                for uri in connection.subscriptions - notifier.subscribed_uris(key):
                    with suppress(RpcError, GatewayError):
                        await connection.set_subscribed(uri, False)

    def count_by_server(self) -> dict[Labels, int]:
        return Counter((key.server,) for key, _ in self._pool.connections())

    def retire_outdated(self) -> None:
        self._pool.retire(
            lambda key: self._is_revoked(key) or self.server_of(key) is None, self._is_revoked
        )
        earlier, self._last_servers = self._last_servers, self._registry.servers
        for name, server in self._last_servers.items():
            if earlier.get(name, server) is not server:
                self._follow(earlier[name], server)

    async def close_idle(self) -> None:
        """Runs until cancelled."""
        await self._pool.close_idle()

    async def close(self) -> None:
        await self._relistings.cancel()
        await self._pool.close()

    async def _wait_briefly(self, relistings: Iterable[Coroutine[Any, Any, None]]) -> None:
        """Those that take longer go on in the background."""
        if tasks := list(map(self._relistings.start, relistings)):
            await asyncio.wait(tasks, timeout=_RELIST_WAIT_SECONDS)

    def _follow(self, before: Server, now: Server) -> None:
        """Bring connections up to date with a server that was listed again, or reviewed."""
        pinned = before.pinned or {}
        dropped = now.known.lacking(pinned | before.unreviewed)

        def is_outdated(tool: Json) -> bool:
            return tool not in now.known and tool in before.known

        may_be_outdated = bool(dropped) or before.exempt != now.exempt
        was_accepted = pinned.keys() != (now.pinned or {}).keys()
        for key, connection in self._connections_to(now):
            stored = now.listing_for(key.era)
            if may_be_outdated and any(map(is_outdated, connection.first_tools)):
                # A process that was started before its server changed would be denied for good.
                self._pool.replace(key, connection)
            elif key.owner == SHARED and was_accepted and stored != connection.listing:
                self._pool.replace(key, connection)  # It keeps no state, and may never be idle.
            elif stored not in (before.listing_for(key.era), connection.listing):
                connection.list_again(stored.lists_to_skip)

    def _connections_to(self, server: Server) -> list[tuple[Key, Connection]]:
        return [(key, one) for key, one in self._pool.connections() if key.server == server.name]

    def _has_own_tokens(self, sandbox: Sandbox, server: Server) -> bool:
        uses_oauth = server.definition.oauth is not None
        return uses_oauth and self._oauth.has_own_tokens(server, sandbox.token_owner)

    def _is_revoked(self, key: Key) -> bool:
        server = self._registry.servers.get(key.server)
        sandbox = self._sandboxes.by_id(key.owner)
        if self._freezes.on(sandbox, key.server):  # A server may ignore a cancellation.
            return True
        if key.owner == SHARED:
            return server is None or not server.enabled
        return sandbox is None or server not in self._sandboxes.usable_servers(sandbox)
