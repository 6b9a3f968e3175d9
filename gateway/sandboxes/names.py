"""Gives tools and prompts their names in a sandbox. A name never moves to another server."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import msgspec
from sqlalchemy import Connection

from gateway.registry.server import Server
from gateway.store.authentication import authenticator_of
from gateway.store.database import Database
from gateway.store.tables import exposed_names

Owner = tuple[str, str]  # A server, and its own name for the item.
Given = dict[str, dict[str, Owner]]  # By kind, then by exposed name.

SCRIPT_TOOL_PREFIX = "codemode-exec-"
_BUILT_IN_TOOLS = ("code-mode", "mcp-add", "mcp-config-set", "mcp-exec", "mcp-find")
_MAX_LONG_NAME = 48
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


def authorize_tool_of(server: Server) -> str | None:
    definition = server.definition
    return f"{server.name}-authorize" if definition.oauth and not definition.shared else None


def _is_built_in(kind: str, also: Collection[str], name: str) -> bool:
    is_fixed = name in _BUILT_IN_TOOLS or name.startswith(SCRIPT_TOOL_PREFIX)
    return kind == "tools" and (is_fixed or name in also)


def long_name(owner: Owner) -> str:
    name = "__".join(owner)
    return name if len(name) <= _MAX_LONG_NAME and not _UNSAFE.search(name) else _hashed(owner)


def _hashed(owner: Owner, attempt: int = 0) -> str:
    digest = hashlib.sha256(f"{owner[0]}\n{owner[1]}\n{attempt}".encode()).hexdigest()[:8]
    return f"{_UNSAFE.sub('_', '__'.join(owner))[: _MAX_LONG_NAME - 9]}_{digest}"


def extended(
    given: Mapping[str, Owner], owners: Sequence[Owner], is_reserved: Callable[[str], bool]
) -> dict[str, Owner]:
    """`given`, with a name for each of the owners that has none yet."""
    names = dict(given)
    named = set(names.values())
    long_forms = {form for owner in owners for form in (long_name(owner), "__".join(owner))}
    for owner in owners:
        if owner in named:
            continue
        name, attempt = owner[1], 0
        if name in names or name in long_forms or is_reserved(name):
            name = long_name(owner)
        while name in names:
            name, attempt = _hashed(owner, attempt), attempt + 1
        names[name] = owner
    return names


def accepted(given: Mapping[str, Owner], owners: Sequence[Owner]) -> dict[str, Owner]:
    """Every name that a call may use: those given out, and unambiguous long forms."""
    forms = [(form, owner) for owner in owners for form in {long_name(owner), "__".join(owner)}]
    uses = Counter(form for form, _ in forms)
    return {form: owner for form, owner in forms if uses[form] == 1} | dict(given)


class Names:
    """Stores the names that each sandbox has been given."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def assign(
        self, sandbox_id: str, wanted: Mapping[str, Sequence[Owner]], reserved: Collection[str]
    ) -> Given:
        """The names given out in this sandbox. New ones are stored before they are returned."""
        if not any(wanted.values()):
            return {kind: {} for kind in wanted}
        this_sandbox = exposed_names.c.sandbox_id == sandbox_id

        def compute(connection: Connection) -> tuple[Given, bool]:
            rows = authenticator_of(connection).select(connection, exposed_names, this_sandbox)
            stored = msgspec.json.decode(rows[0].body, type=Given) if rows else {}
            given = {
                kind: extended(stored.get(kind, {}), owners, partial(_is_built_in, kind, reserved))
                for kind, owners in wanted.items()
            }
            return given, given != stored

        def store(connection: Connection) -> Given:
            given, _ = compute(connection)
            row = {"sandbox_id": sandbox_id, "body": msgspec.json.encode(given).decode()}
            authenticator_of(connection).put(connection, exposed_names, row)
            return given

        given, is_new = await self._database.read(compute)
        return await self._database.write(store) if is_new else given
