"""Which built-in tools a sandbox has, and which code runs each."""

from collections.abc import Mapping

from gateway import protocol
from gateway.builtins import definitions
from gateway.builtins.calling import CallingTools
from gateway.builtins.definitions import as_result
from gateway.builtins.servers import ServerTools
from gateway.errors import GatewayError, Unavailable
from gateway.fairness import current_account
from gateway.gate.context import RequestContext
from gateway.gate.views import Views
from gateway.policy import vocabulary
from gateway.policy.compile.profiles import Profile
from gateway.protocol import Json
from gateway.registry.catalog import Item
from gateway.registry.server import Server
from gateway.sandboxes.names import authorize_tool_of
from gateway.sandboxes.sandbox import Sandbox, is_dynamic


def _item(definition: Json, counts_as: str = "", server: str = "") -> Item:
    name = definition["name"]
    return Item(server, name, definition, vocabulary.primordial(counts_as or name))


_ALWAYS = [_item(definitions.CODE_MODE), _item(definitions.EXEC)]
_DYNAMIC = [_item(definitions.ADD), _item(definitions.CONFIG_SET), _item(definitions.FIND)]


class BuiltInTools:
    """Checks the arguments of an authorized call to a built-in tool, and runs it."""

    def __init__(self, views: Views, servers: ServerTools, calling: CallingTools) -> None:
        self._views = views
        self._servers = servers
        self._calling = calling
        self._simple = {
            "mcp-find": servers.find,
            "mcp-add": servers.add,
            "mcp-config-set": servers.set_config,
            "code-mode": calling.make_script_tool,
        }

    @staticmethod
    def offered(sandbox: Sandbox, profile: Profile, servers: Mapping[str, Server]) -> list[Item]:
        """The built-in tools that this sandbox has, before the policy filters them."""
        fixed = _ALWAYS + _DYNAMIC if is_dynamic(sandbox, profile) else _ALWAYS
        scripts = [
            _item(definitions.script_tool(name, tools), counts_as="code-mode")
            for name, tools in sandbox.scripts.items()
        ]
        authorizers = [
            _item(definitions.authorize_tool(name, server.name), server=server.name)
            for server in servers.values()
            if (name := authorize_tool_of(server))
        ]
        return [*authorizers, *sorted(fixed, key=lambda item: item.name), *scripts]

    async def run(
        self, context: RequestContext, name: str, arguments: Json, continued: Json
    ) -> Json:
        await current_account().turn()  # One commit releases many calls at once.
        view = await self._views.of(context.sandbox.id, context.era)
        context = context.with_sandbox(view.sandbox)
        if (item := view.built_ins.get(name)) is None:
            return protocol.tool_error(f"{name} is no longer available to this sandbox")
        try:
            definitions.check_arguments(item.definition, arguments)
            if name == "mcp-exec":
                return await self._calling.execute(context, arguments, continued)
            if name in view.sandbox.scripts:
                return await self._calling.run_script(context, name, arguments)
            if item.server:
                return as_result(await self._servers.authorize(context, view.servers[item.server]))
            return as_result(await self._simple[name](context, arguments))
        except Unavailable:
            raise
        except GatewayError as error:
            return protocol.tool_error(error.message)
