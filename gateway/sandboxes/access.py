"""Says whether a server may be attached to a sandbox. The policy cannot relax any of this."""

from gateway.policy.profiles import Profile
from gateway.registry.server import Server
from gateway.sandboxes.sandbox import Sandbox


def obstacle(sandbox: Sandbox, profile: Profile | None, server: Server) -> str | None:
    """Why this sandbox cannot use this server, or None if it can."""
    if not server.enabled:
        return f'server "{server.name}" is disabled'
    if profile is None:
        return f'the policy in force has no profile "{sandbox.profile}"'
    if not profile.admits(server.name):
        return f'profile "{sandbox.profile}" does not admit server "{server.name}"'
    repos = server.definition.repos
    if repos and not set(repos) & set(sandbox.repos):
        return f'server "{server.name}" is out of scope: it is for other repositories'
    return None


def is_dynamic(sandbox: Sandbox, profile: Profile | None) -> bool:
    """Whether the agent may attach servers. A policy that makes its profile static ends that."""
    return sandbox.mode == "dynamic" and profile is not None and profile.mode == "dynamic"
