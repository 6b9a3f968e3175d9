"""Which role may do what."""

from typing import Literal, get_args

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
