"""`cedargate secret`: the credentials that servers get."""

import sys
from typing import Annotated
from urllib.parse import quote

import typer
from typer import Argument, Option

from gateway.cli.client import connect
from gateway.cli.commands import Force, Report, confirm, group, reports
from gateway.cli.mcp.installs import showing_installs
from gateway.cli.output import table
from gateway.errors import InvalidInput
from gateway.text import count_of

app = group("Store credentials for servers. No command shows one again.")

Name = Annotated[str, Argument(metavar="NAME", help="mcp:SERVER:x, which SERVER uses as ${x}.")]


@app.command("set")
@reports
def set_secret(name: Name) -> Report:
    """Store a secret. Its value comes from stdin, or from a prompt."""
    if sys.stdin.isatty():
        value = typer.prompt("Value", hide_input=True, err=True)
    else:
        try:
            value = sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n").strip("\n")
        except UnicodeDecodeError:
            raise InvalidInput("the value on stdin is not UTF-8 text") from None
    if not value:
        raise InvalidInput("the value is empty; pipe it into this command")
    with connect() as api, showing_installs(api):
        api.put(_path(name), {"value": value})
    return Report({"name": name, "set": True}, [f"Secret {name} set"])


@app.command()
@reports
def ls() -> Report:
    """List the secrets' names."""
    with connect() as api:
        found = api.get("/secrets")
    rows = ((one["name"], one["updated_at"], one["bound_to"]) for one in found["secrets"])
    return Report(found, table(("NAME", "UPDATED", "BOUND TO"), rows))


@app.command()
@reports
def rm(name: Name, force: Force = False) -> Report:
    """Remove a secret."""
    confirm(f"Remove the secret {name}?", force)
    with connect() as api:
        api.delete(_path(name))
    return Report({"name": name, "removed": True}, [f"Secret {name} removed"])


@app.command()
@reports
def rotate_key(
    discard_unreadable: Annotated[
        bool, Option("--discard-unreadable", help="Delete the secrets whose key is lost.")
    ] = False,
) -> Report:
    """Re-encrypt every secret with a new master key."""
    with connect() as api:
        done = api.post(f"/keys/master/rotate?discard_unreadable={discard_unreadable}")
    lines = [f"Master key rotated: {count_of(done['resealed'], 'secret')} re-encrypted"]
    if done["discarded"]:
        lines.append(f"{count_of(done['discarded'], 'unreadable secret')} deleted")
    if not done["old_key_removed"]:
        lines.append("master.key is read-only, so remove its older lines yourself")
    return Report(done, [*lines, "Back up the new key. Older backups need the old one."])


def _path(name: str) -> str:
    return f"/secrets/{quote(name.replace('/', ' '), safe=':', errors='replace')}"
