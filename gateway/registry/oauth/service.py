"""OAuth for the registry."""

from sqlalchemy import Connection

from gateway.audit.log import AuditLog
from gateway.registry.drafts import Draft
from gateway.registry.server import Server
from gateway.secrets.vault import Vault
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.store.snapshot import Snapshot
from gateway.upstream.target import Bearer


class OAuth:
    def __init__(
        self,
        vault: Vault,
        database: Database,
        snapshot: Snapshot,
        log: AuditLog,
        settings: Settings,
    ) -> None:
        pass

    async def detect(self, draft: Draft) -> None:
        """Set the draft's `oauth` if its server asks for it, and clear it if not."""

    def is_authorized(self, server: Server, holder: str | None = None) -> bool:
        """Whether the holder has tokens, or there are those of `mcp auth`. Reads only memory."""
        return False

    async def bearer(self, server: Server, holder: str | None) -> Bearer | None:
        """The holder's own tokens, or else those of `mcp auth`."""
        return None

    def forget(self, connection: Connection, server: Server) -> None:
        """Delete every token of a server that is being removed."""
