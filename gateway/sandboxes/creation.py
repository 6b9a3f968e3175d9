"""The `createSandbox` decision."""

from collections.abc import Iterable, Sequence

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Forbidden
from gateway.grants import decide_lasting
from gateway.policy import vocabulary
from gateway.policy.decision import Outcome
from gateway.policy.engine.policy import Policy
from gateway.policy.vocabulary import CREATE_SANDBOX
from gateway.sandboxes.sandbox import Sandbox


async def require_allowed(
    policy: Policy,
    log: AuditLog,
    sandbox: Sandbox,
    username: str,
    own_teams: Iterable[str],
    granted: Sequence[str],
) -> list[Record]:
    """Commits a denial's record, and raises. Else returns the records to commit with the sandbox.

    `username` asks, and is in `own_teams`. The principal is the user whom the sandbox acts for.
    """
    if not policy.judges_new_sandboxes:
        return []
    name = sandbox.who["username"]
    teams = dict.fromkeys([*sandbox.teams, *(own_teams if name == username else ())])
    resource = vocabulary.new_sandbox(sandbox.entity, sandbox.origin, sandbox.ttl_seconds)
    user = vocabulary.user(name, teams)
    user, decision = decide_lasting(policy, user, granted, CREATE_SANDBOX, resource)
    details = {
        "action": CREATE_SANDBOX,
        "principal": user.to_record(),
        "resource": resource.to_record(),
    }
    fields = {"username": username, "resource_id": sandbox.name, "sandbox": sandbox.name}
    entry = records.evaluation("sandbox_creation", decision, details, fields)
    if decision.outcome is Outcome.ALLOW:
        return [entry]
    await log.commit(entry)
    raise Forbidden(
        f"policy denied the sandbox {sandbox.name}: {decision.reason}",
        rule=decision.rule,
        audit_event_id=entry["audit_event_id"],
    )
