"""The `cedargate audit` commands that let a reviewer trust the log."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from gateway.cli.client import connect
from gateway.cli.commands import Report, reports

app = typer.Typer()


@app.command()
@reports
def key() -> Report:
    """Print the public key that verifies the log, in PEM."""
    with connect() as api:
        found = api.get("/audit/key")
    return Report(found, found["pem"].splitlines())


@app.command()
@reports
def verify(
    file: Annotated[Path | None, Option(help="An export to verify, with no gateway.")] = None,
    key: Annotated[Path | None, Option(help="The public key, from `audit key`.")] = None,
) -> Report:
    """Verify the gateway's log or an export, and name the first bad record."""
    if file and key:
        verdict = _verify_file(file, key)
    elif file or key:
        raise typer.BadParameter("--file and --key go together")
    else:
        with connect() as api:
            verdict = api.post("/audit/verify")
    word = "Verified" if verdict["ok"] else "FAILED"
    return Report(verdict, [f"{word}: {verdict['message']}"], failed=not verdict["ok"])


def _verify_file(file: Path, key: Path) -> dict[str, Any]:
    from gateway.audit.signatures import from_pem
    from gateway.audit.verify import verify_lines

    keys = from_pem(key.read_bytes())
    with file.open("rb") as lines:
        return dataclasses.asdict(verify_lines(lines, keys))
