"""Which role may do what.

Somebody who uses the admin API or the console, and what they may do.
"""

from dataclasses import dataclass
from typing import Literal, get_args

from gateway.errors import Forbidden
from gateway.policy import vocabulary
from gateway.policy.vocabulary import Entity
from gateway.registry.server import Definition
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.spec import SandboxSpec

Permission = Literal[
    "mcp_servers.read",
    "mcp_servers.manage",
    "mcp_servers.run_local",
    "sandboxes.read",
    "sandboxes.manage",
    "sandboxes.assign",
    "policies.read",
    "policies.manage",
    "approvals.decide",
    "audit.read",
    "metrics.read",
    "gateway.manage",
]
Role = Literal["admin", "operator", "provisioner", "security", "auditor", "monitor"]

_READ: set[Permission] = {"mcp_servers.read", "sandboxes.read", "policies.read", "metrics.read"}

PERMISSIONS: dict[Role, set[Permission]] = {
    "admin": set(get_args(Permission)),
    "operator": _READ | {"mcp_servers.manage", "sandboxes.manage"},
    "provisioner": _READ | {"sandboxes.manage", "sandboxes.assign"},
    "security": _READ | {"policies.manage", "approvals.decide", "audit.read"},
    "auditor": _READ | {"audit.read"},
    "monitor": {"metrics.read"},
}


class PermissionMissing(Forbidden):
    def __init__(self, roles: tuple[Role, ...], permission: Permission) -> None:
        holder = f'the role "{" + ".join(roles)}"' if roles else "a user with no role"
        problem = f"this needs the permission {permission}, which {holder} lacks"
        super().__init__(problem, permission=permission)


@dataclass(frozen=True)
class Operator:
    name: str
    roles: tuple[Role, ...]
    teams: tuple[str, ...] = ()

    @property
    def entity(self) -> Entity:
        return vocabulary.user(self.name, self.teams)

    def may(self, permission: Permission) -> bool:
        return any(permission in PERMISSIONS[role] for role in self.roles)

    def require(self, permission: Permission) -> None:
        if not self.may(permission):
            raise PermissionMissing(self.roles, permission)

    def vet_server(self, definition: Definition) -> None:
        if definition.command:
            self.require("mcp_servers.run_local")

    def vet_secrets_of(self, definition: Definition | None) -> None:
        """A local server's variable can make it run any code. One not yet added may be local."""
        if definition is None or not definition.url:
            self.require("mcp_servers.run_local")

    def may_manage(self, sandbox: Sandbox) -> bool:
        is_in_reach = sandbox.created_by == self.name or self.may("sandboxes.assign")
        return is_in_reach and self.may("sandboxes.manage")

    def require_to_create(self, spec: SandboxSpec) -> None:
        """The policy goes by a sandbox's user, teams and profile, so naming them grants rights."""
        self.require("sandboxes.manage")
        is_own = spec.user in (None, "", self.name) and set(spec.teams) <= set(self.teams)
        if not is_own or spec.profile != "default":
            self.require("sandboxes.assign")

    def require_to_manage(self, sandbox: Sandbox) -> None:
        self.require("sandboxes.manage")
        if not self.may_manage(sandbox):
            self.require("sandboxes.assign")
