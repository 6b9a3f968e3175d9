"""The grants and freezes of a past moment."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from gateway.audit.records import Record, details_of
from gateway.freezes import Freeze
from gateway.grants import TeamGrant
from gateway.protocol import Json
from gateway.workbench.history.timeline import Timeline, change_of

T = TypeVar("T", TeamGrant, Freeze)

_PRUNED = "unknown"


def grants_at(timeline: Timeline, today: Iterable[TeamGrant]) -> list[TeamGrant]:
    stored = _stored_at(timeline, "grant_change", today, _grant)
    lasting = (one for one in stored if one.expires_at > timeline.at)
    return sorted(lasting, key=lambda one: one.expires_at)


def freezes_at(timeline: Timeline, today: Iterable[Freeze]) -> list[Freeze]:
    return _stored_at(timeline, "freeze_change", today, _freeze)


def _stored_at(
    timeline: Timeline, action_type: str, today: Iterable[T], make: Callable[[Json, Record], T]
) -> list[T]:
    """Where the record that made one was pruned, its next record tells, or else today's copy."""
    changed = timeline.split_by(lambda one: details_of(one)["id"], action_type)
    found = [one for one in today if one.id not in changed]
    for changes in changed.values():
        if changes.before:
            if change_of(last := changes.before[-1]) == "created":
                found.append(make(details_of(last), last))
        elif "previous" in (details := details_of(changes.after[0])):
            found.append(make(details | details["previous"], {}))
        elif details["change"] != "created":
            found.append(make(details, {}))
    return found


def _grant(details: Json, creation: Record) -> TeamGrant:
    fields = {name: details[name] for name in ("id", "user", "team", "reason", "expires_at")}
    return TeamGrant(**fields, **_creator(creation))


def _freeze(details: Json, creation: Record) -> Freeze:
    return Freeze(
        id=details["id"],
        scope=details["scope"],
        name=details.get("name", ""),
        reason=details["reason"] if creation else "its reason was pruned from the audit log",
        sandbox_ids=tuple(details.get("sandbox_ids", ())),
        **_creator(creation),
    )


def _creator(creation: Record) -> Json:
    by, at = (creation.get(key, _PRUNED) for key in ("username", "timestamp"))
    return {"created_by": by, "created_at": at}
