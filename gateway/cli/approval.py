"""`cedargate approval`: the calls that wait for an operator."""

from typing import Annotated, Any

from typer import Argument, Option

from gateway.audit.wording import call_name
from gateway.cli.client import connect
from gateway.cli.commands import Report, group, reports
from gateway.cli.output import labelled, table
from gateway.text import check_name

app = group("Approve or deny the calls that wait for an operator.")

Id = Annotated[str, Argument(metavar="ID", help="From `approval ls`, or the waiting call.")]
Comment = Annotated[
    str, Option(metavar="TEXT", help="It is recorded. On a denial, the agent reads it.")
]
_SUMMARY_CHARACTERS = 80


@app.command()
@reports
def ls() -> Report:
    """List the approvals that wait for an answer, and the void ones."""
    with connect() as api:
        found = api.get("/approvals")
    rows = (
        (
            one["id"],
            one["sandbox"],
            _name(one),
            "void" if one["state"] == "void" else one["expires_at"],
            one.get("void_because") or one["reason"],
            _summary(one),
        )
        for one in found["approvals"]
    )
    return Report(found, table(("ID", "SANDBOX", "CALL", "EXPIRES", "REASON", "ARGUMENTS"), rows))


@app.command()
@reports
def show(approval_id: Id) -> Report:
    """Show a call, with all of its arguments."""
    with connect() as api:
        approval = api.get(_path(approval_id))
    fields = {
        "ID": approval["id"],
        "State": approval["state"],
        "Void because": approval.get("void_because"),
        "Decided by": approval["decided_by"],
        "Comment": approval.get("comment"),
        "Sandbox": approval["sandbox"],
        "User": approval["username"],
        "Server": approval["server"],
        "Tool": approval["tool"],
        "Resource": _name(approval),
        "Reason": approval["reason"],
        "Rule": ", ".join(approval.get("rules") or [approval["rule"]]),
        "Asked": approval["created_at"],
        "Expires": approval["expires_at"],
        "Record": approval["event_id"],
    }
    arguments = (f"  {line}" for line in approval["arguments"].split("\n"))
    return Report(approval, [*labelled(fields), "Arguments:", *arguments])


@app.command()
@reports
def approve(approval_id: Id, comment: Comment = "") -> Report:
    """Approve a call. It runs once: now if it is held, or else when the sandbox repeats it."""
    with connect() as api:
        approval = api.post(f"{_path(approval_id)}/approve", {"comment": comment})
    until = approval["expires_at"]
    next_step = f"If it is held, it runs now. If not, the same call succeeds once, until {until}."
    return Report(approval, [f"Approved {_call(approval)}. {next_step}"])


@app.command()
@reports
def deny(approval_id: Id, comment: Comment = "") -> Report:
    """Refuse the call."""
    with connect() as api:
        approval = api.post(f"{_path(approval_id)}/deny", {"comment": comment})
    return Report(approval, [f"Denied {_call(approval)}."])


def _path(approval_id: str) -> str:
    return f"/approvals/{check_name('approval', approval_id.strip())}"


def _name(approval: dict[str, Any]) -> str:
    return call_name(approval["server"], approval["resource_id"])


def _call(approval: dict[str, Any]) -> str:
    return f'{_name(approval)} for sandbox "{approval["sandbox"]}"'


def _summary(approval: dict[str, Any]) -> str:
    line = " ".join(part.lstrip(" ") for part in approval["arguments"].split("\n"))
    if approval["arguments_cut"] or len(line) > _SUMMARY_CHARACTERS:
        return f"{line[:_SUMMARY_CHARACTERS]}... (cut; see `approval show`)"
    return line
