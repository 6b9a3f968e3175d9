"""Fetches a server's listings on a connection that no sandbox uses, and stores them."""

from collections.abc import Mapping

from msgspec import structs
from sqlalchemy import Connection

from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict, GatewayError
from gateway.registry import pins
from gateway.registry.server import Failure, Server, change_record, stored_server
from gateway.registry.status import Statuses
from gateway.registry.targets import Targets
from gateway.settings import Settings
from gateway.store.documents import Documents
from gateway.upstream.failures import NeedsAuth
from gateway.upstream.probe import Probed, probe
from gateway.upstream.process.supervisor import Processes

_REFRESHED_FIELDS = ("listings", "pinned", "unreviewed", "failure")


class ListingRefresher:
    """Keeps a server's stored listings up to date, and accepts changed tools."""

    def __init__(
        self,
        servers: Documents[Server],
        statuses: Statuses,
        targets: Targets,
        processes: Processes,
        log: AuditLog,
        settings: Settings,
    ) -> None:
        self._servers = servers
        self._statuses = statuses
        self._targets = targets
        self._processes = processes
        self._log = log
        self._settings = settings

    async def fetch(
        self, server: Server, token_owner: str | None = None, unstored: Mapping[str, str] = {}
    ) -> Probed | None:
        """List the server, or return None if it is not usable yet. Call only after `register`."""
        if self._statuses.obstacle(server, token_owner, unstored):
            return None
        target = await self._targets.resolve(server, token_owner=token_owner, unstored=unstored)
        return await probe(target, self._processes, self._settings)

    async def refresh(self, name: str, username: str, token_owner: str | None = None) -> None:
        """List a registered server again. A failure is not raised, but becomes its status."""
        server = self._servers.current.get(name)
        # Everyone sees the stored listing, so use a user's own tokens only if there is none yet.
        if server is None or (token_owner and server.listings):
            return
        probed = failure = None
        try:
            probed = await self.fetch(server, token_owner)
        except GatewayError as error:
            # Rejected tokens show as `needs-auth`, not as a failure.
            if not (server.definition.oauth and isinstance(error, NeedsAuth)):
                failure = Failure(error.message, error.details.get("stderr", []))

        def store(connection: Connection) -> list[Record]:
            stored = self._servers.get(connection, name)
            if stored is None or stored.version != server.version:
                return []
            new = pins.with_listing(stored, probed) if probed else stored
            new = structs.replace(new, failure=failure)
            if all(getattr(new, key) == getattr(stored, key) for key in _REFRESHED_FIELDS):
                return []
            self._servers.put(connection, name, new)
            return [change_record("failed" if failure else "listed", new, username)]

        if probed or failure:
            await self._log.change(store)

    async def accept(self, server: Server, digest: str | None, username: str) -> list[str]:
        """Pin the changes that are known now, and no others. Returns the tools' names."""
        if digest is not None and digest != pins.digest_of_changes(server):
            advice = f"look at `cedargate mcp diff {server.name}` again"
            raise Conflict(f"the changes are no longer those that you saw; {advice}")
        await self.refresh(server.name, username)
        if digest is None and not server.unreviewed:
            server = self._servers.current.get(server.name, server)
        names = sorted({tool["name"] for tool in server.unreviewed.values()})

        def store(connection: Connection) -> list[Record]:
            stored = stored_server(self._servers, connection, server.name)
            self._servers.put(connection, server.name, pins.accepted(stored, server.unreviewed))
            shown = [name[:128] for name in names[:100]]
            seen = pins.digest_of_changes(server)
            return [change_record("accepted", stored, username, tools=shown, digest=seen)]

        if names:
            await self._log.change(store)
        return names
