"""The errors and warnings from compiling and checking a revision."""

from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning"]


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
