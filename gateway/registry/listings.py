"""Fetches a server's listings on connections that no sandbox uses, and stores their review."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from msgspec import structs
from sqlalchemy import Connection

from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict, GatewayError
from gateway.protocol import Json
from gateway.registry import pins
from gateway.registry.comparison import ToolSet, digest_of
from gateway.registry.confinement import tags as tagging
from gateway.registry.server import (
    Failure,
    SandboxOverrides,
    Server,
    change_record,
    names_in_record,
    no_such_server,
    require_unchanged,
    stored_server,
    tools_by_digest,
)
from gateway.registry.state import replaced
from gateway.registry.status import Statuses
from gateway.registry.targets import Targets
from gateway.settings import Settings
from gateway.store.documents import Documents
from gateway.upstream.failures import NeedsAuth
from gateway.upstream.probe import Probed, probe
from gateway.upstream.process.supervisor import Processes

ToolsOf = Callable[[Server], Awaitable[list[Json]]]

_REFRESHED_FIELDS = ("listings", "pinned", "unreviewed", "failure")
_MAX_OVERRIDES = 8  # Each may start a process.


class ListingRefresher:
    """Keeps a server's stored listings up to date, and stores what reviewers decide."""

    def __init__(
        self,
        servers: Documents[Server],
        statuses: Statuses,
        targets: Targets,
        processes: Processes,
        log: AuditLog,
        settings: Settings,
    ) -> None:
        self._servers = servers
        self._statuses = statuses
        self._targets = targets
        self._processes = processes
        self._log = log
        self._settings = settings
        self._sources_of_tools: list[ToolsOf] = []

    def also_ask(self, tools_of: ToolsOf) -> None:
        """This is a cycle: the gate's open connections may list more than a new one does."""
        self._sources_of_tools.append(tools_of)

    async def fetch(
        self,
        server: Server,
        token_owner: str | None = None,
        unstored: Mapping[str, str] = {},
        config: Mapping[str, str] = {},
        tags: Mapping[str, str] = {},
    ) -> Probed | None:
        """List the server, or return None if it is not usable yet. Call only after `register`."""
        if self._statuses.obstacle(server, token_owner, unstored):
            return None
        with tagging.stand_ins(server.definition) as stand_ins:
            folders = tagging.resolve(server.definition, tags) if tags else stand_ins
            target = await self._targets.resolve(
                server, config=config, token_owner=token_owner, unstored=unstored, tags=folders
            )
            return await probe(target, self._processes, self._settings)

    async def refresh(self, name: str, username: str, token_owner: str | None = None) -> None:
        """List a registered server again. A failure is not raised, but becomes its status."""
        server = self._servers.current.get(name)
        # Everyone sees the stored listing, so use a user's own tokens only if there is none yet.
        if server and not (token_owner and server.listings):
            await self._list_again(server, username, token_owner)

    async def check(self, server: Server, username: str) -> None:
        """Like `refresh`, but on record also if nothing has changed."""
        await self._list_again(server, username)
        await self._log.commit(change_record("checked", server, username))

    async def note_shown(self, server: Server) -> None:
        """A reviewer is about to read these changes, so `accept` is to pin no later ones."""
        shown = tuple(server.unreviewed)

        def store(connection: Connection) -> list[Record]:
            stored = stored_server(self._servers, connection, server.name)
            require_unchanged(stored, server.id)
            self._servers.put(connection, server.name, structs.replace(stored, shown=shown))
            return []

        if shown != server.shown:
            await self._log.change(store)

    async def accept(self, server: Server, digest: str | None, username: str) -> list[str]:
        """Pin the changes that are known now, and are still listed. Returns the tools' names."""
        if digest is not None and digest != pins.digest_of_changes(server):
            advice = f"look at `cedargate mcp diff {server.name}` again"
            raise Conflict(f"the changes are no longer those that you saw; {advice}")
        listed = await self._list_again(server, username)
        if (now := self._servers.current.get(server.name)) is None:
            raise no_such_server(server.name, self._servers.current)
        if now.version != server.version:
            raise Conflict(f'server "{server.name}" was changed meanwhile; accept again')
        known = server if digest is not None or server.unreviewed else now
        if listed is None and known.unreviewed:
            status = self._statuses.of(now)
            problem = f"only what it lists now can be accepted, and it is {status.status}"
            raise Conflict(f"{problem} ({status.detail}); run `{status.next_step}`")
        still_listed = ToolSet(listed or {}, now.exempt)
        read = server.shown if server.shown and digest is None else known.unreviewed
        chosen = {
            key: tool
            for key, tool in known.unreviewed.items()
            if key in read and tool in still_listed
        }
        names = sorted({tool["name"] for tool in chosen.values()})

        def store(connection: Connection) -> list[Record]:
            stored = stored_server(self._servers, connection, server.name)
            require_unchanged(stored, server.id)
            new = pins.accepted(stored, chosen, listed or {})
            self._servers.put(connection, server.name, new)
            shown = [name[:128] for name in names[:100]]
            details = {"digest": pins.digest_of_changes(known), "previous": replaced(stored, new)}
            return [change_record("accepted", stored, username, tools=shown, **details)]

        # What was withdrawn is forgotten, unless the reviewer has yet to see what replaced it.
        if names or (now.withdrawn and not now.unreviewed):
            await self._log.change(store)
        return names

    async def set_exempt(
        self,
        name: str,
        tool: str,
        field: str,
        is_exempt: bool,
        username: str,
        id: str | None = None,
    ) -> None:
        """Let one field of one tool differ from the pinned definition, or stop that."""
        edit = pins.with_exemption if is_exempt else pins.without_exemption
        change, pointer = "exempted" if is_exempt else "unexempted", pins.pointer_to(field)

        def store(connection: Connection) -> list[Record]:
            stored = stored_server(self._servers, connection, name)
            require_unchanged(stored, id)
            server = edit(stored, tool, pointer)
            self._servers.put(connection, name, server)
            details = {"tools": [tool], "fields": [pointer], "previous": replaced(stored, server)}
            return [change_record(change, server, username, **details)]

        await self._log.change(store)

    async def _list_again(
        self, server: Server, username: str, token_owner: str | None = None
    ) -> dict[str, Json] | None:
        """Returns, by digest, the tools that are listed now, or None if nothing could be listed."""
        (probed, failure), listed = await asyncio.gather(
            self._fetch_or_fail(server, token_owner), self._listed_for_sandboxes(server)
        )
        listed |= tools_by_digest(probed.listings.values()) if probed else {}
        withdrawn = ToolSet(listed, server.exempt).lacking(server.unreviewed)

        def store(connection: Connection) -> list[Record]:
            stored = self._servers.get(connection, server.name)
            if stored is None or stored.version != server.version:
                return []
            new = stored
            if probed:
                new = pins.without_withdrawn(pins.with_listing(stored, probed), withdrawn)
            new = structs.replace(new, failure=failure)
            if all(getattr(new, key) == getattr(stored, key) for key in _REFRESHED_FIELDS):
                return []
            self._servers.put(connection, server.name, new)
            changed = {
                new.unreviewed[key]["name"] for key in new.unreviewed.keys() - stored.unreviewed
            }
            more: Json = {"tools": names_in_record(changed)} if changed else {}
            more["previous"] = replaced(stored, new)
            return [change_record("failed" if failure else "listed", new, username, **more)]

        if probed or failure:
            await self._log.change(store)
        return listed if probed or listed else None

    async def _fetch_or_fail(
        self, server: Server, token_owner: str | None
    ) -> tuple[Probed | None, Failure | None]:
        try:
            return await self.fetch(server, token_owner), None
        except GatewayError as error:
            if server.definition.oauth and isinstance(error, NeedsAuth):
                return None, None  # Rejected tokens show as `needs-auth`, not as a failure.
            return None, Failure(error.message, error.details.get("stderr", []))

    async def _listed_for_sandboxes(self, server: Server) -> dict[str, Json]:
        """Some tools are listed only with a sandbox's config, tags or tokens, or in mid-session."""

        async def tools_with(overrides: SandboxOverrides) -> dict[str, Json]:
            with suppress(GatewayError):
                config, tags = dict(overrides.config), dict(overrides.tags)
                if probed := await self.fetch(server, overrides.token_owner, {}, config, tags):
                    return tools_by_digest(probed.listings.values())
            return {}

        async def tools_from(tools_of: ToolsOf) -> dict[str, Json]:
            return {digest_of(tool): tool for tool in await tools_of(server)}

        distinct = list(dict.fromkeys(server.seen_with.values()))[-_MAX_OVERRIDES:]
        found = await asyncio.gather(
            *map(tools_with, distinct), *map(tools_from, self._sources_of_tools)
        )
        return {digest: tool for tools in found for digest, tool in tools.items()}
