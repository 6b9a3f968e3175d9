"""Adds, edits and removes servers."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import structs
from sqlalchemy import Connection

from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict
from gateway.policy.vocabulary import Entity
from gateway.protocol import Json
from gateway.registry import checks, drafts, pins
from gateway.registry.changes import (
    NON_CONNECTION_FIELDS,
    Addition,
    Edit,
    Registration,
    Removal,
    ServerChange,
    Switch,
)
from gateway.registry.confinement.service import Confinements
from gateway.registry.credentials import Credentials, SecretsNeeded, secret_records
from gateway.registry.drafts import Draft
from gateway.registry.listings import ListingRefresher
from gateway.registry.npx.cache import npx_advice
from gateway.registry.oauth.service import OAuth
from gateway.registry.registration import Registrations
from gateway.registry.server import (
    Definition,
    Server,
    change_record,
    no_such_server,
    require_unchanged,
    stored_server,
)
from gateway.registry.sources.service import Sources
from gateway.registry.spec import ServerFields, ServerSpec, ServerUpdate
from gateway.registry.state import replaced
from gateway.settings import Settings
from gateway.store.documents import Documents
from gateway.text import check_name
from gateway.upstream.probe import Probed

# Called with each definition before the policy decides. Raises if the operator lacks a permission.
PermissionCheck = Callable[[Definition], None]


class Registry:
    """The registered servers. Each change is stored together with its audit record."""

    def __init__(
        self,
        servers: Documents[Server],
        sources: Sources,
        oauth: OAuth,
        registrations: Registrations,
        credentials: Credentials,
        refresher: ListingRefresher,
        log: AuditLog,
        confinements: Confinements | None = None,
    ) -> None:
        # Hooks that delete references to a server, in the transaction that removes it.
        self.on_remove: list[Callable[[Connection, str], None]] = []
        self._servers = servers
        self._sources = sources
        self._oauth = oauth
        self._registrations = registrations
        self.credentials = credentials
        self._refresher = refresher
        self._log = log
        self._confinements = confinements or Confinements(Settings())

    @property
    def servers(self) -> Mapping[str, Server]:
        return self._servers.current

    def get(self, name: str) -> Server:
        if name not in self.servers:
            raise no_such_server(name, self.servers)
        return self.servers[name]

    def known_tools(self) -> dict[str, list[Json]]:
        return {
            name: [*(server.pinned or {}).values(), *server.unreviewed.values()]
            for name, server in self.servers.items()
        }

    async def add(
        self, specs: Sequence[ServerSpec], user: Entity, check_permission: PermissionCheck
    ) -> list[tuple[Server, list[str]]]:
        """Register all of these or none. Returns each server, with notes for the operator."""
        names = [check_name("server", spec.name) for spec in specs]
        for position, name in enumerate(names):
            if name in self.servers or name in names[:position]:
                raise _name_taken(name)
        additions = []
        for spec in specs:  # Decide on all of them before starting any.
            draft = Draft(Definition(name=spec.name, identity_url=""))
            await self.resolve(draft, spec, check_permission, is_new=True)
            await self.complete(draft)
            additions.append(addition := Addition(draft, enabled=not spec.disabled))
            await self.decide(addition, user)
        for addition in additions:
            await self.probe(addition)
        await self.commit(additions, user.uid.id)
        return [(addition.server, addition.draft.notes) for addition in additions]

    async def edit(
        self,
        name: str,
        update: ServerUpdate,
        user: Entity,
        check_permission: PermissionCheck,
        *,
        allow_missing_secrets: bool = True,
    ) -> tuple[Server, list[str]]:
        """Secrets do not follow a server to a new destination, so an edit must give them again.

        One that does not is stored with a note, or raises SecretsNeeded if that is not allowed.
        """
        before, fields = self.get(name), update.model_fields_set - {"revision", "id"}
        require_unchanged(before, update.id, update.revision)
        if not fields - {"enabled"}:
            switch = Switch(name, update.enabled, update.revision, before.id)
            await self.commit([switch], user.uid.id)
            return self.get(name), []
        check_permission(before.definition)
        drafts.check_removals(before.definition, update)
        draft = Draft(before.definition)
        await self.resolve(draft, update, check_permission, is_new=False)
        drafts.apply_secrets(draft, update.secrets)
        if lost := self.credentials.left_behind(before.definition, draft):
            if not allow_missing_secrets:
                raise SecretsNeeded(draft.definition, lost)
            draft.notes.append(
                "secrets do not follow a server to another URL, command or folder, so it cannot "
                f"be used until `cedargate secret set` has stored these again: {', '.join(lost)}"
            )
        await self.complete(draft, detect_oauth=bool(fields - NON_CONNECTION_FIELDS))
        enabled = before.enabled if update.enabled is None else update.enabled
        edit = Edit(draft, enabled, before, sorted(fields))
        await self.decide(edit, user)
        await self.probe(edit)
        await self.commit([edit], user.uid.id)
        return self.get(name), draft.notes

    async def remove(self, name: str, username: str, id: str | None = None) -> None:
        await self.commit([Removal(name, id=id)], username)

    # The steps of every change, in their order.

    async def resolve(
        self, draft: Draft, given: ServerFields, check_permission: PermissionCheck, *, is_new: bool
    ) -> None:
        """Apply the given fields. Nothing is started, and no credential is sent."""
        drafts.check_address(given, is_new=is_new)
        before, given_names = draft.definition, given.model_fields_set
        if given.url:
            await self._sources.resolve(draft, given)
        elif (
            before.source and before.command and given_names & {"command", "args", "dir"} == {"dir"}
        ):
            checks.find_executable(before.executable, [], given.dir)
            draft.change(dir=given.dir)  # It is still the manifest's package.
        elif given.command or (before.command and given_names & {"args", "dir"}):
            check_permission(structs.replace(before, command=given.command or before.command))
            args = given.args if given.command or "args" in given_names else before.typed_args
            folder = given.dir if "dir" in given_names else before.dir
            draft.point_at_command(given.command or before.command, args, folder)
        drafts.apply_options(draft, given)
        check_permission(draft.definition)
        self._confinements.apply(draft, given)

    async def complete(self, draft: Draft, *, detect_oauth: bool = True) -> None:
        """Ask a remote server whether it needs OAuth, and add advice on the definition."""
        # Asked without the secret in its URL, a server would seem to need OAuth.
        may_use_oauth = draft.definition.oauth or not draft.definition.address_secrets
        if draft.definition.url and may_use_oauth and detect_oauth:
            await self._oauth.detect(draft)
        draft.notes += npx_advice(draft.definition) + drafts.config_advice(draft.definition)

    async def decide(self, change: Registration, user: Entity, *, dry_run: bool = False) -> None:
        """Raise unless the policy allows `register`. After a dry run, no further step works."""
        entity = change.draft.definition.entity()
        if dry_run:
            self._registrations.preview(entity, user)
        else:
            change.decision = await self._registrations.require_allowed(entity, user)

    async def probe(self, change: Registration | Switch) -> Probed | None:
        """Start or reach the server as it will be, if it can be used and needs a new listing."""
        if isinstance(change, Switch):
            if change.enabled and not (server := self.get(change.name)).listings:
                return await self._refresher.fetch(structs.replace(server, enabled=True))
        elif change.reconnects:
            assert change.decision
            change.probed = await self._refresher.fetch(
                change.server, unstored=change.draft.literals
            )
            return change.probed
        return None

    async def commit(self, changes: Sequence[ServerChange], username: str) -> None:
        """Store all of these with their records, in one transaction."""

        def store(connection: Connection) -> list[Record]:
            return [one for change in changes for one in self._store(connection, change, username)]

        await self._log.change(store)
        for change in changes:
            server = self.servers.get(change.name)
            if isinstance(change, Switch) and server and not server.listings:
                await self._refresher.refresh(change.name, username)

    def _store(self, connection: Connection, change: ServerChange, username: str) -> list[Record]:
        if isinstance(change, Removal):
            return [self._store_removal(connection, change, username)]
        if isinstance(change, Switch):
            return self._store_switch(connection, change, username)
        assert change.decision
        self.credentials.adopt(connection, change.draft)
        of_secrets = secret_records(change.draft, username)
        if isinstance(change, Edit):
            record = self._store_edit(connection, change, username)
        else:
            record = self._store_addition(connection, change, username)
        return [record | {"parent_event_id": change.decision}, *of_secrets]

    def _store_addition(self, connection: Connection, addition: Addition, username: str) -> Record:
        if self._servers.get(connection, addition.name):
            raise _name_taken(addition.name)
        self._servers.put(connection, addition.name, server := addition.server)
        return change_record("added", server, username)

    def _store_edit(self, connection: Connection, edit: Edit, username: str) -> Record:
        stored = stored_server(self._servers, connection, edit.name)
        require_unchanged(stored, edit.before.id, edit.before.revision)
        server = structs.replace(
            stored,
            definition=edit.draft.definition,
            enabled=edit.enabled,
            revision=stored.revision + 1,
            edits_in_place=stored.edits_in_place + edit.keeps_connections,
        )
        if edit.reconnects:  # The pins stay, so an edit is no way round a review.
            server = structs.replace(server, listings={}, unreviewed={}, seen_with={}, failure=None)
        listed = pins.with_listing(server, edit.probed) if edit.probed else server
        self._servers.put(connection, edit.name, listed)
        previous = replaced(stored, listed)
        return change_record("edited", server, username, fields=edit.fields, previous=previous)

    def _store_switch(self, connection: Connection, switch: Switch, username: str) -> list[Record]:
        stored = stored_server(self._servers, connection, switch.name)
        require_unchanged(stored, switch.id, switch.revision)
        if switch.enabled in (None, stored.enabled):
            return []
        server = structs.replace(stored, enabled=switch.enabled, revision=stored.revision + 1)
        self._servers.put(connection, switch.name, server)
        return [change_record("enabled" if server.enabled else "disabled", server, username)]

    def _store_removal(self, connection: Connection, removal: Removal, username: str) -> Record:
        server = stored_server(self._servers, connection, removal.name)
        require_unchanged(server, removal.id, removal.revision)
        self.credentials.drop_literals(connection, removal.name)
        self._servers.delete(connection, removal.name)
        self._oauth.forget(connection, server)
        for hook in self.on_remove:
            hook(connection, removal.name)
        return change_record("removed", server, username, previous=replaced(server, None))


def _name_taken(name: str) -> Conflict:
    return Conflict(f'a server named "{name}" exists; choose another name', field="name")
