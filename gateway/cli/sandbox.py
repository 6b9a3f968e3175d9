"""`cedargate sandbox`: the identities that agents connect with."""

from typing import Annotated

from typer import Argument, Option

from gateway.cli.client import connect
from gateway.cli.commands import Force, Report, comma_separated, confirm, group, reports
from gateway.cli.output import labelled, table
from gateway.text import check_name

app = group("Give sandboxes an identity and a token.")

Name = Annotated[str, Argument(metavar="NAME", help="The sandbox's name.")]


@app.command()
@reports
def create(
    name: Name,
    profile: Annotated[str, Option(help="One of entities/profiles.yaml.")] = "default",
    static_mcp: Annotated[
        list[str] | None, Option(help="A fixed set of servers: a,b or none. Repeatable.")
    ] = None,
    repo: Annotated[
        list[str] | None, Option(metavar="OWNER/NAME", help="A repository that it works on.")
    ] = None,
) -> Report:
    """Create a sandbox, and print its URL and token."""
    servers = comma_separated(static_mcp) if static_mcp else None
    spec = {"name": name, "profile": profile, "static_mcp": [] if servers == ["none"] else servers}
    spec["repos"] = comma_separated(repo or ())
    with connect() as api:
        sandbox = api.post("/sandboxes", spec)
    fields = {
        "Mode": sandbox["mode"],
        "Servers": ", ".join(sandbox["servers"]) or "none",
        "URL": sandbox["url"],
        "Token": sandbox["token"],
    }
    heading = f'Sandbox "{name}" created. Its token is shown only this once.'
    return Report(sandbox, [heading, *labelled(fields)])


@app.command()
@reports
def ls() -> Report:
    """List the sandboxes."""
    with connect() as api:
        found = api.get("/sandboxes")
    rows = (
        (one["name"], one["profile"], one["mode"], ",".join(one["servers"]), one["created_at"])
        for one in found["sandboxes"]
    )
    return Report(found, table(("NAME", "PROFILE", "MODE", "SERVERS", "CREATED"), rows))


@app.command()
@reports
def rm(name: Name, force: Force = False) -> Report:
    """Remove a sandbox. Its token stops working at once."""
    confirm(f'Remove sandbox "{name}" and revoke its token?', force)
    with connect() as api:
        api.delete(f"/sandboxes/{check_name('sandbox', name)}")
    return Report({"name": name, "removed": True}, [f'Sandbox "{name}" removed'])
