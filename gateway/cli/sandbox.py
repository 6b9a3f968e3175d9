"""`cedargate sandbox`: the identities that agents connect with."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from gateway import clock
from gateway.cli.client import connect
from gateway.cli.commands import Force, Report, comma_separated, confirm, group, reports, with_flags
from gateway.cli.freeze import target_text
from gateway.cli.grant import grants_text
from gateway.cli.output import labelled, note, table
from gateway.text import check_name, parse_tags

app = group("Give sandboxes an identity and a token.")

Name = Annotated[str, Argument(metavar="NAME", help="The sandbox's name.")]
Ttl = Annotated[str | None, Option(help="How long the token works: 30m, 12h or 7d.")]


def sandbox_flags(
    profile: Annotated[str, Option(help="A profile from entities/profiles.yaml.")] = "default",
    static_mcp: Annotated[
        list[str] | None, Option(help="A fixed set of servers: a,b or none. Repeatable.")
    ] = None,
    user: Annotated[str | None, Option(help="The person that it acts for.")] = None,
    team: Annotated[list[str] | None, Option(help="A team that it is in. Repeatable.")] = None,
    repo: Annotated[
        list[str] | None, Option(metavar="OWNER/NAME", help="A repository that it works on.")
    ] = None,
    agent: Annotated[str, Option(help="The agent that runs in it, such as claude.")] = "",
    ttl: Ttl = None,
    tag: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A tag that rules can read. Repeatable.")
    ] = None,
) -> dict[str, Any]:
    tags = parse_tags(tag or ())
    for key, value in tags.items():
        if value.startswith("/") and value[1:].endswith("/"):  # As a shell completes a folder.
            note(f'warning: the tag "{key}" ends in "/", so no folder in `context.path` equals it')
    return {
        "profile": profile,
        "static_mcp": _fixed_set(static_mcp) if static_mcp else None,
        "user": user,
        "teams": comma_separated(team or ()),
        "repos": comma_separated(repo or ()),
        "agent": agent,
        "ttl": ttl,
    } | ({"tags": tags} if tags else {})


def sandbox_path(name: str) -> str:
    return f"/sandboxes/{check_name('sandbox', name)}"


@app.command()
@reports
@with_flags("spec", sandbox_flags)
def create(name: Name, spec: dict[str, Any]) -> Report:
    """Create a sandbox, and print its URL and token."""
    with connect() as api:
        sandbox = api.post("/sandboxes", {"name": name, **spec})
    return _with_token(sandbox, f'Sandbox "{name}" created. Its token is shown only this once.')


@app.command()
@reports
def ls() -> Report:
    """List the sandboxes."""
    with connect() as api:
        found = api.get("/sandboxes")
    rows = (
        (
            one["name"],
            one["profile"],
            one["mode"],
            ",".join(one["servers"]),
            one["user"],
            one["created_at"],
            "expired" if one["is_expired"] else _expiry(one),
        )
        for one in found["sandboxes"]
    )
    header = ("NAME", "PROFILE", "MODE", "SERVERS", "USER", "CREATED", "EXPIRES")
    return Report(found, table(header, rows))


@app.command()
@reports
def inspect(name: Name) -> Report:
    """Show a sandbox, the tools that it sees, and why others are hidden."""
    with connect() as api:
        sandbox = api.get(sandbox_path(name)) | api.get(f"{sandbox_path(name)}/tools")
    config = (f"{server}: {', '.join(keys)}" for server, keys in sandbox["config_keys"].items())
    fields = {
        "Name": sandbox["name"],
        "Profile": sandbox["profile"],
        "Mode": sandbox["mode"],
        "Servers": ", ".join(sandbox["servers"]) or "none",
        "Config keys": "; ".join(config),
        "User": sandbox["user"],
        "Teams": ", ".join(sandbox["teams"]),
        "Granted": grants_text(sandbox.get("grants", ())),
        "Frozen": "; ".join(
            f"{target_text(one)}: {one['reason']}" for one in sandbox.get("freezes", ())
        ),
        "Repositories": ", ".join(sandbox["repos"]),
        "Tags": ", ".join(f"{key}={value}" for key, value in sandbox.get("tags", {}).items()),
        "Agent": sandbox["agent"],
        "Created": f"{sandbox['created_at']} by {sandbox['created_by']}",
        "Expired" if sandbox["is_expired"] else "Expires": _expiry(sandbox),
        "Issuer entry": sandbox.get("entry"),
        "Signed in with": ", ".join(one["client"] for one in sandbox.get("sign_ins", ())),
    }
    rows = (
        (
            tool["name"],
            tool["server"] or "(built-in)",
            "no" if tool["hidden_because"] else "yes",
            tool["hidden_because"],
        )
        for tool in sandbox["tools"]
    )
    tools = table(("TOOL", "SERVER", "VISIBLE", "HIDDEN BECAUSE"), rows)
    return Report(sandbox, [*labelled(fields), "", *tools])


@app.command()
@reports
def rotate_token(name: Name, ttl: Ttl = None) -> Report:
    """Replace a sandbox's token. The old one stops working at once."""
    with connect() as api:
        sandbox = api.post(f"{sandbox_path(name)}/token", {"ttl": ttl})
    return _with_token(sandbox, f'Sandbox "{name}" has a new token. It is shown only this once.')


@app.command()
@reports
def config(
    name: Name,
    agent: Annotated[
        str | None,
        Option(
            help="claude, codex, cursor, devin, gemini, kiro, opencode or vscode. "
            "By default, the sandbox's own."
        ),
    ] = None,
) -> Report:
    """Print the MCP config that connects an agent to this sandbox."""
    with connect() as api:
        found = api.get(f"{sandbox_path(name)}/config", agent=agent)
    note(f"Merge this into {found['file']}, and set MCP_GATEWAY_TOKEN where the agent runs.")
    return Report(found, found["text"].split("\n"))


@app.command()
@reports
def rm(name: Name, force: Force = False) -> Report:
    """Remove a sandbox. Its token stops working at once."""
    confirm(f'Remove sandbox "{name}" and revoke its token?', force)
    with connect() as api:
        api.delete(sandbox_path(name))
    return Report({"name": name, "removed": True}, [f'Sandbox "{name}" removed'])


def _expiry(sandbox: dict[str, Any]) -> str | None:
    idle = sandbox.get("idle_seconds")
    return f"after {clock.duration_text(idle)} unused" if idle else sandbox["expires_at"]


def _fixed_set(values: list[str]) -> list[str]:
    servers = comma_separated(values)
    if "none" not in map(str.lower, servers):
        return servers
    if len(servers) > 1:
        raise typer.BadParameter("give servers or none, not both", param_hint="--static-mcp")
    return []


def _with_token(sandbox: dict[str, Any], heading: str) -> Report:
    fields = {
        "Mode": sandbox["mode"],
        "Servers": ", ".join(sandbox["servers"]) or "none",
        "User": sandbox["user"],
        "Expires": sandbox["expires_at"],
        "URL": sandbox["url"],
        "Token": sandbox["token"],
    }
    return Report(sandbox, [heading, *labelled(fields)])
