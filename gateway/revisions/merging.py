"""Merges an edit with the revisions that were applied while it was being made, file by file."""

from collections.abc import Mapping
from dataclasses import dataclass

from gateway.revisions import folder
from gateway.revisions.comparison import FileChange, compare, file_changes
from gateway.revisions.history import stored_files
from gateway.store.database import Database


@dataclass(frozen=True)
class Clash:
    """A file that both sides changed, each in its own way."""

    mine: FileChange
    theirs: FileChange


@dataclass(frozen=True)
class Merge:
    """The merged files, in which a file that clashes has my text."""

    files: dict[str, str]
    taken: list[FileChange]  # Their changes to the files that I left alone.
    clashes: list[Clash]


def merge(database: Database, edited: Mapping[str, str], based_on: str, active: str) -> Merge:
    """It runs in a child process, as any comparison does."""
    comparison, files = compare(database, based_on, active), folder.normalized(edited)
    with database.reading() as connection:
        base, theirs = stored_files(connection, comparison.old), stored_files(connection, active)
    my_changes = {one.path: one for one in file_changes(base, files)}
    taken = [one for one in comparison.files if one.path not in my_changes]
    clashes = [
        Clash(my_changes[one.path], one)
        for one in comparison.files
        if one.path in my_changes and files.get(one.path) != theirs.get(one.path)
    ]
    return Merge(with_files_from(files, theirs, [one.path for one in taken]), taken, clashes)


def with_files_from(
    files: Mapping[str, str], other: Mapping[str, str], paths: list[str]
) -> dict[str, str]:
    """`files`, with each of `paths` as it is in `other`, or removed if it is not there."""
    kept = {path: text for path, text in files.items() if path not in paths}
    return kept | {path: other[path] for path in paths if path in other}
