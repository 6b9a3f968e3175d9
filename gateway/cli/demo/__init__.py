"""`cedargate demo`."""

import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from gateway.cli.client import connect
from gateway.cli.output import labelled, say


def demo(
    keep: Annotated[bool, Option("--keep", help="Keep serving until interrupted.")] = False,
) -> None:
    """Show a live load, a filtered list, a denial, an approval, a budget and the verified log."""
    from gateway.cli.demo.tour import tour
    from gateway.home import Home
    from gateway.serving import in_background
    from gateway.settings import Settings

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the home is removed.
    with tempfile.TemporaryDirectory(prefix="cedargate-demo-") as folder:
        # Defaults only: the environment may name a real gateway, or its keys.
        settings = Settings.model_construct(home=Path(folder))
        with in_background(settings) as url, Home(settings.home).announce(url):
            with connect(settings) as api:
                sandbox = tour(api)
            if not keep:
                return
            fields = {
                "URL": sandbox["url"],
                "Token": sandbox["token"],
                "Commands": f"export CEDARGATE_HOME={folder}",
            }
            with suppress(KeyboardInterrupt):
                say("", *labelled(fields), "Still serving. Press Ctrl-C to stop.")
                while True:
                    time.sleep(0.2)  # A signal that another thread receives does not wake this one.
