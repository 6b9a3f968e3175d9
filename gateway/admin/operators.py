"""The people and programs that use the admin API."""

import hmac

from msgspec import Struct
from sqlalchemy import Connection

from gateway import clock
from gateway.admin.permissions import PERMISSIONS, Permission, Role
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Forbidden, Unavailable
from gateway.home import Home, read_or_create
from gateway.keys import new_token, token_hash
from gateway.policy import vocabulary
from gateway.policy.vocabulary import Entity
from gateway.registry.server import Definition
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.spec import SandboxSpec
from gateway.store.documents import Documents

OWNER = "owner"


class PermissionMissing(Forbidden):
    def __init__(self, role: Role, permission: Permission) -> None:
        problem = f'this needs the permission {permission}, which the role "{role}" lacks'
        super().__init__(problem, permission=permission)


class Operator(Struct, frozen=True, kw_only=True):
    name: str
    role: Role
    token_hash: str
    created_at: str
    teams: tuple[str, ...] = ()

    @property
    def entity(self) -> Entity:
        return vocabulary.user(self.name, self.teams)

    def may(self, permission: Permission) -> bool:
        return permission in PERMISSIONS[self.role]

    def require(self, permission: Permission) -> None:
        if not self.may(permission):
            raise PermissionMissing(self.role, permission)

    def vet_server(self, definition: Definition) -> None:
        if definition.command:
            self.require("mcp_servers.run_local")

    def require_to_create(self, spec: SandboxSpec) -> None:
        """The policy goes by a sandbox's user, teams and profile, so naming them grants rights."""
        self.require("sandboxes.manage")
        is_own = spec.user in (None, "", self.name) and set(spec.teams) <= set(self.teams)
        if not is_own or spec.profile != "default":
            self.require("sandboxes.assign")

    def require_to_manage(self, sandbox: Sandbox) -> None:
        self.require("sandboxes.manage")
        if sandbox.created_by != self.name:
            self.require("sandboxes.assign")


class Operators:
    def __init__(self, operators: Documents[Operator], log: AuditLog, home: Home) -> None:
        self._operators = operators
        self._log = log
        self._home = home

    def by_token(self, token: str) -> Operator | None:
        wanted = token_hash(token)
        known = self._operators.current.values()
        return next((one for one in known if hmac.compare_digest(one.token_hash, wanted)), None)

    async def ensure_owner(self) -> None:
        """Make the token in the home's file the owner's. Deleting the file thus replaces it."""
        path = self._home.owner_token
        content = read_or_create(path, _new_token_line)
        token = content.decode("utf-8-sig", errors="replace").strip()
        if not token.startswith("cgo_"):
            raise Unavailable(f"{path} does not hold a token; delete it to have a new one made")
        if self.by_token(token):
            return  # Without a write, so that a gateway with a damaged log still starts.
        owner = Operator(
            name=OWNER, role="admin", token_hash=token_hash(token), created_at=clock.timestamp()
        )

        def store(connection: Connection) -> list[Record]:
            stored = self._operators.get(connection, OWNER)
            if stored and stored.token_hash == owner.token_hash:
                return []
            self._operators.put(connection, OWNER, owner)
            details = {"change": "rotated" if stored else "created", "role": owner.role}
            return [records.management("operator_change", "cedargate", OWNER, **details)]

        await self._log.change(store)


def _new_token_line() -> bytes:
    return new_token("cgo").encode() + b"\n"
