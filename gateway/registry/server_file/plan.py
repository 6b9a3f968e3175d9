"""Compares the entries of a file with the registry, and finds the changes that make them match."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from gateway.errors import InvalidInput
from gateway.registry import placeholders
from gateway.registry.changes import (
    NON_CONNECTION_FIELDS,
    Addition,
    Edit,
    Removal,
    ServerChange,
    Switch,
)
from gateway.registry.drafts import Draft
from gateway.registry.server import Definition, OAuthOptions, Server
from gateway.registry.server_file.entries import Entry
from gateway.registry.server_file.export import entry_of, fields_of
from gateway.registry.service import PermissionCheck, Registry
from gateway.registry.spec import CopiedSpec


async def plan(
    registry: Registry, entries: Sequence[Entry], check_permission: PermissionCheck, *, prune: bool
) -> list[ServerChange]:
    """Nothing is started or stored, and no credential is sent."""
    stored = dict(registry.servers)
    changes: list[ServerChange] = []
    for entry in entries:
        spec, before = entry.spec, stored.pop(entry.spec.name, None)
        with entry.locating_errors():
            if before is None:
                draft = await _draft(registry, spec, check_permission)
                await registry.complete(draft)
                changes.append(Addition(draft, enabled=not spec.disabled))
            elif edit := await _edit(registry, spec, before, check_permission):
                changes.append(edit)
            elif before.enabled == spec.disabled:
                changes.append(Switch(spec.name, not spec.disabled, before.revision, before.id))
    if prune:
        changes += [Removal(name, server.revision, server.id) for name, server in stored.items()]
    return changes


def unset_exported_secrets(registry: Registry, entries: Sequence[Entry]) -> Iterator[str]:
    """A note for each `${exported.N}` that has no effect yet."""
    for spec in (entry.spec for entry in entries):
        server = registry.servers.get(spec.name)
        if server and _is_as_exported(registry, spec, server.definition):
            for name in entry_of(server.definition)[1]:
                yield (
                    f"{spec.name} keeps the plain text that {name} stands for; to replace it, "
                    f"run `cedargate secret set {name}`, and apply again"
                )


def _is_as_exported(registry: Registry, spec: CopiedSpec, old: Definition) -> bool:
    """An export's `${exported.N}` stands for the stored text, until such a secret is set."""
    exported, secrets = entry_of(old)
    is_same = spec.model_dump(exclude_defaults=True, exclude={"name", "disabled"}) == exported
    return is_same and not (secrets and registry.credentials.secrets.keys() & secrets)


async def _draft(registry: Registry, spec: CopiedSpec, check_permission: PermissionCheck) -> Draft:
    """Made from the entry alone, so that a key which is left out has its default."""
    _refuse_relative_paths(spec)
    draft = Draft(Definition(name=spec.name, identity_url=""))
    await registry.resolve(draft, spec, check_permission, is_new=True)
    if draft.definition.command and not draft.definition.confinement:
        draft.notes.append("it runs with the gateway user's rights, unless it has `confine: true`")
    return draft


async def _edit(
    registry: Registry, spec: CopiedSpec, before: Server, check_permission: PermissionCheck
) -> Edit | None:
    """None if the server has the entry's definition already."""
    old = before.definition
    if _is_as_exported(registry, spec, old):
        return None  # Whatever has become of its program, its folders or its manifest.
    check_permission(old)
    draft = await _draft(registry, spec, check_permission)
    _keep_what_was_detected(draft, spec, old)
    _keep_resolved_paths(draft, spec, old)
    fields = _differences(registry, draft, old)
    if fields - NON_CONNECTION_FIELDS:
        await registry.complete(draft)  # It drops the OAuth options of a server that needs none.
        fields = _differences(registry, draft, old)
    if not fields:
        return None
    if fields <= NON_CONNECTION_FIELDS:  # Its typed values need no new seal.
        draft = Draft(
            structs.replace(old, **{key: getattr(draft.definition, key) for key in fields})
        )
    if before.enabled == spec.disabled:
        fields.add("enabled")
    return Edit(draft, not spec.disabled, before, sorted(fields))


def _keep_what_was_detected(draft: Draft, spec: CopiedSpec, old: Definition) -> None:
    """A file need not say which transport an endpoint speaks, nor that it uses OAuth."""
    if draft.definition.url == old.url:
        draft.change(transport=spec.transport or old.transport)
        if old.oauth and not draft.definition.oauth:
            draft.change(oauth=OAuthOptions())


def _keep_resolved_paths(draft: Draft, spec: CopiedSpec, old: Definition) -> None:
    """While the file names the same paths, they lead where they did.

    Otherwise a confined server could turn a folder into a link, and be given its target next time.
    """
    new = draft.definition
    if (_resolved_to(new), new.source, new.dir) != (_resolved_to(old), old.source, old.dir):
        return
    roots = {key: root for key, root in old.tag_roots.items() if spec.tag_roots.get(key) == root}
    draft.change(executable=old.executable, identity_url=old.identity_url)
    draft.change(tag_roots=new.tag_roots | roots)
    if (kept := old.confinement) and new.confinement:
        stated = [set(map(kept.real_path, one)) for one in (spec.read_folders, spec.write_folders)]
        if stated == [set(map(kept.real_path, one)) for one in (kept.read, kept.write)]:
            draft.change(confinement=structs.replace(kept, hosts=new.confinement.hosts))


def _differences(registry: Registry, draft: Draft, old: Definition) -> set[str]:
    new = draft.definition
    before, after = fields_of(old), fields_of(new)
    fields = {key for key in before | after if before.get(key) != after.get(key)}
    if new.source and _resolved_to(new) != _resolved_to(old):
        fields.add("url")
    if not registry.credentials.holds_literals(draft):
        fields.add("headers" if new.url else "env")
    return fields


def _resolved_to(definition: Definition) -> object:
    return definition.url, definition.image, definition.command, definition.args


def _refuse_relative_paths(spec: CopiedSpec) -> None:
    """They would start from wherever the gateway was started, and not from the file."""
    if spec.dir and not (spec.dir.startswith("/") or placeholders.TAG.match(spec.dir)):
        raise InvalidInput("give the absolute path of a folder on the gateway's host", field="dir")
    if spec.command and "/" in spec.command and not (spec.command.startswith("/") or spec.dir):
        raise InvalidInput("give an absolute path, or the `dir` that it is in", field="command")
