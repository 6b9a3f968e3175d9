"""Fetches a server's tools, prompts and resources, following pagination."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec import Struct

from gateway import protocol
from gateway.protocol import Json, RpcError
from gateway.settings import Settings
from gateway.upstream.failures import BadAnswer

Fetch = Callable[[str, Json], Awaitable[Json]]

_MAX_EMPTY_PAGES = 20


class Kind(NamedTuple):
    """One of MCP's lists: its method, its capability, and the key that identifies an item."""

    method: str
    capability: str
    identified_by: str


# Each key is the name of the list in a result.
KINDS = {
    "tools": Kind("tools/list", "tools", "name"),
    "prompts": Kind("prompts/list", "prompts", "name"),
    "resources": Kind("resources/list", "resources", "uri"),
    "resourceTemplates": Kind("resources/templates/list", "resources", "uriTemplate"),
}


class Listing(Struct, frozen=True):
    """All that a server offers. `problems` says, by kind, why a list is incomplete."""

    capabilities: Json = {}
    instructions: str = ""
    items: dict[str, list[Json]] = {}
    problems: dict[str, str] = {}

    def of(self, kind: str) -> list[Json]:
        return self.items.get(kind, [])


async def fetch_kind(
    server: str, kind: str, fetch: Fetch, settings: Settings
) -> tuple[list[Json], str]:
    """Fetch every page of one list. Returns the items, and why they are incomplete, if so."""
    method, _, key = KINDS[kind]
    found: dict[str, Json] = {}
    cursors: set[str] = set()
    params: Json = {}
    problem, size, marks, empty_pages = "", 0, 0, 0
    while True:
        try:
            result = await fetch(method, params)
            marks += protocol.marks_in(bytes(result.get(kind, b"")))
            page = protocol.field(result, kind) if marks <= protocol.MAX_SERVER_MARKS else []
            cursor = protocol.field(result, "nextCursor")
        except RpcError as error:
            if error.code == protocol.METHOD_NOT_FOUND and not params:
                return [], ""
            if kind == "tools":
                raise BadAnswer(server, f"failed {method}: {error.message[:300]}") from None
            return list(found.values()), f"{method} failed with error {error.code}"
        except protocol.MALFORMED:
            raise BadAnswer(server, f"answered {method} with JSON that cannot be read") from None
        before = len(found)
        for item in page if isinstance(page, list) else [page]:
            if isinstance(item, dict) and isinstance(item.get(key), str):
                found.setdefault(item[key], item)
            else:
                problem = f"{method} gave an entry with no {key}, which was left out"
        size += len(result.get(kind, b""))
        empty_pages += len(found) == before
        if excess := _limit_exceeded(kind, len(found), size, marks, settings):
            if kind == "tools":
                raise BadAnswer(server, excess)
            return list(found.values())[: settings.max_server_tools], excess
        if not cursor or not isinstance(cursor, str):
            return list(found.values()), problem
        if cursor in cursors or empty_pages > _MAX_EMPTY_PAGES:
            return list(found.values()), f"{method} gave cursors in a loop, which was cut"
        cursors.add(cursor)
        params = {"cursor": cursor}


def _limit_exceeded(kind: str, count: int, size: int, marks: int, settings: Settings) -> str:
    if count > settings.max_server_tools:
        return settings.exceeded("max_server_tools", f"lists too many {kind}").message
    if size > settings.max_server_message_bytes:
        return settings.exceeded("max_server_message_bytes", "lists too many bytes").message
    if marks > protocol.MAX_SERVER_MARKS:
        return f"lists {kind} with more than {protocol.MAX_SERVER_MARKS:,} commas and brackets"
    return ""
