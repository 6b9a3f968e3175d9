"""`cedargate policy` and `cedargate init`: the folder of rules."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from gateway.cli.client import connect
from gateway.cli.commands import Report, group, reports
from gateway.cli.output import finding_lines, note
from gateway.text import count_of

app = group("Put rules in force.")

Folder = Annotated[
    Path, Argument(metavar="DIR", help="The folder that holds policies/ and entities/.")
]


@reports
def init(folder: Folder) -> Report:
    """Write the starter policies/ and entities/."""
    from gateway.revisions.folder import write_starter

    written = [str(path) for path in write_starter(folder)]
    next_step = f"Edit the rules, then run: cedargate policy apply {shlex.quote(str(folder))}"
    return Report({"files": written}, [*(f"Wrote {path}" for path in written), next_step])


@app.command()
@reports
def apply(folder: Folder) -> Report:
    """Check a folder and activate it whole. If it is refused, the old policy stays."""
    from gateway.revisions.folder import read_folder
    from gateway.settings import load_settings

    files = read_folder(folder, load_settings())
    with connect() as api:
        applied = api.put("/policy", {"files": files})
    if applied["warnings"]:
        note(*finding_lines(applied["warnings"]))
    state = "is now in force" if applied["changed"] else "was already in force"
    rules = count_of(applied["rules"], "rule")
    return Report(applied, [f"Revision {applied['revision']} {state} ({rules})"])
