"""The errors and warnings from compiling and checking a revision."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, structs

Severity = Literal["error", "warning"]

_MIN_GROUP = 3
_MAX_LISTED = 30
_QUOTED = re.compile(r'"[^"]*"|`[^`]*`|\([^()]*\)|\S+:\d+')


class Finding(Struct, frozen=True):
    """An error or warning at a line of a file. Line 0 means the whole file."""

    file: str
    line: int
    message: str
    severity: Severity = "error"

    def __str__(self) -> str:
        location = f"{self.file}:{self.line}" if self.line else self.file
        return f"{location}: {'warning: ' if self.severity == 'warning' else ''}{self.message}"


class Rejected(Exception):
    """Aborts one rule or file. The others are still read, so all errors are reported at once."""

    def __init__(self, file: str, line: int, message: str) -> None:
        self.finding = Finding(file, line, message)
        super().__init__(str(self.finding))


def grouped(findings: Sequence[Finding]) -> list[Finding]:
    """Folds warnings that differ only in what they quote into the first, which lists the rest."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        key = _QUOTED.sub("", finding.message) if finding.severity == "warning" else finding
        groups.setdefault(key, []).append(finding)
    folded = {group[0]: group[1:] for group in groups.values() if len(group) >= _MIN_GROUP}
    hidden = {finding for others in folded.values() for finding in others}
    return [
        _with_repeats(finding, folded[finding]) if finding in folded else finding
        for finding in findings
        if finding not in hidden
    ]


def _with_repeats(first: Finding, others: list[Finding]) -> Finding:
    own, places = _QUOTED.findall(first.message), []
    for other in others[:_MAX_LISTED]:
        place = f"line {other.line}" if other.file == first.file else f"{other.file}:{other.line}"
        differing = (one for one in _QUOTED.findall(other.message) if one not in own)
        places.append(f"{place.removesuffix(':0')} {next(differing, '')}".strip())
    places += ["..."] if len(others) > _MAX_LISTED else []
    more = f" [and {len(others):,} more like it: {', '.join(places)}]"
    return structs.replace(first, message=first.message + more)
