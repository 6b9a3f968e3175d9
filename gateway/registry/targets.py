"""Turns a stored definition into what a connection needs."""

from gateway.registry.server import Definition
from gateway.upstream.target import Local, Remote, Target


class Targets:
    async def resolve(self, definition: Definition) -> Target:
        address: Local | Remote
        if definition.url:
            address = Remote(definition.url, definition.transport, http2=definition.http2)
        else:
            address = Local(definition.executable, definition.args, definition.dir)
        return Target(definition.name, address, (), definition.shared, definition.timeout)
