"""Compares the text of revisions, file by file, and says who changed each file.

A diff of long files is slow, so these functions run in a child process.
"""

import difflib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from sqlalchemy import Connection

from gateway.errors import NotFound, Unavailable
from gateway.revisions import folder, history
from gateway.revisions.history import Event, stored_files
from gateway.store.database import Database

MAX_EVENTS = 100  # Each one's files are read, to see which of them it changed.


@dataclass(frozen=True)
class FileChange:
    """How one file differs between two revisions."""

    path: str
    status: Literal["added", "removed", "changed"]
    lines: list[str]  # A unified diff, without its two header lines.
    events: Sequence[Event] = ()  # Those between the revisions that changed it, newest first.


@dataclass(frozen=True)
class TextComparison:
    """The files that differ between two stored revisions."""

    old: str
    new: str
    files: list[FileChange]


def file_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[FileChange]:
    changes, new = [], folder.normalized(new)
    for path in _differing(old, new):
        before, after = _lines(old.get(path, "")), _lines(new.get(path, ""))
        lines = list(difflib.unified_diff(before, after, lineterm=""))[2:]
        if path not in old or path not in new:
            changes.append(FileChange(path, "added" if path in new else "removed", lines))
        else:
            changes.append(FileChange(path, "changed", lines))
    return changes


def compare(database: Database, old: str, new: str) -> TextComparison:
    """Each is a revision's id, or the start of one."""
    with database.reading() as connection:
        old, new = history.full_id(connection, old), history.full_id(connection, new)
        changes = file_changes(stored_files(connection, old), stored_files(connection, new))
        events = history.events_between(connection, old, new, MAX_EVENTS + 1)
        by_path = _events_by_path(connection, events)
    files = [replace(one, events=by_path.get(one.path, ())) for one in changes]
    return TextComparison(old, new, files)


def _events_by_path(connection: Connection, events: list[Event]) -> dict[str, list[Event]]:
    by_path: dict[str, list[Event]] = {}
    for event, earlier in pairwise(events):
        with suppress(NotFound, Unavailable):  # Files that were tampered with credit nobody.
            before, after = (stored_files(connection, one.revision) for one in (earlier, event))
            for path in _differing(before, after):
                by_path.setdefault(path, []).append(event)
    return by_path


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _differing(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return sorted(path for path in {*old, *new} if old.get(path) != new.get(path))
