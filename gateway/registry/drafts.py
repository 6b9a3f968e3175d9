"""Builds a definition from an add or edit request, and collects the typed values to seal."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar

from msgspec import structs

from gateway.errors import InvalidInput
from gateway.registry import checks, placeholders
from gateway.registry.server import Definition, OAuthOptions
from gateway.registry.spec import ServerFields
from gateway.upstream.process.supervisor import environment

_LOCAL_ONLY = (
    *("env", "plain_env", "args", "dir"),
    *("confine", "read_folders", "write_folders", "allowed_hosts", "tag_roots"),
)
_REMOTE_ONLY = (
    "headers",
    "plain_headers",
    "client_id",
    "oauth_authorization_server",
    "scopes",
    "resource",
    "callback_host",
    "client_registration",
    "oauth_params",
    "transport",
)
_OAUTH_FIELDS = {
    "client_id": "client_id",
    "oauth_authorization_server": "authorization_server",
    "scopes": "scopes",
    "resource": "resource",
    "callback_port": "callback_port",
    "callback_host": "callback_host",
    "client_registration": "client_registration",
}
_Value = TypeVar("_Value")


@dataclass
class Draft:
    """A definition that is not stored yet."""

    definition: Definition
    literals: dict[str, str] = field(default_factory=dict, repr=False)  # By full secret name.
    notes: list[str] = field(default_factory=list)  # Advice to show the operator.
    set_by_name: list[str] = field(default_factory=list)  # The `literals` given as `secrets`.

    def change(self, **fields: object) -> None:
        self.definition = structs.replace(self.definition, **fields)

    def point_at_url(self, url: str) -> None:
        checked, secrets = checks.parse_endpoint(url)
        self._clear_address()
        self.change(url=checked, identity_url=checked, address_secrets=secrets)
        self.change(env={}, plain_env={}, confinement=None, tag_roots={})

    def point_at_command(self, command: str, args: list[str], folder: str | None) -> None:
        executable = checks.find_executable(command, args, folder)
        words, secrets = placeholders.parse_address(args, "command")
        self._clear_address()
        self.change(command=command, executable=executable, args=words, dir=folder)
        self.change(identity_url=os.path.realpath(executable), address_secrets=secrets)
        self.change(headers={}, plain_headers={}, oauth=None)

    def set_headers(self, given: Mapping[str, str | None], *, plain: bool = False) -> None:
        """Each replaces the header of that name, whether sealed or plain. None removes it."""
        if len({name.lower() for name in given}) < len(given):
            raise InvalidInput("a header is given twice, in different letter case", field="headers")
        sealed_headers = _without(self.definition.headers, given, str.lower)
        plain_headers = _without(self.definition.plain_headers, given, str.lower)
        for name, value in given.items():
            checks.check_header_name(name)
            if value is None:
                continue
            label = placeholders.header_label(name)
            text = checks.check_header_value(name, value)
            if not plain:
                sealed_headers[name] = self._template(label, text)
            elif checks.is_credential_header(name):
                problem = f"the header {name} carries a credential, so it cannot be plain"
                raise InvalidInput(f"{problem}; give it with --header, which seals it")
            else:
                placeholders.check_template(label, text)
                plain_headers[name] = text
        self.change(headers=sealed_headers, plain_headers=plain_headers)

    def set_env(self, given: Mapping[str, str | None], *, plain: bool = False) -> None:
        """Each replaces the variable of that name, whether sealed or plain. None removes it."""
        sealed_env = _without(self.definition.env, given, str)
        plain_env = _without(self.definition.plain_env, given, str)
        for name, value in given.items():
            checks.check_variable_name(name)
            if value is None:
                continue
            checks.check_variable_value(name, value)
            label = placeholders.variable_label(name)
            if plain:
                placeholders.check_template(label, value)
                plain_env[name] = value
            else:
                sealed_env[name] = self._template(label, value)
        self.change(env=sealed_env, plain_env=plain_env)

    def _template(self, label: str, value: str) -> str:
        """Replace the typed text by placeholders, and keep it in `literals` to be sealed."""
        template, literals = placeholders.take_literals(label, value)
        self.literals |= {self.definition.secret_name(key): text for key, text in literals.items()}
        return template

    def _clear_address(self) -> None:
        self.change(url=None, transport="streamable-http", public_only=False, source=None)
        self.change(command="", executable="", args=(), dir=None, image=None, address_secrets=())
        self.change(lacks_oauth_metadata=False)


def check_address(given: ServerFields, *, is_new: bool) -> None:
    """Check that the request has a URL or a command, and not both. An edit may have neither."""
    if (given.url and given.command) or (is_new and not given.url and not given.command):
        raise InvalidInput("give either a command or a URL", field="url")
    if given.local and not given.url:
        raise InvalidInput("--local goes with the URL of a manifest or an image", field="local")


def check_removals(definition: Definition, given: ServerFields) -> None:
    """Refuse to remove an unknown name: a typo would leave the credential in place."""
    for name, kind, present in (
        ("headers", "header", definition.all_headers),
        ("plain_headers", "header", definition.all_headers),
        ("env", "variable", definition.all_env),
        ("plain_env", "variable", definition.all_env),
        ("config_keys", "config key", definition.config_keys),
        ("tag_roots", "tag root", definition.tag_roots),
        ("oauth_params", "OAuth parameter", definition.oauth.params if definition.oauth else {}),
    ):
        fold = str.lower if kind == "header" else str
        for key, value in getattr(given, name).items():
            if value is None and fold(key) not in map(fold, present):
                problem = f'server "{definition.name}" has no such {kind} to remove'
                raise InvalidInput(f"{problem}; it has {', '.join(present) or 'none'}", field=name)


def apply_options(draft: Draft, given: ServerFields) -> None:
    """Apply the fields that were given, other than the address."""
    given_names = given.model_fields_set
    copied = {"description", "shared", "timeout", "skip_ssrf_check"} & given_names
    draft.change(**{name: getattr(given, name) for name in copied})
    if "disable_http2" in given_names:
        draft.change(http2=not given.disable_http2)
    if given.transport:
        draft.change(transport=given.transport)
    if "repos" in given_names:
        draft.change(repos=checks.check_repositories(given.repos))
    keys = draft.definition.config_keys | given.config_keys
    draft.change(config_keys={key: value for key, value in keys.items() if value is not None})
    _refuse_misplaced(draft.definition, given)
    _apply_headers(draft, given)
    _apply_env(draft, given)
    _apply_oauth(draft, given)
    if given.args:
        _leave_variables_to_program(draft)
    if given.args or given.url:
        draft.notes += _address_advice(draft.definition)
    _check_config_keys(draft.definition)
    used = draft.definition.secret_names()
    draft.literals = {name: value for name, value in draft.literals.items() if name in used}


def apply_secrets(draft: Draft, values: Mapping[str, str]) -> None:
    """Take values for secrets that the definition names, to be sealed with it."""
    for short_name, value in values.items():
        name = draft.definition.secret_name(short_name)
        if name not in draft.definition.secret_names():
            problem = f'server "{draft.definition.name}" uses no secret "{short_name[:128]}"'
            raise InvalidInput(f"{problem}; leave its value out", field="secrets")
        if name not in draft.literals:
            draft.literals[name] = value
            draft.set_by_name.append(name)


def _refuse_misplaced(definition: Definition, given: ServerFields) -> None:
    right, wrong = ("a local", "a remote") if definition.url else ("a remote", "a local")
    for name in _LOCAL_ONLY if definition.url else _REMOTE_ONLY:
        if getattr(given, name):
            raise InvalidInput(f'"{name}" goes with {right} server, not {wrong} one', field=name)


def _apply_headers(draft: Draft, given: ServerFields) -> None:
    draft.set_headers(given.headers)
    with about_field("plain_headers"):
        plain = _plain_changes("header", given.plain_headers, given.headers, str.lower)
        draft.set_headers(plain, plain=True)


def _apply_env(draft: Draft, given: ServerFields) -> None:
    draft.set_env(given.env)
    with about_field("plain_env"):
        plain = _plain_changes("variable", given.plain_env, given.env, str)
        draft.set_env(plain, plain=True)


def _leave_variables_to_program(draft: Draft) -> None:
    """`${X}` in an argument stays text if X is a variable: sh and mcp-remote expand it themselves.

    The exception is a variable X that holds the secret `${X}`.
    """
    variables, secrets = environment(draft.definition.all_env), []
    for name in draft.definition.address_secrets:
        if name in variables and name not in placeholders.secrets_in(variables[name]):
            draft.notes.append(
                f"${{{name}}} in an argument names one of its variables, so it is passed as text, "
                "for the program to expand"
            )
        else:
            secrets.append(name)
    draft.change(address_secrets=tuple(secrets))


def _address_advice(definition: Definition) -> list[str]:
    named = ", ".join(f"${{{name}}}" for name in definition.address_secrets)
    if named and definition.command:
        return [
            f"other users of the gateway's host can see a program's arguments, with the secret in "
            f"place of {named}; use --env if the server allows it, or write $${{...}} for text"
        ]
    if named and not definition.oauth:
        return [
            f"its URL holds a secret ({named}), so OAuth is not looked for; if it needs that too, "
            "give an OAuth option such as --scope"
        ]
    return []


def config_advice(definition: Definition) -> list[str]:
    if not (definition.config_keys and definition.has_credentials):
        return []
    return [
        f"it has credentials, and an agent can set {', '.join(definition.config_keys)} with "
        "mcp-config-set: a value that names an address or a program could send them elsewhere. "
        "Where the policy asks for approval of that, as the starter policy does, only an operator "
        "can give it; a policy that permits it outright asks nobody"
    ]


def _plain_changes(
    kind: str,
    plain: Mapping[str, str | None],
    sealed: Mapping[str, str | None],
    fold: Callable[[str], str],
) -> dict[str, str | None]:
    """The plain changes to apply after the sealed ones. A value wins over a removal."""
    changes = _without(plain, (name for name, value in sealed.items() if value is not None), fold)
    for name, value in plain.items():
        if value is not None and name not in changes:
            problem = f"the {kind} {name} is given both sealed and plain"
            raise InvalidInput(f"{problem}; give it once")
    return changes


def _apply_oauth(draft: Draft, given: ServerFields) -> None:
    given_names = given.model_fields_set & _OAUTH_FIELDS.keys()
    options = {_OAUTH_FIELDS[name]: getattr(given, name) for name in given_names}
    if options.get("scopes") is not None:
        options["scopes"] = tuple(word for scope in options["scopes"] for word in scope.split())
    before = draft.definition.oauth
    if given.oauth_params:
        params = (before.params if before else {}) | given.oauth_params
        options["params"] = {key: value for key, value in params.items() if value is not None}
    if draft.definition.url and (before or any(value is not None for value in options.values())):
        draft.change(oauth=structs.replace(before or OAuthOptions(), **options))
    if any(name.lower() == "authorization" for name in draft.definition.headers):
        if draft.definition.oauth not in (None, OAuthOptions()):
            draft.notes.append("its Authorization header is used, so its OAuth options are dropped")
        draft.change(oauth=None)


def _check_config_keys(definition: Definition) -> None:
    for key in definition.config_keys:
        if not re.fullmatch(placeholders.NAME, key):
            problem = 'a config key may hold only letters, digits, ".", "-" and "_"'
            raise InvalidInput(problem, field="config_keys")
    if definition.shared and definition.config_keys:
        problem = "a shared server has one connection for all, so it can take no config keys"
        raise InvalidInput(problem, field="config_keys")
    used = chain(
        *map(placeholders.config_keys_in, definition.args),
        *map(placeholders.config_keys_in_template, definition.templates.values()),
    )
    for key in used:
        if key not in definition.config_keys:
            problem = f"${{config:{key}}} is used but not declared; add --config-key {key}"
            raise InvalidInput(problem, field="config_keys")


@contextmanager
def about_field(name: str) -> Iterator[None]:
    """Attribute any invalid input to this field of the request."""
    try:
        yield
    except InvalidInput as error:
        error.details["field"] = name
        raise


def _without(
    values: Mapping[str, _Value], names: Iterable[str], fold: Callable[[str], str]
) -> dict[str, _Value]:
    dropped = set(map(fold, names))
    return {name: value for name, value in values.items() if fold(name) not in dropped}
