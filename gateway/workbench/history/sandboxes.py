"""The sandboxes of a past moment."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile

from gateway.audit.records import Record, details_of
from gateway.policy.engine.policy import Policy
from gateway.sandboxes.contents import change_record
from gateway.sandboxes.sandbox import Sandbox
from gateway.workbench.history.timeline import (
    Changes,
    NotRecorded,
    Timeline,
    change_of,
)


@dataclass(frozen=True)
class PastSandbox:
    """A sandbox with only what decisions depend on."""

    sandbox: Sandbox
    ended: str | None  # Why it could make no call at all.
    unsure_servers: set[str]  # The log does not say whether these were attached.


def sandboxes_at(
    timeline: Timeline, today: Mapping[str, Sandbox], policy: Policy, only: str | None = None
) -> dict[str, PastSandbox | NotRecorded]:
    changes = timeline.split_by(lambda one: one["sandbox"], "sandbox_change", sandbox=only)
    found: dict[str, PastSandbox | NotRecorded] = {}
    for name in [only] if only else sorted({*today, *changes}):
        its = changes.get(name, Changes())
        if records := _records_from_then(its, today.get(name)):
            try:
                found[name] = _rebuilt(timeline, policy, its, records, today.get(name))
            except NotRecorded as problem:
                found[name] = problem
    return found


def _records_from_then(changes: Changes, today: Sandbox | None) -> list[Record]:
    """Of the sandbox that had the name then: its last change before the moment, and all later.

    The first is missing if it was pruned. If the sandbox still exists, one more describes it now.
    """
    records, later = changes.before[-1:], list(changes.after)
    if records and change_of(records[0]) == "removed":
        return []
    if today:
        later.append(change_record("today", today, {"username": ""}))
    for record in later:
        if change_of(record) == "created":
            break
        records.append(record)
        if change_of(record) == "removed":
            break
    return records


def _rebuilt(
    timeline: Timeline,
    policy: Policy,
    changes: Changes,
    records: list[Record],
    today: Sandbox | None,
) -> PastSandbox:
    later = records[1:] if changes.before else records
    record = _identity(timeline, records, later)
    details = details_of(record)
    servers, unsure = _servers(timeline, records[0], is_later=not changes.before)
    is_todays = change_of(records[-1]) == "today"
    scripts = set(today.scripts if today and is_todays else ()) - _tools_made(later)
    scripts |= _tools_made(changes.before)
    sandbox = Sandbox(
        id=record["sandbox_id"],
        name=record["sandbox"],
        token_hash="",
        created_at="",
        created_by=details["created_by"],
        profile=record["profile"],
        mode=details["mode"],
        servers=tuple(sorted(servers)),
        user=details.get("user"),
        teams=tuple(details.get("teams", ())),
        repos=tuple(details.get("repos", ())),
        agent=record["agent"],
        scripts=dict.fromkeys(sorted(scripts), ()),
        tags=details.get("tags", {}),
    )
    if "entry_version" in details and details["entry_version"] not in policy.issuer_versions:
        return PastSandbox(sandbox, "its entry had left entities/issuers.yaml", unsure)
    return PastSandbox(sandbox, _expiry(timeline, records[0], later), unsure)


def _identity(timeline: Timeline, records: list[Record], later: list[Record]) -> Record:
    """A record that says whom the sandbox acted for. Only a person's sign-in changes that."""
    for record in records:
        if change_of(record) == "refreshed" and record in later:
            cause = "the records from before its next sign-in are gone"
            break
        if "created_by" in details_of(record):
            return record
    else:
        cause = "an earlier release wrote its records without that"
    raise timeline.lacks(f'whom sandbox "{records[0]["sandbox"]}" acted for: {cause}')


def _servers(timeline: Timeline, nearest: Record, *, is_later: bool) -> tuple[set[str], set[str]]:
    """Those attached, and those that may have been. Removing one detaches it, with no record."""
    details, removed = details_of(nearest), set()
    for name, changes in timeline.servers.items():
        for record in changes.after if is_later else changes.before:
            is_after_nearest = record["seq"] > nearest.get("seq", record["seq"])
            if change_of(record) == "removed" and is_after_nearest != is_later:
                removed.add(name)
    if not is_later:
        return set(details["servers"]) - removed, set()
    toggled = {details["server"]} if details["change"] in ("loaded", "unloaded") else set()
    return (set(details["servers"]) ^ toggled) - removed, removed


def _tools_made(records: list[Record]) -> set[str]:
    """By `code-mode`, for the last sandbox that these records are of."""
    own = takewhile(lambda one: change_of(one) != "created", reversed(records))
    return {details_of(one)["tool"] for one in own if change_of(one) == "tool_made"}


def _expiry(timeline: Timeline, nearest: Record, later: list[Record]) -> str | None:
    details, name = details_of(nearest), nearest["sandbox"]
    if expires := details.get("expires_at"):
        if details["change"] == "token_rotated" and nearest in later:
            raise timeline.lacks(f'when the token of sandbox "{name}" expired: that was pruned')
        if expires <= timeline.at:
            return f"its token had expired at {expires}"
    if "lease_seconds" not in details:
        return None
    # Renewals are not recorded, but the next of these says until when they had gone on.
    ends = (one for one in later if change_of(one) in ("lease_resumed", "removed", "today"))
    if not (end := next((details_of(one).get("lease_ends_at") for one in ends), None)):
        raise timeline.lacks(f'whether the lease of sandbox "{name}" had lapsed')
    return f"its lease had lapsed at {end}" if end <= timeline.at else None
