"""`cedargate grant`: a user is in a team for a while."""

from collections.abc import Iterable
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from gateway.cli.client import connect
from gateway.cli.commands import Report, group, is_for_subcommand, only_value, reports
from gateway.cli.output import note, table
from gateway.errors import NotFound

app = group("Put a user in a team for a while.")

User = Annotated[list[str] | None, Option(metavar="NAME", help="As their sandboxes name them.")]
Team = Annotated[list[str] | None, Option(metavar="NAME", help="As the policy names it.")]


@app.callback(invoke_without_command=True)
@reports
def grant(
    context: Context,
    user: User = None,
    team: Team = None,
    duration: Annotated[str | None, Option("--for", metavar="TIME", help="Such as 2h.")] = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why. It is recorded.")] = None,
) -> Report:
    if is_for_subcommand(context):
        return Report(None, [])
    body = _membership(user, team) | {"for": duration, "reason": reason}
    if missing := [f"--{flag}" for flag, value in body.items() if value is None]:
        raise BadParameter(f"also give {', '.join(missing)}")
    with connect() as api:
        made = api.post("/grants", body)
    for warning in made["warnings"]:
        note(f"warning: {warning}")
    until = f"{made['user']} is in the team {made['team']} until {made['expires_at']}."
    return Report(made, [f"{until} `cedargate grant rm {made['id']}` ends that sooner."])


@app.command()
@reports
def ls() -> Report:
    """List the grants in force."""
    with connect() as api:
        found = api.get("/grants")
    keys = ("id", "user", "team", "expires_at", "created_by", "reason")
    rows = ([one[key] for key in keys] for one in found["grants"])
    return Report(found, table(("ID", "USER", "TEAM", "UNTIL", "BY", "REASON"), rows))


@app.command()
@reports
def rm(
    grant_id: Annotated[str | None, Argument(metavar="[ID]", help="From `grant ls`.")] = None,
    user: User = None,
    team: Team = None,
) -> Report:
    """End a grant now. Name it by its id, or by its user and team."""
    given = {"id": grant_id} | _membership(user, team)
    wanted = {key: value.strip() for key, value in given.items() if value is not None}
    if wanted.keys() not in ({"id"}, {"user", "team"}):
        raise BadParameter("give a grant's ID, or else --user and --team")
    with connect() as api:
        in_force = api.get("/grants")["grants"]
        ended = next((one for one in in_force if wanted.items() <= one.items()), None)
        if ended is None:
            raise NotFound("there is no such grant; `cedargate grant ls` lists those in force")
        api.delete(f"/grants/{ended['id']}")
    return Report(ended, [f"Ended the grant of the team {ended['team']} to {ended['user']}."])


def grants_text(grants: Iterable[Any]) -> str:
    return "; ".join(f"{one['team']} until {one['expires_at']} ({one['reason']})" for one in grants)


def _membership(user: User, team: Team) -> dict[str, str | None]:
    return {"user": only_value(user, "--user"), "team": only_value(team, "--team")}
