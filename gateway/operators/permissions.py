"""Operators, their roles, and the permissions of each role."""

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
    "sandboxes.read_all",
    "sandboxes.manage",
    "sandboxes.assign",
    "policies.read",
    "policies.manage",
    "approvals.decide",
    "freezes.manage",
    "audit.read",
    "metrics.read",
    "gateway.manage",
]
Role = Literal["admin", "operator", "provisioner", "security", "auditor", "monitor", "developer"]

_READ_OWN: set[Permission] = {"mcp_servers.read", "sandboxes.read"}
_READ: set[Permission] = _READ_OWN | {"sandboxes.read_all", "policies.read", "metrics.read"}

PERMISSIONS: dict[Role, set[Permission]] = {
    "admin": set(get_args(Permission)),
    "operator": _READ | {"mcp_servers.manage", "sandboxes.manage"},
    "provisioner": _READ | {"sandboxes.manage", "sandboxes.assign"},
    "security": _READ | {"policies.manage", "approvals.decide", "freezes.manage", "audit.read"},
    "auditor": _READ | {"audit.read"},
    "monitor": {"metrics.read"},
    "developer": _READ_OWN | {"sandboxes.manage"},
}


@dataclass(frozen=True)
class Operator:
    """An authenticated user of the admin API or the console, with their roles and teams."""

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

    def require_local_if_command(self, definition: Definition) -> None:
        """Require `mcp_servers.run_local` if the server runs a command on the gateway's host."""
        if definition.command:
            self.require("mcp_servers.run_local")

    def require_local_for_secrets(self, definition: Definition | None) -> None:
        """Require `mcp_servers.run_local` to change a secret, unless its server is remote.

        An environment variable can make a local server run any code, and a server that has not been
        added yet may turn out to be local.
        """
        if definition is None or not definition.url:
            self.require("mcp_servers.run_local")

    def require_to_change_issuers(self) -> None:
        """An entry of entities/issuers.yaml can name any user."""
        if not self.may("sandboxes.assign"):
            what = "a change to entities/issuers.yaml"
            raise PermissionMissing(self.roles, "sandboxes.assign", what)

    def may_see(self, sandbox: Sandbox) -> bool:
        return self.name in (sandbox.created_by, sandbox.user) or self.may("sandboxes.read_all")

    def require_to_see(self, sandbox: Sandbox) -> None:
        if not self.may_see(sandbox):
            self.require("sandboxes.read_all")

    def may_manage(self, sandbox: Sandbox) -> bool:
        is_own = sandbox.created_by == self.name
        return (is_own or self.may("sandboxes.assign")) and self.may("sandboxes.manage")

    def require_to_create(self, spec: SandboxSpec) -> None:
        """A sandbox's user, teams, profile and tags decide its rights, so they are restricted."""
        self.require("sandboxes.manage")
        is_own = spec.user in (None, "", self.name) and set(spec.teams) <= set(self.teams)
        if not is_own or spec.profile != "default" or spec.tags:
            self.require("sandboxes.assign")

    def with_own_user(self, spec: SandboxSpec) -> SandboxSpec:
        """Leaving the user out would dodge the rules on them, and let them approve own calls."""
        return spec if self.may("sandboxes.assign") else spec.model_copy(update={"user": self.name})

    def require_to_manage(self, sandbox: Sandbox) -> None:
        self.require("sandboxes.manage")
        if not self.may_manage(sandbox):
            self.require("sandboxes.assign")


class PermissionMissing(Forbidden):
    """An operator's roles lack a required permission."""

    def __init__(self, roles: tuple[Role, ...], permission: Permission, what: str = "this") -> None:
        who = f'the role "{" + ".join(roles)}"' if roles else "a user with no role"
        problem = f"{what} needs the permission {permission}, which {who} lacks"
        super().__init__(problem, permission=permission)
