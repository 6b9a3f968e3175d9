"""Writes servers as a file that `mcp apply` takes. It holds no stored secret."""

import math
import re
from collections.abc import Iterable
from itertools import count
from typing import Any, NamedTuple

import yaml

from gateway.policy.content.masking import LABEL_START, redacted
from gateway.policy.content.payload import Payload
from gateway.policy.content.scanner import SECRETS
from gateway.protocol import Json
from gateway.registry import placeholders
from gateway.registry.server import ConfinementOptions, Definition, OAuthOptions, Server
from gateway.registry.spec import CopiedSpec
from gateway.text import printable
from gateway.upstream.confinement.programs import is_within

_HEADING = (
    "Make a gateway match this file with: cedargate mcp apply FILE",
    "${x} stands for the secret mcp:SERVER:x, which `cedargate secret set` stores.",
)
# Shown as they were typed. A placeholder works in each.
_UNSEALED = ("url", "args", "plain_env", "plain_headers")
_TEMPLATES = (*_UNSEALED, "env", "headers")
_MASKED = re.compile(rf"{re.escape(LABEL_START)}secret\]")


class Export(NamedTuple):
    """The file's text, and the notes that also stand in its first lines."""

    text: str
    notes: list[str]


def export(servers: Iterable[Server]) -> Export:
    entries, notes = {}, []
    for server in servers:
        entry, secrets = entry_of(server.definition)
        entries[server.name] = entry | ({} if server.enabled else {"disabled": True})
        notes += [
            f"{name} stands for what looks like a secret, and was typed as plain text"
            for name in secrets
        ]
        notes += [
            f"servers.{server.name}.{key} seems to hold a secret, and no placeholder works there; "
            "remove it before you commit this file"
            for key, value in entry.items()
            if key not in _TEMPLATES and redacted(Payload(value), SECRETS) != value
        ]
    body = yaml.dump(
        {"servers": entries}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf
    )
    lines = [*(f"# {line}" for line in (*_HEADING, *notes)), *body.split("\n")]
    return Export("\n".join(map(printable, lines)), notes)


def entry_of(definition: Definition) -> tuple[Json, list[str]]:
    """Its fields, with a placeholder for each secret that was typed where nothing is sealed.

    Also returns the names of those secrets.
    """
    used = definition.secret_names()
    names: list[str] = []

    def placeholder(_: object) -> str:
        numbered = (definition.secret_name(f"exported.{number}") for number in count(1))
        names.append(next(name for name in numbered if name not in (*used, *names)))
        return f"${{{names[-1].rpartition(':')[2]}}}"

    def without_secrets(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(without_secrets, value))
        if isinstance(value, dict):
            return {key: without_secrets(text) for key, text in value.items()}
        masked = redacted(Payload(value), SECRETS)
        if masked is None:
            return placeholder(value)
        return value if masked == value else _MASKED.sub(placeholder, masked)

    fields = fields_of(definition)
    return fields | {key: without_secrets(fields[key]) for key in _UNSEALED if key in fields}, names


def fields_of(definition: Definition) -> Json:
    """The fields that would register this definition, less those that have their default."""
    oauth = definition.oauth or OAuthOptions()
    confinement = definition.confinement or ConfinementOptions()
    fields = {
        "description": definition.description,
        **_address(definition),
        "dir": definition.dir,
        "transport": "sse" if definition.transport == "sse" else None,
        "headers": definition.headers,
        "plain_headers": definition.plain_headers,
        "skip_ssrf_check": definition.skip_ssrf_check,
        "disable_http2": not definition.http2,
        "client_id": oauth.client_id,
        "oauth_authorization_server": oauth.authorization_server,
        "scopes": None if oauth.scopes is None else list(oauth.scopes),
        "resource": oauth.resource,
        "callback_port": oauth.callback_port,
        "callback_host": oauth.callback_host,
        "client_registration": oauth.client_registration,
        "oauth_params": oauth.params,
        "env": definition.env,
        "plain_env": definition.plain_env,
        "confine": definition.confinement is not None,
        "read_folders": _through_links(confinement.read, confinement),
        "write_folders": _through_links(confinement.write, confinement),
        "allowed_hosts": list(confinement.hosts),
        "tag_roots": definition.tag_roots,
        "config_keys": definition.config_keys,
        "repos": list(definition.repos),
        "shared": definition.shared,
        "timeout": definition.timeout,
    }
    known = CopiedSpec.model_fields
    return {key: value for key, value in fields.items() if value != known[key].default}


def _address(definition: Definition) -> Json:
    if definition.source:
        return {"url": definition.source, "local": bool(definition.command)}
    if definition.url:
        return {
            "url": placeholders.escape_address(definition.url, definition.address_secrets),
            "public_only": definition.public_only and not definition.skip_ssrf_check,
        }
    return {"command": definition.command, "args": definition.typed_args}


def _through_links(folders: Iterable[str], confinement: ConfinementOptions) -> list[str]:
    """Real paths are stored. A server that was given a path with a link in it needs that link."""
    targets = {link: confinement.real_path(link) for link in sorted(confinement.links)}
    paths = []
    for folder in folders:
        paths += [
            link + folder.removeprefix(target)
            for link, target in targets.items()
            if is_within(folder, [target])
        ] or [folder]
    return paths


class _Dumper(yaml.SafeDumper):
    """Indents lists, writes no aliases, and keeps each value on one line."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        # Only in double quotes does YAML read the escapes of `printable`, or of an ASCII locale.
        is_plain = value.isascii() and value.isprintable()
        return super().represent_scalar(tag, value, style if is_plain else '"')
