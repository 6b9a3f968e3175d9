"""`cedargate token`: operators' tokens."""

from typing import Annotated, Literal

from typer import Argument, Option

from gateway.cli.client import connect
from gateway.cli.commands import Force, Report, confirm, group, reports
from gateway.cli.output import labelled, table
from gateway.text import check_name

app = group("Give people and programs a role on the gateway.")

Name = Annotated[str, Argument(metavar="NAME", help="The operator's name in the audit log.")]


@app.command()
@reports
def create(
    name: Name,
    role: Annotated[
        Literal["admin", "operator", "provisioner", "security", "auditor", "monitor", "developer"],
        Option(case_sensitive=False, help="Decides what the operator may do."),
    ],
    ttl: Annotated[str | None, Option(help="How long it lasts, such as 12h or 90d.")] = None,
) -> Report:
    """Create a token, and print it."""
    with connect() as api:
        made = api.post("/tokens", {"name": name, "role": role, "ttl": ttl})
    fields = {"Role": made["role"], "Expires": made["expires_at"], "Token": made["token"]}
    return Report(made, [f'Token "{name}" created. It is shown only this once.', *labelled(fields)])


@app.command()
@reports
def ls() -> Report:
    """List the tokens."""
    with connect() as api:
        found = api.get("/tokens")
    rows = (
        (
            one["name"],
            one["role"],
            one["created_at"],
            "expired" if one["is_expired"] else one["expires_at"],
        )
        for one in found["tokens"]
    )
    return Report(found, table(("NAME", "ROLE", "CREATED", "EXPIRES"), rows))


@app.command()
@reports
def rm(name: Name, force: Force = False) -> Report:
    """Remove a token. It stops working at once."""
    confirm(f'Remove the token "{name}"?', force)
    with connect() as api:
        api.delete(f"/tokens/{check_name('token', name)}")
    return Report({"name": name, "removed": True}, [f'Token "{name}" removed'])
