"""Reads the Add Server and Edit forms."""

import shlex
from collections.abc import Collection
from itertools import zip_longest
from typing import Any

from gateway.console.routing import Form, PageRequest
from gateway.errors import InvalidInput
from gateway.registry.server import Definition, Server
from gateway.registry.spec import ServerSpec, ServerUpdate

_NOTHING_STORED = Definition(name="", identity_url="")


def filled_from(server: Server) -> Form:
    """Stored headers and variables give only their names."""
    definition = server.definition
    return Form(
        [
            ("revision", str(server.revision)),
            ("description", definition.description),
            ("kind", "local" if definition.command else "remote"),
            ("command", command_line_of(definition)),
            ("dir", definition.dir or ""),
            ("url", _url(definition)),
            ("scope", "selected" if definition.repos else "all"),
            ("repos", "\n".join(definition.repos)),
            *(("env_name", name) for name in definition.env),
            *(("headers_name", name) for name in definition.headers),
        ]
    )


def new_server(visit: PageRequest) -> ServerSpec:
    return ServerSpec(name=visit.text("name"), **_changes(visit, _NOTHING_STORED))


def update_of(visit: PageRequest, stored: Definition) -> ServerUpdate:
    fields = _changes(visit, stored) | {"revision": visit.text("revision")}
    return ServerUpdate.model_validate(fields)


def _changes(visit: PageRequest, stored: Definition) -> dict[str, Any]:
    """Only what differs is sent on, so that an edit of the description restarts nothing."""
    fields: dict[str, Any] = {"description": visit.text("description"), "repos": _repos(visit)}
    if visit.text("kind") == "remote":
        if not (url := visit.text("url")):
            raise InvalidInput("give the server's URL", field="url")
        changes = {
            "url": url != _url(stored) and url,
            "headers": _rows(visit, "headers", stored.headers),
        }
    else:
        changes = {"env": _rows(visit, "env", stored.env)}
        line = visit.text("command").replace("\r\n", "\n")  # Browsers send CRLF.
        if not line or line != command_line_of(stored):
            words = _words(line)
            fields |= {"command": words[0], "args": words[1:]}
        if (folder := visit.text("dir") or None) != stored.dir:
            fields["dir"] = folder
    return fields | {name: value for name, value in changes.items() if value}


def _words(command_line: str) -> list[str]:
    try:
        words = shlex.split(command_line.replace(" \\\n", " "))  # As a shell continues a line.
    except ValueError as error:
        raise InvalidInput(
            f"the command line is not whole: {str(error).lower()}", field="command"
        ) from None
    if not words:
        raise InvalidInput("give the command that starts the server", field="command")
    return words


def _repos(visit: PageRequest) -> list[str]:
    if visit.text("scope") != "selected":
        return []
    if not (repos := visit.names("repos")):
        raise InvalidInput("name at least one repository, or choose all", field="repos")
    return repos


def _rows(visit: PageRequest, field: str, stored: Collection[str]) -> dict[str, str | None]:
    """A stored row with no new value is kept, and one that is gone is removed."""
    names = [name.strip() for name in visit.texts(f"{field}_name")]
    rows: dict[str, str | None] = {}
    for name, value in zip_longest(names, visit.texts(f"{field}_value"), fillvalue=""):
        if name and names.count(name) > 1:
            raise InvalidInput(f"{name[:80]} is given twice", field=field)
        if bool(name) != bool(value) and name not in stored:
            raise InvalidInput("each row needs both a name and a value", field=field)
        if value:
            rows[name] = value
    kept = {name.lower() for name in rows} if field == "headers" else set()
    return {name: None for name in stored if name not in names and name.lower() not in kept} | rows


def command_line_of(definition: Definition) -> str:
    return shlex.join([definition.command, *definition.args]) if definition.command else ""


def _url(definition: Definition) -> str:
    return definition.url or (definition.image and definition.source) or ""
