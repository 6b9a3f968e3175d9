"""The `register` decision."""

from collections.abc import Iterable, Mapping

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.errors import Forbidden
from gateway.grants import Grants
from gateway.policy import vocabulary
from gateway.policy.decide import Request, decide
from gateway.policy.decision import Outcome
from gateway.policy.vocabulary import Entity
from gateway.registry.server import Definition
from gateway.revisions.service import Revisions
from gateway.secrets.masking import Masker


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
        name = server.uid.id
        if granted := self._grants and self._grants.teams_of(user.uid.id):
            teams = dict.fromkeys([*(team.id for team in user.parents), *granted])
            user = vocabulary.user(user.uid.id, teams)
        decision = decide(self._revisions.policy, Request(user, "register", server))
        details = {
            "server": name,
            "action": "register",
            "principal": user.to_record(),
            "resource": (masked or server).to_record(),
        }
        fields = {"username": user.uid.id, "resource_id": name, **who}
        entry = records.evaluation("server_registration", decision, details, fields)
        await self._log.commit(entry)
        if decision.outcome is not Outcome.ALLOW:
            raise Forbidden(
                f"policy denied registering {name}: {decision.reason}",
                rule=decision.rule,
                audit_event_id=entry["audit_event_id"],
            )
        return str(entry["audit_event_id"])

    async def require_allowed_for_sandbox(
        self,
        definition: Definition,
        config: Mapping[str, str],
        tags: Mapping[str, str],
        teams: Iterable[str],
        who: Mapping[str, str],
        masker: Masker,
    ) -> None:
        """Decide again with a sandbox's values filled in, for the user whom it acts for."""
        user = vocabulary.user(who["username"], teams)
        masked = {key: masker.value(value) for key, value in config.items()}
        entity, recorded = definition.entity(config, tags), definition.entity(masked, tags)
        await self.require_allowed(entity, user, who, recorded)
