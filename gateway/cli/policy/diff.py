"""`cedargate policy diff`: what a folder would change."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from gateway import clock
from gateway.cli.client import connect
from gateway.cli.commands import FORMAT, Report, reports
from gateway.cli.output import follow_progress, note
from gateway.cli.policy import diff_layout

if TYPE_CHECKING:
    from gateway.settings import Settings

_ONLY_STARTER = (
    "No policy was ever applied to {place}, so this compares with the starter policy. "
    "Give --base DIR, or set CEDARGATE_URL and CEDARGATE_TOKEN to those of your gateway."
)


@reports
def diff(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="The folder that holds policies/ and entities/.")
    ],
    replay: Annotated[
        str | None,
        Option(metavar="SINCE", help="Also decide the calls since then again, such as 7d."),
    ] = None,
    fail_on: Annotated[
        Literal["widened", "changed"] | None,
        Option(case_sensitive=False, help="Exit with 1 if DIR may allow more, or differs at all."),
    ] = None,
    base: Annotated[
        Path | None,
        Option(metavar="DIR", help="Compare with this folder. That needs no gateway."),
    ] = None,
    output_format: Annotated[Literal["table", "json", "markdown"], FORMAT] = "table",
) -> Report:
    """Show what a folder would change, and prove whether that allows more. Nothing is applied."""
    from gateway.revisions.folder import read_folder
    from gateway.settings import load_settings

    if replay is not None:
        clock.parse_time(replay)
    settings = load_settings()
    files = read_folder(folder, settings)
    found = None if base is None else _between(read_folder(base, settings), files, settings)
    if found is None or replay is not None:
        with connect(settings) as api:
            found = found or api.post("/policy/diff", {"files": files})
            if replay is not None:
                body = {"files": files, "since": replay}
                with api.stream("POST", "/policy/replay", body) as response:
                    found["replay"] = follow_progress("Replaying", response.iter_lines())
    if found.get("against_starter"):
        note(_ONLY_STARTER.format(place=settings.url or f"the home {settings.home}"))
    lines = diff_layout.markdown(found) if output_format == "markdown" else diff_layout.text(found)
    return Report(found, lines, failed=bool(fail_on and found[fail_on]))


def _between(base: dict[str, str], files: dict[str, str], settings: "Settings") -> Any:
    from gateway.children.pool import ChildPool
    from gateway.revisions.child import Submission
    from gateway.revisions.compiler import limits_of
    from gateway.workbench import folders

    submission = Submission(files, limits_of(settings), known=None)
    pool = ChildPool.for_analysis(settings)
    return json.loads(pool.run_blocking(folders.diff_json, base, submission))
