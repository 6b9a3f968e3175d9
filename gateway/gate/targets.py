"""Works out how a server is started or reached for one sandbox."""

from collections.abc import Callable

from gateway.errors import Forbidden
from gateway.registry.confinement import tags as tagging
from gateway.registry.registration import Registrations
from gateway.registry.server import Server
from gateway.registry.targets import Targets
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes
from gateway.secrets.masking import Masker
from gateway.upstream.failures import ServerFailure
from gateway.upstream.target import Target


class SandboxTargets:
    """Fills in a sandbox's config, tags and tokens."""

    def __init__(
        self,
        targets: Targets,
        registrations: Registrations,
        sandboxes: Sandboxes,
        masker: Callable[[], Masker],
    ) -> None:
        self._targets = targets
        self._registrations = registrations
        self._sandboxes = sandboxes
        self._masker = masker

    def tags_for(self, sandbox: Sandbox, server: Server) -> tuple[tuple[str, str], ...]:
        """The sandbox's tags that this server uses, as they were set."""
        if not (keys := server.definition.tag_roots):
            return ()
        tags = self._sandboxes.tags_of(sandbox)
        return tuple((key, str(tags[key])) for key in keys if key in tags)

    async def resolve(self, sandbox: Sandbox, server: Server) -> Target:
        definition, config = server.definition, sandbox.config_for(server)
        if folders := tagging.resolve(definition, dict(self.tags_for(sandbox, server))):
            teams = self._sandboxes.own_teams(sandbox)
            try:
                await self._registrations.require_allowed_for_sandbox(
                    definition, config, folders, teams, sandbox.who, self._masker()
                )
            except Forbidden as denial:
                problem = f"cannot start with this sandbox's tags: {denial.message}"
                raise ServerFailure(server.name, problem) from None
        return await self._targets.resolve(
            server,
            config=config,
            token_owner=token_owner_for(sandbox, server),
            tags=folders,
            who={} if definition.shared else sandbox.who,
        )


def token_owner_for(sandbox: Sandbox, server: Server) -> str | None:
    return None if server.definition.shared else sandbox.token_owner
