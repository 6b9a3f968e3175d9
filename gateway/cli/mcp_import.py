"""`cedargate mcp import`: the servers of another client's config."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gateway.cli.client import connect
from gateway.cli.commands import Report, reports
from gateway.cli.installs import showing_installs
from gateway.cli.output import note, table
from gateway.errors import InvalidInput
from gateway.text import count_of

_EDITOR_FOLDERS = (".vscode", ".cursor")


@reports
def import_config(
    source: Annotated[str, Argument(metavar="FILE_OR_URL", help="The config or bundle.")],
    skip_ssrf_check: Annotated[
        bool, Option("--skip-ssrf-check", help="Let a public server name private addresses.")
    ] = False,
) -> Report:
    """Register the servers of an mcpServers, VS Code or OpenCode config, or of a bundle."""
    body: dict[str, Any] = {"url": source} if "://" in source else {"text": _read(Path(source))}
    folder = Path(source).absolute().parent
    project = folder.parent if "text" in body and folder.name in _EDITOR_FOLDERS else Path.cwd()
    with connect() as api, showing_installs(api):
        body |= {"dir": str(project) if api.is_local else None, "skip_ssrf_check": skip_ssrf_check}
        imported = api.post("/server-imports", body)
    servers = imported["servers"]
    if any(server["command"] for server in servers):
        note("warning: a local server runs on the gateway's host, with the gateway user's rights")
    rows = []
    for server in servers:
        for advice in server["notes"]:
            note(f"note: {server['name']}: {advice}")
        detail = "; run: ".join(filter(None, (server["detail"], server["next_step"])))
        rows.append((server["name"], server["transport"], server["status"], detail))
    lines = table(("NAME", "TRANSPORT", "STATUS", "DETAIL"), rows)
    return Report(imported, [f"{count_of(len(servers), 'MCP server')} imported", *lines])


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text; save it as UTF-8") from None
