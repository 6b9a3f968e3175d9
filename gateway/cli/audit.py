"""`cedargate audit`: search, export and verify the log."""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from gateway.cli import audit_evidence
from gateway.cli.client import connect
from gateway.cli.commands import Report, group, reports
from gateway.cli.output import note, table

app = group("Search, export and verify the audit log.")
app.add_typer(audit_evidence.app)

Sandbox = Annotated[str | None, Option(help="Only this sandbox.")]
User = Annotated[str | None, Option(help="Only this user.")]
Server = Annotated[str | None, Option(help="Only this server.")]
Tool = Annotated[str | None, Option(help="Only this tool.")]
Decision = Annotated[str | None, Option(help="Only allow, deny, approval_required, ...")]
Since = Annotated[str | None, Option(help="From this time: 7d, 2026-01-31 or RFC 3339.")]
Until = Annotated[str | None, Option(help="Before this time.")]


@app.command()
@reports
def log(
    sandbox: Sandbox = None,
    user: User = None,
    server: Server = None,
    tool: Tool = None,
    decision: Decision = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, Option("--limit", "-n", min=1, help="How many records.")] = 100,
) -> Report:
    """Show the newest records, oldest first."""
    who = {"sandbox": sandbox, "user": user, "server": server, "tool": tool, "decision": decision}
    with connect() as api:
        found = api.get("/audit/records", **who, since=since, until=until, limit=limit)
    return Report(found, record_table(found))


@app.command()
def export(
    output: Annotated[Path | None, Option("--output", "-o", help="Write to this file.")] = None,
    output_format: Annotated[Literal["jsonl"], Option("--format", case_sensitive=False)] = "jsonl",
    sandbox: Sandbox = None,
    user: User = None,
    server: Server = None,
    tool: Tool = None,
    decision: Decision = None,
    since: Since = None,
    until: Until = None,
    from_seq: Annotated[int | None, Option(min=1, help="From this record.")] = None,
    to_seq: Annotated[int | None, Option(min=1, help="To the first checkpoint from here.")] = None,
) -> None:
    """Write the stored lines. The whole log, or a range of it, verifies offline."""
    who = {"sandbox": sandbox, "user": user, "server": server, "tool": tool, "decision": decision}
    span = {"since": since, "until": until, "from_seq": from_seq, "to_seq": to_seq}
    with connect() as api, api.stream("GET", "/audit/export", **who, **span) as response:
        if output:
            _save(output, response.iter_bytes())
        else:
            sys.stdout.buffer.writelines(response.iter_bytes())
            sys.stdout.buffer.flush()
    if response.headers.get("Cedargate-Proof") != "true":
        note("note: this export is filtered or empty, so it is a report and no proof")


def record_table(found: dict[str, Any]) -> list[str]:
    rows = (
        (
            entry["seq"],
            entry["timestamp"],
            entry.get("sandbox") or entry.get("username"),
            entry["action_type"],
            entry.get("resource_id", "")[:80],
            entry.get("decision", "").removeprefix("AUDIT_DECISION_").lower(),
            entry.get("policy_rule"),
            found["outcomes"].get(entry["audit_event_id"]) or _result(entry),
        )
        for entry in found["records"]
    )
    return table(("SEQ", "TIME", "WHO", "ACTION", "RESOURCE", "DECISION", "RULE", "RESULT"), rows)


def _result(entry: dict[str, Any]) -> Any:
    details = entry.get(entry["action_type"], {})
    return details.get("change") or details.get("status")


def _save(path: Path, chunks: Iterable[bytes]) -> None:
    if not path.is_file():
        with path.open("wb") as file:
            file.writelines(chunks)
        return
    # An export that breaks off must not destroy the one before it.
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        _save(draft, chunks)
        draft.chmod(path.stat().st_mode)
        draft.replace(path)
