"""`cedargate database`: the rows that were changed outside the gateway."""

from typing import Any

from gateway.cli.client import connect
from gateway.cli.commands import Force, Report, confirm, group, reports
from gateway.cli.output import table
from gateway.text import count_of

app = group("Find and delete rows that were changed outside the gateway.")

_ALL_PASS = "Every row is as the gateway wrote it."
_LOST_POLICY = (
    "A repair cannot bring back the revision in force. If it is listed, apply a policy again."
)


@app.command()
@reports
def check() -> Report:
    """List the rows that the gateway refuses. Exits with 1 if there are any."""
    with connect() as api:
        found = api.post("/database/check")
    if not found["rows"]:
        return Report(found, [_ALL_PASS])
    advice = "Find out who wrote to the database. Then run: cedargate database repair"
    return Report(found, [*_table(found["rows"]), advice], failed=True)


@app.command()
@reports
def repair(force: Force = False) -> Report:
    """Delete the rows that the gateway refuses. A tally that is deleted starts again at zero."""
    confirm("Delete every row that `cedargate database check` lists?", force)
    with connect() as api:
        done = api.post("/database/repair")
    if not done["rows"]:
        return Report(done, [_ALL_PASS])
    missing = sum(row["reason"] == "missing" for row in done["rows"])
    deleted = len(done["rows"]) - missing
    summary = [f"Deleted {count_of(deleted, 'row')}."] if deleted else []
    summary += [f"Found {count_of(missing, 'row')} already missing."] if missing else []
    summary.append("Create again what you still need.")
    return Report(done, [*_table(done["rows"]), " ".join(summary)])


def _table(rows: list[Any]) -> list[str]:
    cells = ((row["table"], row["key"], row["reason"]) for row in rows)
    note = [_LOST_POLICY] if any(row["table"] == "policy_revisions" for row in rows) else []
    return [*table(("TABLE", "KEY", "REASON"), cells), *note]
