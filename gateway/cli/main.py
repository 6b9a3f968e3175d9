"""The `cedargate` command, and the mapping of failures to exit statuses."""

import io
import sys
from typing import Annotated

import typer

from gateway import __version__
from gateway.cli import (
    approval,
    backup,
    console,
    database,
    demo,
    freeze,
    grant,
    issuer,
    proxy,
    run,
    sandbox,
    secret,
    serve,
    token,
    tracker,
    webhook,
)
from gateway.cli.audit import search
from gateway.cli.commands import group
from gateway.cli.mcp import servers
from gateway.cli.output import note, report_failure, say
from gateway.cli.policy import revisions
from gateway.errors import GatewayError, Unreachable

app = group("A policy-centric MCP gateway: Cedar decides every call, and an audit log proves it.")
app.command()(demo.demo)
app.command()(revisions.init)
app.command()(serve.serve)
app.command()(console.console)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(proxy.proxy)
app.command()(freeze.unfreeze)
app.command()(backup.backup)
app.command()(backup.restore)
app.command()(backup.init_keys)
app.add_typer(servers.app, name="mcp")
app.add_typer(secret.app, name="secret")
app.add_typer(sandbox.app, name="sandbox")
app.add_typer(issuer.app, name="issuer")
app.add_typer(approval.app, name="approval")
app.add_typer(freeze.app, name="freeze")
app.add_typer(grant.app, name="grant")
app.add_typer(webhook.app, name="webhook")
app.add_typer(revisions.app, name="policy")
app.add_typer(tracker.app, name="tracker")
app.add_typer(search.app, name="audit")
app.add_typer(token.app, name="token")
app.add_typer(database.app, name="database")


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"cedargate {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="cedargate")
    except GatewayError as error:
        report_failure(error)
        sys.exit(3 if isinstance(error, Unreachable) else 1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        note(f"error: {place}{error.strerror or error}")
        sys.exit(1)
