"""The `cedargate policy` group with its commands on revisions, and `cedargate init`."""

import shlex
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from typer import Argument, Option

from gateway.cli.client import connect
from gateway.cli.commands import Report, group, reports
from gateway.cli.output import finding_lines, note, table
from gateway.cli.policy import check, diff, diff_layout, explain, scan, suggest, test
from gateway.text import count_of

app = group("Put rules in force.")
app.command()(check.check)
app.command()(check.fmt)
app.command()(test.test)
app.command()(scan.scan)
app.command()(explain.explain)
app.command()(explain.matrix)
app.command()(diff.diff)
app.command()(suggest.suggest)

Folder = Annotated[
    Path, Argument(metavar="DIR", help="The folder that holds policies/ and entities/.")
]
Message = Annotated[
    str, Option("--message", "-m", metavar="TEXT", help="Why, for the history and the audit log.")
]
Source = Annotated[str, Option(metavar="REF", help="Where it comes from, such as a commit.")]

_SUBJECT_CHARACTERS = 72


@reports
def init(folder: Folder) -> Report:
    """Write the starter policies/ and entities/."""
    from gateway.revisions.folder import write_starter

    written = [str(path) for path in write_starter(folder)]
    next_step = f"Edit the rules, then run: cedargate policy apply {shlex.quote(str(folder))}"
    examples = str(folder / "policies" / "examples")
    shown = [*(path for path in written if not path.startswith(examples)), f"{examples}/"]
    return Report({"files": written}, [*(f"Wrote {path}" for path in shown), next_step])


@app.command()
@reports
def apply(folder: Folder, message: Message = "", source: Source = "") -> Report:
    """Check a folder, run its tests, and activate it whole."""
    from gateway.revisions.folder import read_folder
    from gateway.settings import load_settings

    files = read_folder(folder, load_settings())
    with connect() as api:
        applied = api.put("/policy", {"files": files} | _provenance(message, source))
    return _in_force(applied)


@app.command()
@reports
def history(limit: Annotated[int, Option("--limit", "-n", min=1, max=1000)] = 50) -> Report:
    """List the revisions that were applied or rejected, the newest first."""
    with connect() as api:
        found = api.get("/policy/history", limit=limit)
    events = found["history"]
    accepted = (event for event in events if event["status"] != "rejected")
    active = next((event for event in accepted if event["revision"] == found["active"]), None)
    stated = [key for key in ("source", "message") if any(event.get(key) for event in events)]
    rows = (
        (
            event["revision"][:12],
            event["timestamp"],
            event["username"],
            event["status"].replace("_", " "),
            *(event[key] if key == "source" else _subject(event[key]) for key in stated),
            "in force" if event is active else "".join(finding_lines(event["findings"][:1])),
        )
        for event in events
    )
    headings = ("REVISION", "TIME", "BY", "STATUS", *map(str.upper, stated), "DETAIL")
    return Report(found, table(headings, rows))


@app.command()
@reports
def rollback(
    revision: Annotated[str, Argument(metavar="REV", help="An id, or the start of one.")],
    message: Message = "",
    source: Source = "",
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would change.")] = False,
) -> Report:
    """Put an earlier revision in force again."""
    with connect() as api:
        if dry_run:
            found = api.get(f"/policy/revisions/{quote(revision, safe='')}/diff")
            return Report(found, diff_layout.text(found))
        applied = api.post("/policy/rollback", {"to": revision} | _provenance(message, source))
    return _in_force(applied)


@app.command()
@reports
def compare(
    old: Annotated[str, Argument(metavar="OLD", help="A revision's id, or the start of one.")],
    new: Annotated[str, Argument(metavar="[NEW]", help="By default, the one in force.")] = "",
) -> Report:
    """Show two revisions as a text diff, with who changed each file."""
    with connect() as api:
        found = api.get("/policy/compare", old=old, new=new)
    lines = []
    for file in found["files"]:
        lines += [
            f"--- {found['old'][:12]}/{file['path']}",
            f"+++ {found['new'][:12]}/{file['path']}",
        ]
        for event in file["events"]:
            who = f"# {event['username']}, {event['timestamp']}: {_subject(event['message'])}"
            lines.append(who.removesuffix(": "))
        lines += (line.expandtabs(4) for line in file["lines"])
    return Report(found, lines or ["These are the same revision."])


def _provenance(message: str, source: str) -> dict[str, str]:
    """Only what was given, since a gateway of an earlier release refuses these keys."""
    return {key: text for key, text in {"message": message, "source": source}.items() if text}


def _subject(message: str) -> str:
    """The first line. `--json` has the whole message."""
    subject = message.partition("\n")[0][:_SUBJECT_CHARACTERS]
    return subject if subject == message else f"{subject}..."


def _in_force(applied: dict[str, Any]) -> Report:
    if applied["warnings"]:
        note(*finding_lines(applied["warnings"]))
    state = "is now in force" if applied["changed"] else "was already in force"
    rules = count_of(applied["rules"], "rule")
    return Report(applied, [f"Revision {applied['revision']} {state} ({rules})"])
