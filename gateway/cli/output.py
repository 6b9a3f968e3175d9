"""How commands print: text, tables, errors and progress bars.

All text passes through `printable`, since some of it comes from servers and agents.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from gateway.errors import GatewayError, Unreachable
from gateway.text import printable

_MAX_FINDINGS = 20


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def note(*lines: str) -> None:
    """Print to stderr, so that stdout holds only the result."""
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2), flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Plain columns that are never cut or wrapped, so that grep and awk can read them."""
    cells = [header, *([printable(str(cell or "-")) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def labelled(fields: Mapping[str, object]) -> list[str]:
    """One line for each field that has a value."""
    width = max(map(len, fields)) + 2
    return [f"{label + ':':{width}}{value}" for label, value in fields.items() if value]


def finding_lines(findings: Sequence[Mapping[str, Any]]) -> list[str]:
    lines = [
        f"{one['file']}{':' + str(one['line']) if one['line'] else ''}: "
        f"{one['severity']}: {one['message']}"
        for one in findings[:_MAX_FINDINGS]
    ]
    more = len(findings) - len(lines)
    return [*lines, f"and {more:,} more"] if more else lines


def report_failure(error: GatewayError) -> None:
    note(f"error: {error.message}")
    findings = error.details.get("findings", [])
    first = next((finding for finding in findings if finding["severity"] == "error"), None)
    # The message already quotes the first error.
    if others := [finding for finding in findings if finding is not first]:
        note(*(f"  {line}" for line in finding_lines(others)))
    if stderr := error.details.get("stderr"):
        note("The server's stderr:", *(f"  {line}" for line in stderr))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Show a progress bar if stderr is a terminal. Yields a function of `done` and `total`."""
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


def follow_progress(label: str, lines: Iterable[str]) -> Any:
    """Show a bar for a response's `progress` lines, and return its `result`."""
    with progress_bar(label) as advance:
        for event in map(json.loads, lines):
            if "result" in event:
                return event["result"]
            if "error" in event:
                raise GatewayError(event["error"])
            advance(event["progress"]["done"], event["progress"]["total"])
    raise Unreachable("the gateway's response ended early; see its log")
