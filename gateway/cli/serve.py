"""`cedargate serve`."""

from typing import Annotated

import typer

from gateway.cli.output import say

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8750


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = DEFAULT_HOST,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = DEFAULT_PORT,
) -> None:
    """Run the gateway until it is interrupted."""
    from gateway import serving
    from gateway.settings import load_settings

    serving.serve(load_settings(), host, port, lambda url: say(f"Cedargate is serving at {url}"))
