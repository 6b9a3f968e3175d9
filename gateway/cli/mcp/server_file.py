"""`cedargate mcp apply` and `cedargate mcp export`: the registry as a YAML file."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gateway.cli.client import Api, connect
from gateway.cli.commands import Force, Report, confirm, reports, require_new
from gateway.cli.mcp.installs import showing_installs
from gateway.cli.output import note, table
from gateway.errors import InvalidInput
from gateway.text import count_of

_PATH = "/server-file"


@reports
def apply(
    file: Annotated[Path, Argument(metavar="FILE", help="YAML, as `mcp export` writes it.")],
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the plan. Start nothing, and change nothing.")
    ] = False,
    prune: Annotated[
        bool, Option("--prune", help="Remove the servers that are not in the file.")
    ] = False,
    allow_missing_secrets: Annotated[
        bool,
        Option("--allow-missing-secrets", help="Store a server that lacks one as needs-secret."),
    ] = False,
    force: Force = False,
) -> Report:
    """Make the registry match a file: all of it, or nothing."""
    body = {
        "text": read_text(file),
        "file": str(file),
        "prune": prune,
        "allow_missing_secrets": allow_missing_secrets,
    }
    with connect() as api:
        if prune or dry_run:
            result = api.put(_PATH, body | {"dry_run": True})
            removed = [one["name"] for one in result["changes"] if one["action"] == "remove"]
            _warn_of_sandboxes(api, removed)
            if removed and not dry_run:
                confirm(f"Apply it, and remove {', '.join(removed)}?", force)
        if not dry_run:
            with showing_installs(api):
                result = api.put(_PATH, body)
    for change in result["changes"]:
        for advice in change["notes"]:
            note(f"note: {change['name']}: {advice}")
    for advice in result["notes"]:
        note(f"note: {advice}")
    return Report(result, _lines(result))


@reports
def export(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A new file. By default, standard output.")
    ] = None,
) -> Report:
    """Write every server as YAML for `mcp apply`, with placeholders for secrets."""
    if file:
        require_new(file, "a file of servers")
    with connect() as api:
        exported = api.get(_PATH)
    for advice in exported["notes"]:
        note(f"note: {advice}")
    if file is None:
        return Report(exported, exported["text"].splitlines())
    try:
        file.write_text(exported["text"], encoding="utf-8")
    except OSError as error:
        raise InvalidInput(f"{file} cannot be written: {error.strerror}") from None
    return Report(exported, [f"Wrote {file}"])


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _warn_of_sandboxes(api: Api, removed: list[str]) -> None:
    sandboxes = api.get("/sandboxes")["sandboxes"] if removed else []
    for name in removed:
        if users := [sandbox["name"] for sandbox in sandboxes if name in sandbox["servers"]]:
            shown = ", ".join(users[:10]) + (", ..." if users[10:] else "")
            note(
                f"warning: removing {name} takes it from {count_of(len(users), 'sandbox')}: {shown}"
            )


def _lines(result: dict[str, Any]) -> list[str]:
    changes = result["changes"]
    rows = [
        (
            one["name"],
            one["action"],
            ", ".join(one["fields"]),
            one["status"],
            "; run: ".join(filter(None, (one["detail"], one["next_step"]))),
        )
        for one in changes
    ]
    headings = ("NAME", "ACTION", "FIELDS", "STATUS", "DETAIL")[: 3 if result["dry_run"] else 5]
    lines = table(headings, (row[: len(headings)] for row in rows)) if rows else []
    lines += [f"{one['name']}: warning: {text}" for one in changes for text in one["warnings"]]
    if unlisted := result["unlisted"]:
        lines.append(f"Not in the file, and kept without --prune: {', '.join(unlisted)}")
    done = "would change" if result["dry_run"] else "changed"
    same = len(result["unchanged"])
    return [*lines, f"{count_of(len(changes), 'server')} {done}, {same:,} unchanged"]
