"""`cedargate policy suggest`: drafts a policy from the audit log, into a folder that has none."""

import shlex
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gateway import clock
from gateway.cli.client import connect
from gateway.cli.commands import Report, only_value, reports
from gateway.cli.output import note
from gateway.errors import Conflict, InvalidInput
from gateway.text import count_of


@reports
def suggest(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="The folder to write policies/ and entities/ into.")
    ],
    since: Annotated[
        str, Option(metavar="TIME", help="The start of the period, such as 7d or 2026-01-31.")
    ] = "7d",
    profile: Annotated[
        list[str] | None, Option(metavar="NAME", help="Draft rules for this profile only.")
    ] = None,
) -> Report:
    """Draft the least policy that allows the calls in the audit log. Nothing is applied."""
    clock.parse_time(since)
    name = only_value(profile, "--profile")
    try:
        _require_no_policy(folder)
        with connect() as api:
            draft = api.get("/policy/suggestion", since=since, profile=name)
        _write_all(folder.resolve(), draft["files"])
    except OSError as error:
        problem = f"cannot write {error.filename or folder}: {error.strerror}"
        raise InvalidInput(f"{problem}, so nothing was written") from None
    written = [str(folder / path) for path in draft["files"]]
    refused = (
        f", and lists {count_of(draft['refused'], 'refused call')}" if draft["refused"] else ""
    )
    compare = ["cedargate", "policy", "diff", str(folder), "--replay", since]
    lines = [
        *(f"Wrote {path}" for path in written),
        "",
        f"The draft has {count_of(draft['rules'], 'rule')} for "
        f"{count_of(draft['calls'], 'call')}{refused}. Nothing was applied.",
        "",
        "The policy in force has these, and the draft does not. Copy what you still need:",
        *(f"  {one}" for one in draft["dropped"]),
        "",
        f'Read the comments that begin with "Review", then run: {shlex.join(compare)}',
    ]
    note(*(f"warning: {warning}" for warning in draft["warnings"]))
    return Report(draft | {"files": written}, lines)


def _require_no_policy(folder: Path) -> None:
    from gateway.revisions.folder import PARTS

    for entry in sorted(folder.iterdir()) if folder.exists() else ():
        if entry.name.lower() in PARTS or entry.suffix.lower() == ".cedar":
            raise Conflict(f"{entry} already exists, so nothing was written; choose another folder")


def _write_all(folder: Path, files: Mapping[str, str]) -> None:
    """Each folder and file is made anew, so none is overwritten. A failure removes them again."""
    from gateway.revisions.folder import PARTS

    for path in map(Path, files):
        if path.parts[0] not in PARTS or ".." in path.parts:
            raise InvalidInput(f"the gateway sent {path}, which is no file of a policy")
    with ExitStack() as undo:
        for missing in reversed([one for one in (folder, *folder.parents) if not one.exists()]):
            missing.mkdir()
            undo.callback(missing.rmdir)
        for part in PARTS:
            (folder / part).mkdir()
            undo.callback(shutil.rmtree, folder / part)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
        undo.pop_all()
