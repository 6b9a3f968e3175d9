"""Translates one entry of another client's config into the fields of a server."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field

from gateway.errors import InvalidInput
from gateway.registry.sources.documents import ForeignModel, shown, validated
from gateway.registry.sources.inputs import Piece, Wanted, template_of, wanted_in

_PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}")
_OPENCODE_PLACEHOLDER = re.compile(r"\{((?:env|file):[^{}]+)\}")
_SECRET = re.compile(r"(?:input|env|file):(.+)|([A-Za-z_][A-Za-z0-9_]*)")
_WITH_DEFAULT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*):-(.*)", re.DOTALL)
_EDITOR_VARIABLE = re.compile(r"workspace[A-Z].*|(?:relativeF|f)ile(?:[A-Z].*)?|cwd|execPath")
_SYNONYMS = {"environment": "env", "serverurl": "url", "httpurl": "url"}

Values = dict[str, str | bool | None]


class _OAuth(ForeignModel):
    client_id: str | None = None
    client_secret: str | None = None
    scope: str | list[str] | None = Field(None, validation_alias=AliasChoices("scope", "scopes"))
    callback_port: int | None = None


class _Entry(ForeignModel):
    command: str | list[str] = Field(default=[])
    args: list[str] | None = None
    cwd: str | None = None
    env: Values | None = None
    url: str | None = None
    headers: Values | None = None
    oauth: _OAuth | bool | None = None
    description: str = ""
    enabled: bool = True
    disabled: bool = False


class Translation:
    """Converts one config entry to `ServerSpec` fields, and collects notes about it."""

    def __init__(self, name: str, folder: str | None, *, is_opencode: bool) -> None:
        self._name = name
        self._folder = folder
        self._placeholder = _OPENCODE_PLACEHOLDER if is_opencode else _PLACEHOLDER
        self._notes: list[str] = []

    def fields(self, given: Any) -> dict[str, Any]:
        entry = self._read(given)
        fields: dict[str, Any] = {
            "name": self._name,
            "description": entry.description,
            "disabled": entry.disabled or not entry.enabled,
            "env": self._templates(entry.env),
            "headers": self._templates(entry.headers),
        }
        if entry.url:
            fields["url"] = self._text(entry.url, "URL")
        if entry.command:
            words = [entry.command] if isinstance(entry.command, str) else entry.command
            line = [self._text(word, "command line") for word in (*words, *(entry.args or ()))]
            fields |= {"command": line[0], "args": line[1:], "dir": self._folder}
            if entry.cwd:
                fields["dir"] = str(Path(self._folder or "", self._text(entry.cwd, "folder")))
        if isinstance(entry.oauth, _OAuth):
            fields |= self._oauth(entry.oauth)
        return fields | {"notes": self._notes}

    def _read(self, given: Any) -> _Entry:
        if not isinstance(given, dict):
            raise InvalidInput('it must be an object with a "command" or a "url"')
        known = {_SYNONYMS.get(key.lower(), key.lower()): value for key, value in given.items()}
        if len(known) < len(given):
            raise InvalidInput("a key is given twice, in different spellings")
        if ignored := sorted(known.keys() - _Entry.model_fields.keys() - {"name", "type"}):
            self._notes.append(f"not imported: {', '.join(map(shown, ignored))}")
        return validated(_Entry, known, "it")

    def _oauth(self, oauth: _OAuth) -> dict[str, Any]:
        if oauth.client_secret:
            command = f"cedargate secret set mcp:{self._name}:client_secret"
            self._notes.append(f"its client secret is not imported; run: {command}")
        return {
            "client_id": oauth.client_id and self._text(oauth.client_id, "client id"),
            "scopes": [oauth.scope] if isinstance(oauth.scope, str) else oauth.scope,
            "callback_port": oauth.callback_port,
        }

    def _templates(self, values: Values | None) -> dict[str, str]:
        return {
            name: template_of(self._pieces(value)) if isinstance(value, str) else str(value).lower()
            for name, value in (values or {}).items()
            if value is not None
        }

    def _text(self, value: str, where: str) -> str:
        pieces = list(self._pieces(value))
        text = "".join(map(str, pieces))
        if wanted_in(pieces) or "${config:" in text:
            raise InvalidInput(
                f"its {where} holds a placeholder, but is shown and recorded, so it takes no "
                "secret; write the value out, or move it to a variable or a header"
            )
        return text

    def _pieces(self, value: str) -> Iterator[Piece]:
        for position, part in enumerate(self._placeholder.split(value)):
            yield self._resolve_placeholder(part) if position % 2 else part

    def _resolve_placeholder(self, inside: str) -> Piece:
        paths = {"userHome": str(Path.home()), "pathSeparator": "/", "/": "/"}
        if self._folder:
            paths["workspaceFolder"] = self._folder
            paths["workspaceFolderBasename"] = Path(self._folder).name
        if inside in paths:
            return paths[inside]
        if match := _WITH_DEFAULT.fullmatch(inside):
            self._notes.append(f"{shown(match[1])} is taken at its default")
            return match[2]
        if (match := _SECRET.fullmatch(inside)) and not _EDITOR_VARIABLE.fullmatch(inside):
            return Wanted(match[1] or match[2])
        raise InvalidInput("it holds a `${...}` that only its editor can fill in; write it out")
