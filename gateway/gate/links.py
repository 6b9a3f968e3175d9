"""Says which of the pool's connections serves a sandbox, and ends those that no longer may."""

from functools import partial

from gateway.protocol import Era
from gateway.registry.oauth.service import OAuth
from gateway.registry.server import Server
from gateway.registry.service import Registry
from gateway.registry.targets import Targets
from gateway.sandboxes.names import authorize_tool_of
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes
from gateway.secrets.vault import SecretUnusable
from gateway.upstream.connection import Connection
from gateway.upstream.pool import SHARED, Key, Pool


class SandboxConnections:
    def __init__(
        self, pool: Pool, targets: Targets, oauth: OAuth, registry: Registry, sandboxes: Sandboxes
    ) -> None:
        self._pool = pool
        self._targets = targets
        self._oauth = oauth
        self._registry = registry
        self._sandboxes = sandboxes

    def key(self, sandbox: Sandbox, server: Server, client_era: Era) -> Key:
        era, definition = server.era_for(client_era), server.definition
        if definition.shared:
            return Key(SHARED, server.name, era, server.version)
        config = tuple(sandbox.config_for(server).items()) if sandbox.config else ()
        # A session that began under one person's tokens is not carried on under another's.
        own_tokens = bool(
            definition.oauth and self._oauth.has_own_tokens(server, sandbox.token_owner)
        )
        return Key(sandbox.id, server.name, era, (server.version, config, own_tokens))

    def can_reach(self, sandbox: Sandbox, server: Server) -> bool:
        """False for a server that waits for this sandbox's authorization."""
        if server.definition.oauth is None:
            return True
        try:
            return self._oauth.is_authorized(server, _token_owner(sandbox, server))
        except SecretUnusable:
            return False

    def authorize_tools(self) -> set[str]:
        """The names that built-in tools have or would have, which no server's tool may take."""
        return set(filter(None, map(authorize_tool_of, self._registry.servers.values())))

    def live(self, sandbox: Sandbox, server: Server, client_era: Era) -> Connection | None:
        return self._pool.live(self.key(sandbox, server, client_era))

    async def connect(self, sandbox: Sandbox, server: Server, client_era: Era) -> Connection:
        target = partial(
            self._targets.resolve,
            server,
            config=sandbox.config_for(server),
            token_owner=_token_owner(sandbox, server),
        )
        return await self._pool.connect(self.key(sandbox, server, client_era), target)

    def replace(
        self, sandbox: Sandbox, server: Server, client_era: Era, connection: Connection
    ) -> None:
        self._pool.replace(self.key(sandbox, server, client_era), connection)

    def server_of(self, key: Key) -> Server | None:
        """The server, if this key is still how it is reached."""
        server = self._registry.servers.get(key.server)
        if server is None or not server.enabled:
            return None
        if key.owner == SHARED:
            is_current = server.definition.shared and key.version == server.version
        else:
            sandbox = self._sandboxes.by_id(key.owner)
            is_current = sandbox is not None and key == self.key(sandbox, server, key.era)
        return server if is_current else None

    def retire_outdated(self) -> None:
        self._pool.retire(
            lambda key: self._is_revoked(key) or self.server_of(key) is None, self._is_revoked
        )

    def _is_revoked(self, key: Key) -> bool:
        server = self._registry.servers.get(key.server)
        if key.owner == SHARED:
            return server is None or not server.enabled
        sandbox = self._sandboxes.by_id(key.owner)
        return sandbox is None or server not in self._sandboxes.usable_servers(sandbox)


def _token_owner(sandbox: Sandbox, server: Server) -> str | None:
    return None if server.definition.shared else sandbox.token_owner
