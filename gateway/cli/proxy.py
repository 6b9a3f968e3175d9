"""`cedargate proxy`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.output import note


def proxy(
    listen: Annotated[
        str, typer.Option(help="127.0.0.1:PORT (0 picks a free one), unix:PATH or stdio.")
    ],
    token_file: Annotated[
        Path | None,
        typer.Option(help="Read the token from this file for each request, as it may rotate."),
    ] = None,
) -> None:
    """Add MCP_GATEWAY_TOKEN to an agent's requests and send them to MCP_GATEWAY_URL."""
    from gateway.proxy.link import Link

    link = Link.from_environment(os.environ, token_file)
    if listen.strip().lower() == "stdio":
        from gateway.proxy import stdio

        stdio.serve(link)
    else:
        from gateway.proxy import server

        hosts = os.environ.get("CEDARGATE_ALLOWED_HOSTS", "").split(",")
        server.serve(link, listen, lambda url: note(f"The proxy is listening at {url}"), hosts)
