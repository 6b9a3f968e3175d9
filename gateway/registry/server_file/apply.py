"""Makes the registry match a file, by the same steps as adding or editing one server."""

from collections.abc import Iterator, Sequence

from gateway.errors import InvalidInput
from gateway.policy.compile.findings import Finding
from gateway.policy.vocabulary import Entity
from gateway.registry.changes import Addition, Edit, Registration, Removal, ServerChange, Switch
from gateway.registry.drafts import Draft
from gateway.registry.server_file.entries import Entry, FileRejected
from gateway.registry.server_file.plan import plan
from gateway.registry.service import PermissionCheck, Registry
from gateway.upstream.probe import Probed


async def apply(
    registry: Registry,
    entries: Sequence[Entry],
    user: Entity,
    check_permission: PermissionCheck,
    *,
    prune: bool = False,
    dry_run: bool = False,
    allow_missing_secrets: bool = False,
) -> list[ServerChange]:
    """Make all the changes or none, and return them. A dry run starts and records nothing."""
    changes = await plan(registry, entries, check_permission, prune=prune)
    by_name = {entry.spec.name: entry for entry in entries}
    stated = [(one, by_name[one.name]) for one in changes if not isinstance(one, Removal)]

    missing = [found for one in stated for found in _missing_secrets(registry, *one)]
    if missing and not allow_missing_secrets:
        raise FileRejected(missing)
    for change, entry in stated:  # Decide on all of them before starting any.
        if isinstance(change, Addition | Edit):
            with entry.locating_errors():
                await registry.decide(change, user, dry_run=dry_run)
    if dry_run or not changes:
        return changes
    for change, entry in stated:
        with entry.locating_errors():
            _require_stated_transport(await registry.probe(change), entry)
    await registry.commit(changes, user.uid.id)
    return changes


def _missing_secrets(
    registry: Registry, change: Registration | Switch, entry: Entry
) -> Iterator[Finding]:
    if not change.enabled:
        return
    draft = (
        Draft(registry.get(change.name).definition) if isinstance(change, Switch) else change.draft
    )
    # `secret set` binds a secret to the server as it is now, so that would not help.
    old = change.before.definition if isinstance(change, Edit) else None
    moved = old.secret_names() if old and old.destination != draft.definition.destination else ()
    for name, unusable in registry.credentials.unusable(draft.definition).items():
        if name in draft.literals:
            continue
        if name in moved:
            yield entry.finding(
                f"the secret {name} is bound to the old URL, command or folder; store it under a "
                "new name and use that here, or apply with --allow-missing-secrets and set it again"
            )
        else:
            yield entry.finding(unusable.message)


def _require_stated_transport(probed: Probed | None, entry: Entry) -> None:
    """The one that works is stored, so with another in the file every run would edit it."""
    if probed and entry.spec.transport not in (None, probed.transport):
        problem = f"the server speaks {probed.transport}; write that, or leave the key out"
        raise InvalidInput(problem, field="transport")
