"""How commands print. All text passes through `printable`, since servers and agents wrote some."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gateway.errors import GatewayError
from gateway.text import printable

_MAX_FINDINGS = 20


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def note(*lines: str) -> None:
    """For the person, on stderr, so that stdout holds only the result."""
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
    if others := [finding for finding in findings if finding is not first]:  # It is in the message.
        note(*(f"  {line}" for line in finding_lines(others)))
    if stderr := error.details.get("stderr"):
        note("The server's stderr:", *(f"  {line}" for line in stderr))
