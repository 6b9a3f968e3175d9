"""Turns what an operator asks for into a definition, and the secrets that were typed into it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import structs

from gateway.errors import InvalidInput
from gateway.registry import checks, placeholders
from gateway.registry.server import Definition, OAuthOptions
from gateway.registry.spec import ServerFields

_LOCAL_ONLY = ("env", "args", "dir")
_REMOTE_ONLY = ("headers", "client_id", "oauth_authorization_server", "scopes", "resource")
_REMOVABLE = {"headers": "header", "env": "variable", "config_keys": "config key"}
_OAUTH_FIELDS = {
    "client_id": "client_id",
    "oauth_authorization_server": "authorization_server",
    "scopes": "scopes",
    "resource": "resource",
    "callback_port": "callback_port",
}


@dataclass
class Draft:
    """A definition that is not stored yet."""

    definition: Definition
    literals: dict[str, str] = field(default_factory=dict, repr=False)  # By full secret name.
    notes: list[str] = field(default_factory=list)  # Advice for whoever registers it.

    def change(self, **fields: object) -> None:
        self.definition = structs.replace(self.definition, **fields)

    def point_at_url(self, url: str) -> None:
        checked = str(checks.parse_url(url))
        self._forget_address()
        self.change(url=checked, identity_url=checked, env={})

    def point_at_command(self, command: str, args: list[str], folder: str | None) -> None:
        executable = checks.find_executable(command, args, folder)
        self._forget_address()
        self.change(command=command, executable=executable, args=tuple(args), dir=folder)
        self.change(identity_url=os.path.realpath(executable), headers={}, oauth=None)

    def set_headers(self, given: Mapping[str, str | None]) -> None:
        headers = dict(self.definition.headers)
        if len({name.lower() for name in given}) < len(given):
            raise InvalidInput("a header is given twice, in different letter case", field="headers")
        for name, value in given.items():
            checks.check_header_name(name)
            headers = {kept: text for kept, text in headers.items() if kept.lower() != name.lower()}
            if value is not None:
                label = "header." + re.sub(r"[^A-Za-z0-9_.-]", _in_hex, name)
                headers[name] = self._template(label, checks.check_header_value(name, value))
        self.change(headers=headers)

    def set_env(self, given: Mapping[str, str | None]) -> None:
        env = dict(self.definition.env)
        for name, value in given.items():
            checks.check_variable_name(name)
            env.pop(name, None)
            if value is not None:
                env[name] = self._template(f"env.{name}", checks.check_variable_value(name, value))
        self.change(env=env)

    def _template(self, label: str, value: str) -> str:
        template, literals = placeholders.take_literals(label, value)
        self.literals |= {self.definition.secret_name(key): text for key, text in literals.items()}
        return template

    def _forget_address(self) -> None:
        self.change(url=None, transport="streamable-http", public_only=False, source=None)
        self.change(command="", executable="", args=(), dir=None, image=None)


def check_address(given: ServerFields, *, is_new: bool) -> None:
    if (given.url and given.command) or (is_new and not given.url and not given.command):
        raise InvalidInput("give either a command or a URL", field="url")
    if given.local and not given.url:
        raise InvalidInput("--local goes with the URL of a manifest or an image", field="local")


def check_removals(definition: Definition, given: ServerFields) -> None:
    """A mistyped name would leave in place the credential that was meant to go."""
    for name, kind in _REMOVABLE.items():
        fold = str.lower if name == "headers" else str
        present = getattr(definition, name)
        for key, value in getattr(given, name).items():
            if value is None and fold(key) not in map(fold, present):
                problem = f'server "{definition.name}" has no such {kind} to remove'
                raise InvalidInput(f"{problem}; it has {', '.join(present) or 'none'}", field=name)


def apply_options(draft: Draft, given: ServerFields) -> None:
    """Apply the fields that were given, other than the address."""
    said = given.model_fields_set
    plain = {"description", "shared", "timeout", "skip_ssrf_check"} & said
    draft.change(**{name: getattr(given, name) for name in plain})
    if "disable_http2" in said:
        draft.change(http2=not given.disable_http2)
    if "repos" in said:
        draft.change(repos=checks.check_repositories(given.repos))
    keys = draft.definition.config_keys | given.config_keys
    draft.change(config_keys={key: value for key, value in keys.items() if value is not None})
    _refuse_misplaced(draft.definition, given)
    draft.set_headers(given.headers)
    draft.set_env(given.env)
    _apply_oauth(draft, given)
    _check_config_keys(draft.definition)
    used = draft.definition.secret_names()
    draft.literals = {name: value for name, value in draft.literals.items() if name in used}


def _refuse_misplaced(definition: Definition, given: ServerFields) -> None:
    right, wrong = ("a local", "a remote") if definition.url else ("a remote", "a local")
    for name in _LOCAL_ONLY if definition.url else _REMOTE_ONLY:
        if getattr(given, name):
            raise InvalidInput(f'"{name}" goes with {right} server, not {wrong} one', field=name)


def _apply_oauth(draft: Draft, given: ServerFields) -> None:
    said = given.model_fields_set & _OAUTH_FIELDS.keys()
    options = {_OAUTH_FIELDS[name]: getattr(given, name) for name in said}
    if options.get("scopes") is not None:
        options["scopes"] = tuple(word for scope in options["scopes"] for word in scope.split())
    before = draft.definition.oauth
    if draft.definition.url and (before or any(value is not None for value in options.values())):
        draft.change(oauth=structs.replace(before or OAuthOptions(), **options))
    if any(name.lower() == "authorization" for name in draft.definition.headers):
        draft.change(oauth=None)  # An explicit header wins over OAuth.


def _check_config_keys(definition: Definition) -> None:
    for key in definition.config_keys:
        if not re.fullmatch(placeholders.NAME, key):
            problem = 'a config key may hold only letters, digits, ".", "-" and "_"'
            raise InvalidInput(problem, field="config_keys")
    if definition.shared and definition.config_keys:
        problem = "a shared server has one connection for all, so it can take no config keys"
        raise InvalidInput(problem, field="config_keys")
    for text in (*definition.args, *definition.env.values(), *definition.headers.values()):
        for key in set(placeholders.config_keys_in(text)) - definition.config_keys.keys():
            problem = f"${{config:{key}}} is used but not declared; add --config-key {key}"
            raise InvalidInput(problem, field="config_keys")


def _in_hex(match: re.Match[str]) -> str:
    return f"_{ord(match[0]):02x}"
