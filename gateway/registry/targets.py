"""Turns a definition into what a connection needs: secrets, config values and tokens filled in."""

from collections.abc import Mapping

from gateway.errors import InvalidInput
from gateway.registry import checks, placeholders
from gateway.registry.npx.cache import NpxCache
from gateway.registry.oauth.service import OAuth
from gateway.registry.server import Definition, Server
from gateway.secrets.vault import Vault
from gateway.upstream.target import Local, Remote, Target


class Targets:
    """Builds the `Target` that a connection to a server is opened with."""

    def __init__(self, vault: Vault, oauth: OAuth, npx: NpxCache) -> None:
        self._vault = vault
        self._oauth = oauth
        self._npx = npx

    async def resolve(
        self,
        server: Server,
        *,
        config: Mapping[str, str] = {},
        token_owner: str | None = None,
        unstored: Mapping[str, str] = {},
    ) -> Target:
        """Prefers the OAuth tokens of `token_owner`. `unstored` holds a draft's secrets."""
        definition = server.definition
        if definition.image:
            raise InvalidInput(cannot_run(definition))
        secrets = {
            name: unstored.get(name) or self._vault.reveal(name, definition.destination)
            for name in definition.secret_names()
        }
        filled = fill_values(definition, secrets, config)
        address: Local | Remote
        if definition.url:
            bearer = await self._oauth.bearer(server, token_owner) if definition.oauth else None
            address = Remote(
                definition.url,
                definition.transport,
                filled,
                definition.http2,
                definition.public_only and not definition.skip_ssrf_check,
                bearer,
            )
        else:
            local = Local(
                definition.executable, definition.filled_args(config), definition.dir, filled
            )
            unmasked = [
                name
                for name, template in definition.plain_env.items()
                if not placeholders.secrets_in(template)
            ]
            address = await self._npx.prepare(definition.name, local, unmasked)
        masked = tuple(secrets.values())
        return Target(definition.name, address, masked, definition.shared, definition.timeout)


def fill_values(
    definition: Definition, secrets: Mapping[str, str], config: Mapping[str, str]
) -> dict[str, str]:
    """The headers or variables, with placeholders expanded. Raises if a result is not valid."""
    values = definition.config_keys | dict(config)
    check = checks.check_header_value if definition.url else checks.check_variable_value

    def secret(short_name: str) -> str:
        return secrets.get(definition.secret_name(short_name), "")

    return {
        name: check(name, placeholders.fill(template, secret, values.__getitem__))
        for name, template in definition.templates.items()
    }


def cannot_run(definition: Definition) -> str:
    return f'server "{definition.name}" is an image, and runs only if it is added with --local'
