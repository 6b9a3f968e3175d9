"""Stores every revision that was in force, since audit records name them, and each rejection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
from sqlalchemy import Connection, insert, select

from gateway import clock
from gateway.errors import InvalidInput, NotFound, Unavailable
from gateway.policy.compile.findings import Finding
from gateway.protocol import decode, encode
from gateway.revisions import folder
from gateway.store.snapshot import next_generation
from gateway.store.tables import policy_events, policy_revisions

Status = Literal["applied", "rolled_back", "rejected"]
_MIN_PREFIX = 4
_event = policy_events.c


@dataclass(frozen=True)
class Event:
    """An entry of the policy history: a revision was applied, rolled back to, or rejected."""

    revision: str
    status: Status
    timestamp: str
    username: str
    findings: list[Finding]  # Why it was rejected.


def events(connection: Connection, limit: int) -> list[Event]:
    """The newest first."""
    rows = connection.execute(select(policy_events).order_by(_event.stamp.desc()).limit(limit))
    return [
        Event(
            row.revision,
            row.status,
            row.timestamp,
            row.username,
            msgspec.json.decode(row.findings, type=list[Finding]),
        )
        for row in rows
    ]


def active_revision(connection: Connection) -> str | None:
    newest = (
        select(_event.revision).where(_event.status != "rejected").order_by(_event.stamp.desc())
    )
    revision: str | None = connection.scalar(newest.limit(1))
    return revision


def full_id(connection: Connection, start: str) -> str:
    """The id of the one stored revision that starts with this prefix."""
    prefix, found = start.strip().lower(), []
    if len(prefix) >= _MIN_PREFIX and prefix.isalnum():
        query = select(policy_revisions.c.id).where(policy_revisions.c.id.startswith(prefix))
        found = list(connection.scalars(query.limit(2)))
    if not found:
        advice = "`cedargate policy history` lists them"
        raise NotFound(f'no revision "{start[:80]}" was ever in force; {advice}')
    if len(found) > 1:
        raise InvalidInput(f'several revisions start with "{prefix}"; give more of the id')
    return str(found[0])


def stored_files(connection: Connection, revision: str) -> dict[str, str]:
    query = select(policy_revisions.c.files).where(policy_revisions.c.id == revision)
    if (stored := connection.scalar(query)) is None:
        raise NotFound(f'there is no revision "{revision}"')
    files: dict[str, str] = decode(stored)
    if folder.revision_id(files) != revision:
        raise Unavailable(f"the stored files of revision {revision} were changed")
    return files


def store_files(connection: Connection, revision: str, files: Mapping[str, str]) -> None:
    known = select(policy_revisions.c.id).where(policy_revisions.c.id == revision)
    if connection.scalar(known) is None:
        row = {"id": revision, "files": encode(files).decode()}
        connection.execute(insert(policy_revisions).values(row))


def add_event(
    connection: Connection,
    revision: str,
    status: Status,
    username: str,
    findings: Sequence[Finding] = (),
) -> None:
    event = insert(policy_events).values(
        stamp=next_generation(connection),
        revision=revision,
        status=status,
        timestamp=clock.timestamp(),
        username=username,
        findings=encode(findings).decode(),
    )
    connection.execute(event)
