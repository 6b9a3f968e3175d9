"""Stores every revision that was in force, since audit records name them, and each rejection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, func, select

from gateway import clock
from gateway.errors import InvalidInput, NotFound, Unavailable
from gateway.policy.compile.findings import Finding
from gateway.protocol import decode, encode
from gateway.revisions import folder
from gateway.revisions.provenance import UNKNOWN, Provenance
from gateway.store.authentication import authenticator_of
from gateway.store.snapshot import next_generation
from gateway.store.tables import policy_events, policy_revisions

Status = Literal["applied", "rolled_back", "rejected"]
_MIN_PREFIX = 4
_event = policy_events.c
_id = policy_revisions.c.id


@dataclass(frozen=True)
class Event:
    """An entry of the policy history: a revision was applied, rolled back to, or rejected."""

    revision: str
    status: Status
    timestamp: str
    username: str
    findings: list[Finding]  # Why it was rejected.
    message: str = ""
    source: str = ""
    stamp: int = 0  # Orders the events.


def events(connection: Connection, limit: int, before: int | None = None) -> list[Event]:
    """The newest first, or those older than the stamp `before`."""
    return _newest(connection, limit, *([] if before is None else [_event.stamp < before]))


def events_between(connection: Connection, old: str, new: str, limit: int) -> list[Event]:
    """What led from one revision to the other, in whichever order they came, with both ends.

    A revision can be in force more than once, so this takes the latest such stretch.
    """
    in_force = _event.status != "rejected"

    def last(revision: str, *conditions: ColumnElement[bool]) -> int:
        query = select(func.max(_event.stamp)).where(in_force, _event.revision == revision)
        return connection.scalar(query.where(*conditions)) or 0

    end = last(new)
    start = last(old, _event.stamp <= end)
    if not start:
        start, end = end, last(old)
    return _newest(connection, limit, in_force, _event.stamp.between(start, end))


def active_revision(connection: Connection) -> str | None:
    return authenticator_of(connection).manifest(connection).revision


def full_id(connection: Connection, start: str) -> str:
    """The id of the one stored revision that starts with this prefix."""
    prefix, found = start.strip().lower(), []
    if len(prefix) >= _MIN_PREFIX and prefix.isalnum():
        query = select(_id).where(_id.startswith(prefix))
        found = list(connection.scalars(query.limit(2)))
    if not found:
        advice = "`cedargate policy history` lists them"
        raise NotFound(f'no revision "{start[:80]}" was ever in force; {advice}')
    if len(found) > 1:
        raise InvalidInput(f'several revisions start with "{prefix}"; give more of the id')
    return str(found[0])


def stored_files(connection: Connection, revision: str) -> dict[str, str]:
    authenticator = authenticator_of(connection)
    for row in authenticator.select(connection, policy_revisions, _id == revision):
        files: dict[str, str] = decode(row.files)
        if folder.revision_id(files) == revision:
            return files
    if connection.scalar(select(_id).where(_id == revision)) is None:
        raise NotFound(f'there is no revision "{revision}"')
    raise Unavailable(f"the stored files of revision {revision} were changed")


def has_files(connection: Connection, revision: str) -> bool:
    """Whether a revision that was in force is still stored as it was. If not, that is reported."""
    authenticator = authenticator_of(connection)
    if not (found := authenticator.select(connection, policy_revisions, _id == revision)):
        authenticator.refuse(policy_revisions, revision, "missing")
    return bool(found)


def store_files(connection: Connection, revision: str, files: Mapping[str, str]) -> None:
    row = {"id": revision, "files": encode(files).decode()}
    authenticator_of(connection).put(connection, policy_revisions, row)


def add_event(
    connection: Connection,
    revision: str,
    status: Status,
    username: str,
    findings: Sequence[Finding] = (),
    provenance: Provenance = UNKNOWN,
) -> None:
    """`findings` are errors. The provenance is stored among them as the one warning, so that the
    table keeps its format, and a replica of an earlier release can still read the row.
    """
    if provenance:
        findings = [*findings, Finding(provenance.source, 0, provenance.message, "warning")]
    event = {
        "stamp": next_generation(connection),
        "revision": revision,
        "status": status,
        "timestamp": clock.timestamp(),
        "username": username,
        "findings": encode(findings).decode(),
    }
    authenticator = authenticator_of(connection)
    authenticator.put(connection, policy_events, event)
    if status != "rejected":
        with authenticator.changing_manifest(connection) as manifest:
            manifest.revision = revision


def _newest(connection: Connection, limit: int, *conditions: ColumnElement[bool]) -> list[Event]:
    """Less any that fail authentication."""
    query = select(policy_events).where(*conditions).order_by(_event.stamp.desc()).limit(limit)
    rows = connection.execute(query).all()
    accepted = authenticator_of(connection).accepted(connection, policy_events, rows)
    return list(map(_as_event, accepted))


def _as_event(row: Row[Any]) -> Event:
    findings = msgspec.json.decode(row.findings, type=list[Finding])
    message = source = ""
    if findings and findings[-1].severity == "warning":  # As `add_event` stores them.
        last = findings.pop()
        message, source = last.message, last.file
    return Event(
        row.revision, row.status, row.timestamp, row.username, findings, message, source, row.stamp
    )
