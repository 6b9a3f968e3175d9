"""What the gate needs of the built-in tools. They live above it, since they call through it."""

from collections.abc import Mapping
from typing import Protocol

from gateway.gate.context import RequestContext
from gateway.policy.compile.profiles import Profile
from gateway.protocol import Json
from gateway.registry.catalog import Item
from gateway.registry.server import Server
from gateway.sandboxes.sandbox import Sandbox


class BuiltIns(Protocol):
    def offered(
        self, sandbox: Sandbox, profile: Profile, servers: Mapping[str, Server]
    ) -> list[Item]:
        """Those that this sandbox has, before the policy filters them."""

    async def run(
        self, context: RequestContext, name: str, arguments: Json, continued: Json
    ) -> Json:
        """`continued` holds the `requestState` and `inputResponses` of a later round."""
