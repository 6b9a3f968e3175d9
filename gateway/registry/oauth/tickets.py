"""An authorization that has begun. Its `state` finds it, and works once."""

from urllib.parse import parse_qs

import msgspec
from msgspec import Struct

from gateway.errors import InvalidInput
from gateway.registry.oauth.shelf import Shelf, Storage, digest

_LIFETIME_SECONDS = 30 * 60


class Ticket(Struct, frozen=True):
    server: str
    holder: str | None
    username: str
    issuer: str


async def issue(shelf: Shelf, state: str, username: str, issuer: str) -> None:
    ticket = msgspec.json.encode(Ticket(shelf.server.name, shelf.holder, username, issuer))
    await shelf.swap(f"ticket:{digest(state)}", None, ticket.decode(), _LIFETIME_SECONDS)


async def redeem(
    storage: Storage, callback_url: str, begun_by: tuple[str, str] | None
) -> tuple[Ticket, Shelf]:
    """`begun_by` is the server and operator of `mcp auth`. None takes only a holder's ticket."""
    state = parse_qs(callback_url.partition("?")[2].partition("#")[0]).get("state", [""])[0]
    label = f"ticket:{digest(state)}"
    for name, secret in storage.vault.stored.current.items():
        if secret.kind != "oauth" or not name.endswith(label):
            continue
        if (text := storage.unexpired(name, secret)) is None:
            break
        ticket = msgspec.json.decode(text, type=Ticket)
        server = storage.servers.current.get(ticket.server)
        owner = (ticket.server, ticket.username) if ticket.holder is None else None
        if server and server.definition.oauth and owner == begun_by:
            shelf = Shelf(storage, server, ticket.holder, granter=ticket.username)
            if await shelf.swap(label, text, None):  # Fails too if the server's URL has changed.
                return ticket, shelf
    raise InvalidInput("this authorization is unknown, expired or already used; begin another")
