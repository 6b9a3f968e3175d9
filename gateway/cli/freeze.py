"""`cedargate freeze` and `unfreeze`: the stop button."""

from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from gateway.cli.client import connect
from gateway.cli.commands import Report, group, is_for_subcommand, only_value, reports, with_flags
from gateway.cli.output import note, table
from gateway.errors import NotFound
from gateway.text import count_of

app = group("Stop sandboxes or a server at once, whatever the policy says.")

Names = list[str] | None
Target = dict[str, Any]
_FLAGS = "--sandbox, --user, --team, --profile, --server and --all"


def _target_flags(
    sandbox: Annotated[Names, Option(metavar="NAME", help="This sandbox.")] = None,
    user: Annotated[Names, Option(metavar="NAME", help="This user's sandboxes.")] = None,
    team: Annotated[Names, Option(metavar="NAME", help="This team's sandboxes.")] = None,
    profile: Annotated[Names, Option(metavar="NAME", help="This profile's sandboxes.")] = None,
    server: Annotated[Names, Option(metavar="NAME", help="This server, for all.")] = None,
    everything: Annotated[bool, Option("--all", help="Every sandbox.")] = False,
) -> Target:
    given = {"sandbox": sandbox, "user": user, "team": team, "profile": profile, "server": server}
    named: Target = {key: only_value(names, f"--{key}") for key, names in given.items() if names}
    return named | ({"all": True} if everything else {})


@app.callback(invoke_without_command=True)
@reports
@with_flags("target", _target_flags)
def freeze(
    context: Context,
    target: Target,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help="Why. It is recorded, and agents read it.")
    ] = None,
) -> Report:
    if is_for_subcommand(context):
        return Report(None, [])
    if len(target) != 1 or reason is None:
        raise BadParameter(f"give --reason, and exactly one of {_FLAGS}")
    with connect() as api:
        made = api.post("/freezes", target | {"reason": reason})
    if not made["sandboxes"] and made["scope"] in ("user", "team"):
        note(f"warning: no present sandbox has this {made['scope']}; check `cedargate sandbox ls`")
    bound = count_of(made["sandboxes"], "sandbox")
    lift = f"`cedargate unfreeze {made['id']}` lifts it."
    return Report(made, [f"Froze {target_text(made)}. That binds {bound} so far. {lift}"])


@app.command()
@reports
def ls() -> Report:
    """List the freezes in force."""
    with connect() as api:
        found = api.get("/freezes")
    rows = (
        (
            one["id"],
            one["scope"],
            one["name"],
            str(one["sandboxes"]),
            one["created_by"],
            one["created_at"],
            one["reason"],
        )
        for one in found["freezes"]
    )
    return Report(found, table(("ID", "SCOPE", "NAME", "SANDBOXES", "BY", "SINCE", "REASON"), rows))


@reports
@with_flags("target", _target_flags)
def unfreeze(
    target: Target,
    freeze_id: Annotated[str | None, Argument(metavar="[ID]", help="From `freeze ls`.")] = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why. It is recorded.")] = None,
) -> Report:
    """Lift one freeze. Name it by its id, or by the flag that made it."""
    if len(target) + (freeze_id is not None) != 1:
        raise BadParameter(f"give a freeze's ID, or else exactly one of {_FLAGS}")
    with connect() as api:
        in_force = api.get("/freezes")["freezes"]
        lifted = next((one for one in in_force if _is_named(one, target, freeze_id)), None)
        if lifted is None:
            others = "".join(f"; {one['id']} is on {target_text(one)}" for one in in_force[:10])
            raise NotFound(f"there is no such freeze{others}")
        api.delete(f"/freezes/{lifted['id']}", reason=reason)
    remaining = [f"Still frozen: {target_text(one)}" for one in in_force if one is not lifted]
    return Report(lifted, [f"Lifted the freeze on {target_text(lifted)}.", *remaining])


def target_text(freeze: Any) -> str:
    return (
        "all sandboxes" if freeze["scope"] == "all" else f"the {freeze['scope']} {freeze['name']}"
    )


def _is_named(freeze: Any, target: Target, freeze_id: str | None) -> bool:
    if freeze_id is not None:
        return bool(freeze["id"] == freeze_id.strip().lower())
    if (scope := freeze["scope"]) not in target or scope == "all":
        return scope in target
    fold = str.casefold if scope in ("user", "team") else str
    return fold(target[scope].strip()) == fold(freeze["name"])
