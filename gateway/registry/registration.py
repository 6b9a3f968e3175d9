"""The `register` decision."""

from collections.abc import Iterable, Mapping

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.errors import Forbidden
from gateway.grants import Grants, decide_lasting, in_teams
from gateway.policy import vocabulary
from gateway.policy.content.masking import redacted_text
from gateway.policy.decide import Request, decide
from gateway.policy.decision import Decision, Outcome
from gateway.policy.vocabulary import Entity
from gateway.registry.server import Definition
from gateway.revisions.service import Revisions
from gateway.secrets.masking import Masker


def config_in_record(config: Mapping[str, str], masker: Masker) -> dict[str, str]:
    """An agent gives these values, so they may hold a secret, stored or not."""
    return {key: redacted_text(masker.value(value)) for key, value in config.items()}


class Registrations:
    """Asks the policy whether a server may be registered, and records the decision."""

    def __init__(self, revisions: Revisions, log: AuditLog, grants: Grants | None = None) -> None:
        self._grants = grants
        self._revisions = revisions
        self._log = log

    async def require_allowed(
        self,
        server: Entity,
        user: Entity,
        who: Mapping[str, str] = {},
        masked: Entity | None = None,
    ) -> str:
        """Decide and record, before the server is ever started. Returns the record's id.

        `masked` is recorded in place of `server`, where an agent supplied some of its arguments.
        """
        user, decision = self._decide(server, user)
        return await self._enforce(decision, masked or server, user, who)

    def preview(self, server: Entity, user: Entity) -> None:
        """Raise if `require_allowed` would. Nothing is recorded, so nothing may follow from it."""
        _, decision = self._decide(server, user)
        _raise_unless_allowed(decision, server)

    async def require_allowed_for_sandbox(
        self,
        definition: Definition,
        config: Mapping[str, str],
        tags: Mapping[str, str],
        teams: Iterable[str],
        who: Mapping[str, str],
        masker: Masker,
    ) -> None:
        """Decide again with a sandbox's values filled in, for the user whom it acts for.

        `teams` are its own. It keeps these values, so a grant must not be what allows them.
        """
        user, server = vocabulary.user(who["username"], teams), definition.entity(config, tags)
        policy, granted = self._revisions.policy, self._granted_to(user)
        user, decision = decide_lasting(policy, user, granted, "register", server)
        recorded = definition.entity(config_in_record(config, masker), tags)
        await self._enforce(decision, recorded, user, who)

    def _decide(self, server: Entity, user: Entity) -> tuple[Entity, Decision]:
        user = in_teams(user, self._granted_to(user))
        return user, decide(self._revisions.policy, Request(user, "register", server))

    def _granted_to(self, user: Entity) -> list[str]:
        return self._grants.teams_of(user.uid.id) if self._grants else []

    async def _enforce(
        self, decision: Decision, server: Entity, user: Entity, who: Mapping[str, str]
    ) -> str:
        name = server.uid.id
        details = {
            "server": name,
            "action": "register",
            "principal": user.to_record(),
            "resource": server.to_record(),
        }
        fields = {"username": user.uid.id, "resource_id": name, **who}
        entry = records.evaluation("server_registration", decision, details, fields)
        await self._log.commit(entry)
        _raise_unless_allowed(decision, server, audit_event_id=entry["audit_event_id"])
        return str(entry["audit_event_id"])


def _raise_unless_allowed(decision: Decision, server: Entity, **details: str) -> None:
    if decision.outcome is not Outcome.ALLOW:
        problem = f"policy denied registering {server.uid.id}: {decision.reason}"
        raise Forbidden(problem, rule=decision.rule, **details)
