"""A progress bar on stderr, if that is a terminal."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from gateway.errors import GatewayError, Unreachable


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with the amount done and the total."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def follow(label: str, lines: Iterable[str]) -> Any:
    """The `result` of a route that first sends lines of `progress`."""
    with progress_bar(label) as advance:
        for event in map(json.loads, lines):
            if "result" in event:
                return event["result"]
            if "error" in event:
                raise GatewayError(event["error"])
            advance(event["progress"]["done"], event["progress"]["total"])
    raise Unreachable("the gateway's answer ended early; see its log")
