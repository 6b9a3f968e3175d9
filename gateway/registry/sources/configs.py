"""Finds the servers in another client's config, or in a bundle."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import Field

from gateway.errors import GatewayError, InvalidInput
from gateway.protocol import as_object
from gateway.registry import drafts
from gateway.registry.drafts import Draft
from gateway.registry.server import Definition
from gateway.registry.sources.documents import read_json, shown, validated
from gateway.registry.sources.entries import Translation
from gateway.registry.spec import ServerSpec
from gateway.text import check_name

_MAX_ENTRIES = 200


class ImportedSpec(ServerSpec):
    """A server to register that was read from a config."""

    public_only: bool = Field(False, description="The config came from a public server.")
    notes: list[str] = Field(default=[])


@contextmanager
def about_entry(name: str) -> Iterator[None]:
    """Prefix any error with the name of the config's entry."""
    try:
        yield
    except GatewayError as error:
        error.message = f'entry "{shown(name)}": {error.message}'
        error.args = (error.message,)
        raise


def read_config(text: str, folder: str | None, **options: bool) -> list[ImportedSpec]:
    """`folder` is the project that the config belongs to. `options` apply to every server."""
    entries, is_opencode = _entries(read_json(text, "the config"))
    if not entries:
        raise InvalidInput("the config holds no servers")
    if len(entries) > _MAX_ENTRIES:
        raise InvalidInput(f"the config holds more than {_MAX_ENTRIES} servers; split it")
    specs: dict[str, ImportedSpec] = {}
    for name, entry in entries:
        with about_entry(name):
            if check_name("server", name) in specs:
                raise InvalidInput("the name is given twice")
            fields = Translation(name, folder, is_opencode=is_opencode).fields(entry)
            specs[name] = validated(ImportedSpec, fields | options, "it")
    return list(specs.values())


def precheck(spec: ServerSpec, check_permission: Callable[[Definition], None]) -> None:
    """Run the registry's checks in advance, so that an error can name its entry."""
    draft = Draft(Definition(name=spec.name, identity_url="", command=spec.command or ""))
    with about_entry(spec.name):
        drafts.check_address(spec, is_new=True)
        check_permission(draft.definition)
        draft.change(url=spec.url)
        try:
            if spec.command:
                draft.point_at_command(spec.command, spec.args, spec.dir)
        except InvalidInput as error:  # Its message quotes the command, which may hold a token.
            in_folder = error.details["field"] == "dir"
            problem = "folder does not exist" if in_folder else "command is not a program"
            raise InvalidInput(f"its {problem} on the gateway's host") from None
        drafts.apply_options(draft, spec)


def _entries(document: Any) -> tuple[list[tuple[str, Any]], bool]:
    if isinstance(document, list):
        return [
            (_name_in(entry, position), entry) for position, entry in enumerate(document, 1)
        ], False
    top = {key.lower(): value for key, value in as_object(document).items()}
    found = [key for key in ("mcpservers", "servers", "mcp") if key in top]
    if len(found) != 1 or not isinstance(servers := top[found[0]], dict):
        raise InvalidInput(
            'the config must hold exactly one object "mcpServers", "servers" or "mcp", '
            "or be an array of {name, url} and {name, command, args}"
        )
    nested = servers.get("servers") if found == ["mcp"] else None
    if isinstance(nested, dict) and all(isinstance(entry, dict) for entry in nested.values()):
        # Both OpenCode 2 and VS Code's settings.json keep them here.
        kinds = [entry.get("type") for entry in nested.values()]
        return list(nested.items()), "local" in kinds or "remote" in kinds
    return list(servers.items()), found == ["mcp"]


def _name_in(entry: Any, position: int) -> str:
    name = {key.lower(): value for key, value in as_object(entry).items()}.get("name")
    if not isinstance(name, str):
        raise InvalidInput(f'entry {position} of the bundle has no "name"')
    return name
