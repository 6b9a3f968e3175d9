"""Reads another client's config, or a bundle, as servers to register."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from pydantic import Field

from gateway.errors import GatewayError, InvalidInput
from gateway.registry import checks, drafts
from gateway.registry.drafts import Draft
from gateway.registry.server import Definition
from gateway.registry.sources import docker_catalog
from gateway.registry.sources.documents import read_any, shown, validated
from gateway.registry.sources.entries import Translation, has_address
from gateway.registry.sources.layouts import Found, Layout
from gateway.registry.sources.manifest import is_manifest
from gateway.registry.spec import CopiedSpec, ServerSpec
from gateway.text import check_name

_MAX_ENTRIES = 200


class ImportedSpec(CopiedSpec):
    """A server to register that was read from a config."""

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
    document = read_any(text, "the config")
    if is_manifest(document) or docker_catalog.is_entry(document):
        kind = "a server.json manifest" if is_manifest(document) else "Docker's server.yaml"
        problem = f"the config holds no servers: it is {kind}"
        raise InvalidInput(f"{problem}, so give its URL to `mcp add NAME --url`")
    layout = Layout(document)
    if not layout.servers:
        raise _no_servers(document, layout.notes)
    servers = _without_copies(layout.servers, layout.notes)
    if len(servers) > _MAX_ENTRIES:
        raise InvalidInput(f"the config holds more than {_MAX_ENTRIES} servers; split it")
    specs = []
    for found, name in zip(servers, _valid_names(servers), strict=True):
        with about_entry(found.name):
            specs.append(validated(ImportedSpec, _fields(found, name, folder) | options, "it"))
    specs[0].notes += [f"elsewhere in the config: {note}" for note in layout.notes]
    return specs


def precheck(spec: ServerSpec, check_permission: Callable[[Definition], None]) -> None:
    """Run the registry's checks in advance, so that an error can name its entry."""
    draft = Draft(Definition(name=spec.name, identity_url="", command=spec.command or ""))
    with about_entry(spec.name):
        drafts.check_address(spec, is_new=True)
        check_permission(draft.definition)
        draft.change(url=spec.url)
        try:
            if spec.command:
                checks.find_executable(spec.command, spec.args, spec.dir)
        except InvalidInput as error:  # Its message quotes the command, which may hold a token.
            in_folder = error.details["field"] == "dir"
            problem = "folder does not exist" if in_folder else "command is not a program"
            raise InvalidInput(f"its {problem} on the gateway's host") from None
        if spec.command:
            draft.point_at_command(spec.command, spec.args, spec.dir)
        drafts.apply_options(draft, spec)


def _fields(found: Found, name: str, folder: str | None) -> dict[str, Any]:
    notes = [] if name == found.name else [f'"{shown(found.name)}" is named "{name}" here']
    if found.project:
        notes.append(f"it was for the project {shown(found.project)}; --repo restricts it here")
        if folder and os.path.isdir(found.project):  # noqa: PTH112 (Path.is_dir can raise)
            folder = found.project
    fields = Translation(name, folder, is_opencode=found.is_opencode).fields(found.entry)
    disabled = fields["disabled"] or found.disabled
    return fields | {"disabled": disabled, "notes": [*notes, *fields["notes"]]}


def _without_copies(servers: list[Found], notes: list[str]) -> list[Found]:
    """A server that several lists define alike is imported once."""
    places = Counter((found.path, found.name) for found in servers)
    distinct: dict[tuple[str, str], Found] = {}
    for found in servers:
        if places[found.path, found.name] > 1:
            raise InvalidInput(f'entry "{shown(found.name)}": the name is given twice')
        if distinct.setdefault((found.name, repr(found.entry)), found) is not found:
            place = ".".join(map(shown, found.path))
            notes.append(f'"{shown(found.name)}" is the same under {place}, and is imported once')
    return list(distinct.values())


def _valid_names(servers: list[Found]) -> list[str]:
    """A distinct name for each. One that is valid as written is never taken by a changed one."""
    written = {found.name for found in servers}
    names: list[str] = []
    for found in servers:
        letters = unicodedata.normalize("NFKD", found.name).encode("ascii", "ignore").decode()
        stem = re.sub(r"[^\w.-]+", "-", letters).strip(".-")[:60] or "server"
        name = found.name if _is_valid(found.name) else stem
        numbered = (f"{stem}-{number}" for number in count(2))
        while name in names or (name != found.name and name in written):
            name = next(numbered)
        names.append(name)
    return names


def _is_valid(name: str) -> bool:
    try:
        return bool(check_name("server", name))
    except InvalidInput:
        return False


def _no_servers(document: Any, notes: list[str]) -> InvalidInput:
    if has_address(document):
        notes = ['it is one entry with no name, so wrap it as {"NAME": ...}']
    expected = 'they go under "mcpServers", "servers", "mcp", "mcp_servers" or "context_servers"'
    return InvalidInput(f"the config holds no servers: {'; '.join(notes) or expected}")
