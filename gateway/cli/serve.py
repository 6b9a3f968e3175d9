"""`cedargate serve`."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.output import say

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8750


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = DEFAULT_HOST,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = DEFAULT_PORT,
    config: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Load and watch DIR's policies/ and entities/."),
    ] = None,
) -> None:
    """Run the gateway until it is interrupted."""
    from gateway import serving
    from gateway.settings import load_settings

    settings = load_settings()
    if config:
        settings = settings.model_copy(update={"config": config})
    serving.serve(settings, host, port, lambda url: say(f"Cedargate is serving at {url}"))
