"""`cedargate tracker`: what the policy's trackers have counted."""

from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from gateway.cli.client import connect
from gateway.cli.commands import Report, group, reports
from gateway.cli.output import table
from gateway.text import check_name, count_of

app = group("Show or reset what the policy's trackers have counted.")

Sandbox = Annotated[str | None, Option(metavar="NAME", help="Only for this sandbox.")]
User = Annotated[str | None, Option(metavar="NAME", help="Only for this user and their sandboxes.")]
Profile = Annotated[
    str | None, Option(metavar="NAME", help="Only for this profile and its sandboxes.")
]
_HEADER = ("TRACKER", "PER", "OWNER", "WITHIN", "COUNT", "SUM", "DISTINCT", "OLDEST LEAVES")


@app.command()
@reports
def ls(sandbox: Sandbox = None, user: User = None, profile: Profile = None) -> Report:
    """List each tracker's figures, and when its oldest call leaves the window."""
    whose = _given(sandbox=sandbox, user=user, profile=profile)
    with connect() as api:
        found = api.get("/trackers", **whose)
    if not found["trackers"]:
        return Report(found, ["The policy in force has no tracker."])
    rows, counting = list(map(_row, found["figures"])), {one["tracker"] for one in found["figures"]}
    idle = [one for one in found["trackers"] if one["name"] not in counting and not whose]
    rows += [(one["name"], one["per"], "", _within(one), "0", "", "", "") for one in idle]
    more = ["Some owners are left out; name one with --sandbox or --user."] if found["more"] else []
    return Report(found, table(_HEADER, rows) + more)


@app.command()
@reports
def reset(
    name: Annotated[str, Argument(metavar="NAME", help="The tracker's name.")],
    reason: Annotated[str, Option(metavar="TEXT", help="Why. It is recorded.")],
    sandbox: Sandbox = None,
    user: User = None,
    profile: Profile = None,
    everyone: Annotated[bool, Option("--all", help="For every owner.")] = False,
) -> Report:
    """Forget what a tracker has counted."""
    whose = _given(sandbox=sandbox, user=user, profile=profile)
    if everyone == bool(whose):
        raise BadParameter("give exactly one of --sandbox, --user, --profile and --all")
    with connect() as api:
        body = whose | {"all": everyone, "reason": reason}
        done = api.post(f"/trackers/{check_name('tracker', name)}/reset", body)
    if not done["tallies"]:
        return Report(done, [f'Tracker "{name}" held nothing there. The reset is recorded.'])
    return Report(done, [f'Reset tracker "{name}" for {count_of(done["tallies"], "owner")}.'])


def _given(**options: str | None) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    if len(given) > 1:
        raise BadParameter("give only one of --sandbox, --user and --profile")
    return given


def _row(one: Any) -> tuple[str, ...]:
    count = "unreadable" if one["count"] is None else str(one["count"])
    values = ("" if one[key] is None else str(one[key]) for key in ("sum", "distinct"))
    return (
        one["tracker"],
        one["per"],
        one["owner"],
        _within(one),
        count,
        *values,
        one["oldest_leaves_at"],
    )


def _within(one: Any) -> str:
    return str(one["within"] or "ever")
