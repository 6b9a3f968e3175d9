"""Turns a definition into what a connection needs: secrets, config values and tokens filled in."""

from collections.abc import Mapping

from gateway.errors import InvalidInput
from gateway.registry import checks, placeholders
from gateway.registry.confinement.service import Confinements
from gateway.registry.npx.cache import NpxCache
from gateway.registry.npx.command import parse as parse_npx
from gateway.registry.oauth.service import OAuth
from gateway.registry.server import Definition, Server
from gateway.secrets.vault import Vault
from gateway.settings import Settings
from gateway.upstream.target import Local, Remote, Target


class Targets:
    """Builds the `Target` that a connection to a server is opened with."""

    def __init__(
        self, vault: Vault, oauth: OAuth, npx: NpxCache, confinements: Confinements | None = None
    ) -> None:
        self._vault = vault
        self._oauth = oauth
        self._npx = npx
        self._confinements = confinements or Confinements(Settings())

    async def resolve(
        self,
        server: Server,
        *,
        config: Mapping[str, str] = {},
        token_owner: str | None = None,
        unstored: Mapping[str, str] = {},
        tags: Mapping[str, str] = {},
        who: Mapping[str, str] = {},
    ) -> Target:
        """Prefers the OAuth tokens of `token_owner`. `unstored` holds a draft's secrets.

        `tags` gives a checked folder for each tag root, and `who` names the sandbox in records.
        """
        definition = server.definition
        if definition.image:
            raise InvalidInput(cannot_run(definition))
        if definition.tag_roots.keys() - tags.keys():
            raise InvalidInput(f'server "{definition.name}" needs the tags of a sandbox')
        secrets = {
            name: unstored.get(name) or self._vault.reveal(name, definition.destination)
            for name in definition.secret_names()
        }
        filled = fill_values(definition, secrets, config, tags)
        in_address = address_values(definition, secrets)
        address: Local | Remote
        if definition.url:
            bearer = await self._oauth.bearer(server, token_owner) if definition.oauth else None
            address = Remote(
                placeholders.fill_url(definition.url, in_address),
                definition.transport,
                filled,
                definition.http2,
                definition.public_only and not definition.skip_ssrf_check,
                bearer,
            )
        else:
            address = Local(
                definition.executable,
                definition.filled_args(config, in_address, tags),
                definition.dir and placeholders.fill_folder(definition.dir, tags),
                filled,
                confinement=self._confinements.for_process(definition, tags, secrets.values(), who),
            )
            unmasked = [
                name
                for name, template in definition.plain_env.items()
                if not placeholders.secrets_in(template)
            ]
            # Installs are logged by package, so one that a secret names is left to npx.
            if parse_npx(definition.executable, definition.filled_args(config)):
                address = await self._npx.prepare(definition.name, address, unmasked)
        masked = tuple(secrets.values())
        return Target(definition.name, address, masked, definition.shared, definition.timeout)


def fill_values(
    definition: Definition,
    secrets: Mapping[str, str],
    config: Mapping[str, str],
    tags: Mapping[str, str] = {},
) -> dict[str, str]:
    """The headers or variables, with placeholders expanded. Raises if a result is not valid."""
    values = definition.config_keys | dict(config)
    check = checks.check_header_value if definition.url else checks.check_variable_value

    def secret(short_name: str) -> str:
        return secrets.get(definition.secret_name(short_name), "")

    return {
        name: check(name, placeholders.fill(template, secret, values.__getitem__, tags))
        for name, template in definition.templates.items()
    }


def address_values(definition: Definition, secrets: Mapping[str, str]) -> dict[str, str]:
    """The secrets of the URL or arguments, by short name. Raises if one is not valid there."""
    values = {
        name: secrets.get(definition.secret_name(name), "") for name in definition.address_secrets
    }
    if definition.command and any("\0" in value for value in values.values()):
        raise InvalidInput("a secret in an argument cannot hold a NUL character", field="value")
    return values


def cannot_run(definition: Definition) -> str:
    return f'server "{definition.name}" is an image, and runs only if it is added with --local'
