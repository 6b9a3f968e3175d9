"""Reads the Add Server and Edit forms."""

import shlex
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import zip_longest
from typing import Any

from gateway.console import confinement_form, oauth_form
from gateway.console.routing import Form, PageRequest
from gateway.errors import InvalidInput
from gateway.registry.checks import is_credential_header
from gateway.registry.server import Definition, OAuthOptions, Server
from gateway.registry.spec import ServerSpec, ServerUpdate

ROW_FIELDS = ("env", "plain_env", "headers", "plain_headers")
_EMPTY_DEFINITION = Definition(name="", identity_url="")


def filled_from(server: Server) -> Form:
    """The edit form for a server. Sealed headers and variables give only their names."""
    definition = server.definition
    return Form(
        [
            ("identity", server.id),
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
            *(("plain_env_name", name) for name in definition.plain_env),
            *(("plain_env_value", value) for value in definition.plain_env.values()),
            *(("plain_headers_name", name) for name in definition.plain_headers),
            *(("plain_headers_value", value) for value in definition.plain_headers.values()),
            *confinement_form.filled_from(definition),
            *oauth_form.filled_from(definition.oauth or OAuthOptions()),
        ]
    )


def plain_rows_of(form: Form) -> dict[str, list[tuple[str, str]]]:
    """The rows to show in each plain field. A credential typed there is not sent back."""
    return {
        "plain_env": rows_of(form, "plain_env"),
        "plain_headers": [
            (name, "" if is_credential_header(name) else value)
            for name, value in rows_of(form, "plain_headers")
        ],
    }


def new_server(request: PageRequest) -> ServerSpec:
    return ServerSpec(name=request.text("name"), **_changes(request, _EMPTY_DEFINITION))


def update_of(request: PageRequest, stored: Definition) -> ServerUpdate:
    fields = _changes(request, stored) | {"revision": request.text("revision")}
    if named := {name: secret_text(text) for name, text in rows_of(request.form, "secret") if text}:
        fields["secrets"] = named
    return ServerUpdate.model_validate(fields)


def secret_text(typed: str) -> str:
    """Several lines are kept whole. A single line loses a line break that was pasted with it."""
    text = with_line_feeds(typed)
    return text if "\n" in text.strip("\n") else text.strip("\n")


def _changes(request: PageRequest, stored: Definition) -> dict[str, Any]:
    """Only the fields that differ, so that an edit restarts no more than it must."""
    fields: dict[str, Any] = {}
    description = with_line_feeds(request.text("description"))
    if description != with_line_feeds(stored.description).strip():
        fields["description"] = description
    if (repos := _repos(request)) != list(stored.repos):
        fields["repos"] = repos
    if request.text("kind") == "remote":
        if not (url := request.text("url")):
            raise InvalidInput("give the server's URL", field="url")
        changes = {
            "url": url != _url(stored) and url,
            "headers": _rows(request, "headers", stored.headers),
            "plain_headers": _plain_rows(request, "plain_headers", stored.plain_headers),
            "transport": request.text("transport"),
        }
        fields |= oauth_form.changes(request, stored.oauth or OAuthOptions())
    else:
        changes = {
            "env": _rows(request, "env", stored.env),
            "plain_env": _plain_rows(request, "plain_env", stored.plain_env),
        }
        line = with_line_feeds(request.text("command"))
        if not line or line != with_line_feeds(command_line_of(stored)):
            words = _words(line)
            fields |= {"command": words[0], "args": words[1:]}
        if (folder := request.text("dir") or None) != stored.dir:
            fields["dir"] = folder
        fields |= confinement_form.changes(request, stored)
    return fields | {name: value for name, value in changes.items() if value}


def _words(command_line: str) -> list[str]:
    try:
        words = shlex.split(command_line.replace(" \\\n", " "))  # As a shell continues a line.
    except ValueError as error:
        raise InvalidInput(
            f"the command line cannot be parsed: {str(error).lower()}", field="command"
        ) from None
    if not words:
        raise InvalidInput("give the command that starts the server", field="command")
    return words


def _repos(request: PageRequest) -> list[str]:
    if request.text("scope") != "selected":
        return []
    if not (repos := request.names("repos")):
        raise InvalidInput("name at least one repository, or choose all", field="repos")
    return repos


def _rows(request: PageRequest, field: str, stored: Collection[str]) -> dict[str, str | None]:
    """The changes to sealed values. A stored row with no new value is kept."""
    rows = [(name, secret_text(value)) for name, value in rows_of(request.form, field)]
    _refuse_repeats(rows, field)
    if any(bool(name) != bool(value) and name not in stored for name, value in rows):
        raise InvalidInput("each row needs both a name and a value", field=field)
    return _with_removals({name: value for name, value in rows if value}, rows, stored, field)


def _plain_rows(
    request: PageRequest, field: str, stored: Mapping[str, str]
) -> dict[str, str | None]:
    """The changes to plain values. The form holds every value, so an empty one means empty."""
    rows = rows_of(request.form, field)
    _refuse_repeats(rows, field)
    if any(value and not name for name, value in rows):
        raise InvalidInput("each row needs a name", field=field)
    changed = {
        name: with_line_feeds(value)
        for name, value in rows
        if name and (name not in stored or with_line_feeds(value) != with_line_feeds(stored[name]))
    }
    return _with_removals(changed, rows, stored, field)


def rows_of(form: Form, field: str) -> list[tuple[str, str]]:
    """Each row's name and value, as they were posted."""
    names = (name.strip() for name in form.getlist(f"{field}_name"))
    return list(zip_longest(names, form.getlist(f"{field}_value"), fillvalue=""))


def _refuse_repeats(rows: list[tuple[str, str]], field: str) -> None:
    for name, count in Counter(name for name, _ in rows).items():
        if name and count > 1:
            raise InvalidInput(f"{name[:80]} is given twice", field=field)


def _with_removals(
    changed: Mapping[str, str], rows: list[tuple[str, str]], stored: Collection[str], field: str
) -> dict[str, str | None]:
    """Add None for each stored row that is gone, except a header whose letter case changed."""
    names = {name for name, _ in rows}
    replaced = {name.lower() for name in changed} if field.endswith("headers") else set()
    gone = (name for name in stored if name not in names and name.lower() not in replaced)
    return {**dict.fromkeys(gone), **changed}


def with_line_feeds(text: str) -> str:
    """Browsers send every line break as CRLF."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def command_line_of(definition: Definition) -> str:
    """As it is typed, so that an edit does not turn a `${x}` that is text into a secret."""
    return shlex.join([definition.command, *definition.typed_args]) if definition.command else ""


def _url(definition: Definition) -> str:
    return definition.url or (definition.image and definition.source) or ""
