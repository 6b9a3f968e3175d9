"""Grants: a user is in a team until a set time."""

import asyncio
import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Connection

from gateway import clock
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Forbidden, GatewayError, InvalidInput, NotFound
from gateway.policy import vocabulary
from gateway.policy.decide import Request, decide
from gateway.policy.decision import Decision, Outcome
from gateway.policy.engine.policy import Policy
from gateway.policy.vocabulary import Entity
from gateway.protocol import encode
from gateway.revisions.service import SYSTEM_USER
from gateway.secrets.masking import Masker
from gateway.store.documents import Documents
from gateway.text import check_label, check_reason, quotable

_SWEEP_SECONDS = 0.25


@dataclass(frozen=True)
class TeamGrant:
    """One user's membership of one team. A second grant of the same replaces it."""

    id: str
    user: str
    team: str
    reason: str
    created_by: str
    created_at: str
    expires_at: str


class Grants:
    """Makes and ends grants, and says which are in force."""

    def __init__(
        self, stored: Documents[TeamGrant], log: AuditLog, masker: Callable[[], Masker]
    ) -> None:
        self._stored = stored
        self._log = log
        self._masker = masker
        self._read_from: Mapping[str, TeamGrant] | None = None
        self._in_force: list[TeamGrant] = []

    @property
    def all(self) -> list[TeamGrant]:
        """Those in force, the first to end first. It is the same list until one begins or ends.

        A grant ends by the clock, whether or not its row has been deleted.
        """
        has_ended = self._in_force and self._in_force[0].expires_at <= clock.timestamp()
        if has_ended or self._read_from is not self._stored.current:
            self._read_from, now = self._stored.current, clock.timestamp()
            lasting = (one for one in self._read_from.values() if one.expires_at > now)
            self._in_force = sorted(lasting, key=lambda one: one.expires_at)
        return self._in_force

    @property
    def stored(self) -> list[TeamGrant]:
        """With those that have ended, and whose end is not recorded yet."""
        return list(self._stored.current.values())

    def of(self, user: str | None) -> list[TeamGrant]:
        return [one for one in self.all if one.user == user]

    def teams_of(self, user: str | None) -> list[str]:
        return [one.team for one in self.of(user)]

    async def add(
        self, user: str, team: str, duration: str, reason: str, username: str
    ) -> TeamGrant:
        user, team = check_label("user", user), check_label("team", team)
        if user.casefold() == username.casefold():
            raise Forbidden("nobody may grant to themselves; ask another operator", field="user")
        now = clock.now()
        grant = TeamGrant(
            id=hashlib.sha256(encode([user, team])).hexdigest()[:12],
            user=user,
            team=team,
            reason=self._masker().value(check_reason(reason)),
            created_by=username,
            created_at=clock.timestamp(now),
            expires_at=clock.timestamp(now + _length(duration)),
        )

        def store(connection: Connection) -> list[Record]:
            expired = self._delete_expired(connection)
            entry = _record("created", grant, username)
            if earlier := self._stored.get(connection, grant.id):
                previous = {"reason": earlier.reason, "expires_at": earlier.expires_at}
                entry["grant_change"]["previous"] = previous
            self._stored.put(connection, grant.id, grant)
            return [*expired, entry]

        await self._log.change(store)
        return grant

    async def remove(self, grant_id: str, username: str) -> None:
        def delete(connection: Connection) -> list[Record]:
            expired = self._delete_expired(connection)
            if (grant := self._stored.get(connection, grant_id)) is None:
                advice = "it may have ended; `cedargate grant ls` lists those in force"
                raise NotFound(f'there is no grant "{quotable(grant_id, 80)}": {advice}')
            self._stored.delete(connection, grant_id)
            return [*expired, _record("removed", grant, username)]

        await self._log.change(delete)

    async def keep_swept(self) -> None:
        """Delete and record the grants that have ended, until cancelled.

        That change is also what makes each replica tell its clients of their new lists.
        """
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            if len(self.all) < len(self._stored.current):
                with suppress(GatewayError):
                    await self._log.change(self._delete_expired)

    def _delete_expired(self, connection: Connection) -> list[Record]:
        now = clock.timestamp()
        expired = [one for one in self._stored.all(connection).values() if one.expires_at <= now]
        for grant in expired:
            self._stored.delete(connection, grant.id)
        return [_record("expired", grant, SYSTEM_USER) for grant in expired]


def in_teams(user: Entity, granted: Sequence[str]) -> Entity:
    own = (team.id for team in user.parents)
    return vocabulary.user(user.uid.id, dict.fromkeys([*own, *granted])) if granted else user


def decide_lasting(
    policy: Policy, user: Entity, granted: Sequence[str], action: str, resource: Entity
) -> tuple[Entity, Decision]:
    """Decide what would outlast a grant: a granted team can deny it, but never allow it.

    Also gives the principal that the decision was made for.
    """
    decision = decide(policy, Request(user, action, resource))
    if granted and decision.outcome is Outcome.ALLOW:
        user = in_teams(user, granted)
        decision = decide(policy, Request(user, action, resource))
    return user, decision


def _length(duration: str) -> timedelta:
    try:
        length = clock.parse_duration(duration)
    except InvalidInput as error:
        raise InvalidInput(error.message, field="for") from None
    if not length:
        raise InvalidInput("a grant must last for more than zero", field="for")
    return length


def _record(change: str, grant: TeamGrant, username: str) -> Record:
    details = {
        name: getattr(grant, name) for name in ("id", "user", "team", "reason", "expires_at")
    }
    subject = f"{grant.user} in {grant.team}"
    return records.management("grant_change", username, subject, change=change, **details)
