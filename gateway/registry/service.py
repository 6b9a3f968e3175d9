"""Adds, edits and removes servers."""

import uuid
from collections.abc import Callable, Mapping, Sequence

from msgspec import structs
from sqlalchemy import Connection

from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict
from gateway.policy.vocabulary import Entity
from gateway.protocol import Json
from gateway.registry import checks, drafts, pins
from gateway.registry.confinement.service import Confinements
from gateway.registry.credentials import Credentials
from gateway.registry.drafts import Draft
from gateway.registry.listings import ListingRefresher
from gateway.registry.npx.cache import npx_advice
from gateway.registry.oauth.service import OAuth
from gateway.registry.registration import Registrations
from gateway.registry.server import Definition, Server, change_record, no_such_server, stored_server
from gateway.registry.sources.service import Sources
from gateway.registry.spec import ServerFields, ServerSpec, ServerUpdate
from gateway.settings import Settings
from gateway.store.documents import Documents
from gateway.text import check_name

# Called with each definition before the policy decides. Raises if the operator lacks a permission.
PermissionCheck = Callable[[Definition], None]
# Editing only these needs no new listing, and no OAuth detection.
_NON_CONNECTION_FIELDS = {"description", "repos", "timeout", "revision", "enabled"}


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
        self._credentials = credentials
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
        decided = []
        for spec in specs:  # Decide on all of them before starting any.
            draft = Draft(Definition(name=spec.name, identity_url=""))
            await self._resolve(draft, spec, check_permission, is_new=True)
            decision = await self._registrations.require_allowed(draft.definition.entity(), user)
            decided.append((draft, decision, not spec.disabled))
        ready = []
        for draft, decision, enabled in decided:
            server = Server(id=str(uuid.uuid4()), definition=draft.definition, enabled=enabled)
            probed = await self._refresher.fetch(server, unstored=draft.literals)
            ready.append((pins.with_listing(server, probed) if probed else server, draft, decision))

        def store(connection: Connection) -> list[Record]:
            for server, draft, _ in ready:
                if self._servers.get(connection, server.name):
                    raise _name_taken(server.name)
                self._servers.put(connection, server.name, server)
                self._credentials.adopt(connection, draft)
            return [
                change_record("added", server, user.uid.id) | {"parent_event_id": decision}
                for server, _, decision in ready
            ]

        await self._log.change(store)
        return [(server, draft.notes) for server, draft, _ in ready]

    async def edit(
        self, name: str, update: ServerUpdate, user: Entity, check_permission: PermissionCheck
    ) -> tuple[Server, list[str]]:
        before = self.get(name)
        _require_revision(before, update.revision)
        if not update.model_fields_set - {"revision", "enabled"}:
            return await self._set_enabled(before, update, user.uid.id), []
        check_permission(before.definition)
        drafts.check_removals(before.definition, update)
        draft = Draft(before.definition)
        await self._resolve(draft, update, check_permission, is_new=False)
        decision = await self._registrations.require_allowed(draft.definition.entity(), user)
        enabled = before.enabled if update.enabled is None else update.enabled
        changes = {"definition": draft.definition, "enabled": enabled}
        reconnects = bool(update.model_fields_set - _NON_CONNECTION_FIELDS) or not before.listings
        probed = None
        if reconnects:
            candidate = structs.replace(before, **changes)
            probed = await self._refresher.fetch(candidate, unstored=draft.literals)

        def store(connection: Connection) -> list[Record]:
            stored = stored_server(self._servers, connection, name)
            _require_revision(stored, before.revision if stored.id == before.id else -1)
            server = structs.replace(stored, **changes, revision=stored.revision + 1)
            if reconnects:  # The pins stay, so an edit is no way round a review.
                server = structs.replace(
                    server, listings={}, unreviewed={}, seen_with={}, failure=None
                )
            self._servers.put(
                connection, name, pins.with_listing(server, probed) if probed else server
            )
            self._credentials.adopt(connection, draft)
            fields = sorted(update.model_fields_set - {"revision"})
            entry = change_record("edited", server, user.uid.id, fields=fields)
            return [entry | {"parent_event_id": decision}]

        await self._log.change(store)
        return self.get(name), draft.notes

    async def remove(self, name: str, username: str) -> None:
        def delete(connection: Connection) -> list[Record]:
            server = stored_server(self._servers, connection, name)
            self._servers.delete(connection, name)
            self._credentials.drop_literals(connection, name)
            self._oauth.forget(connection, server)
            for hook in self.on_remove:
                hook(connection, name)
            return [change_record("removed", server, username)]

        await self._log.change(delete)

    async def _set_enabled(self, before: Server, update: ServerUpdate, username: str) -> Server:
        """Enable or disable. The definition stays, so there is nothing to decide."""

        def store(connection: Connection) -> list[Record]:
            stored = stored_server(self._servers, connection, before.name)
            _require_revision(stored, update.revision)
            if update.enabled in (None, stored.enabled):
                return []
            server = structs.replace(stored, enabled=update.enabled, revision=stored.revision + 1)
            self._servers.put(connection, before.name, server)
            return [change_record("enabled" if server.enabled else "disabled", server, username)]

        await self._log.change(store)
        if not before.listings:
            await self._refresher.refresh(before.name, username)
        return self.get(before.name)

    async def _resolve(
        self, draft: Draft, given: ServerFields, check_permission: PermissionCheck, *, is_new: bool
    ) -> None:
        """Complete the definition. Nothing is started, and no credential is sent."""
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
        # Asked without the secret in its URL, a server would seem to need OAuth.
        may_use_oauth = draft.definition.oauth or not draft.definition.address_secrets
        if draft.definition.url and may_use_oauth and given_names - _NON_CONNECTION_FIELDS:
            await self._oauth.detect(draft)
        draft.notes += npx_advice(draft.definition) + drafts.config_advice(draft.definition)


def _require_revision(server: Server, revision: int | None) -> None:
    if revision not in (None, server.revision):
        raise Conflict(
            f'server "{server.name}" was changed meanwhile, and is now at revision '
            f"{server.revision}; review it, and edit again",
            field="revision",
        )


def _name_taken(name: str) -> Conflict:
    return Conflict(f'a server named "{name}" exists; choose another name', field="name")
