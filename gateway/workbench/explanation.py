"""Decides one call without making it, and shows how each rule evaluated."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from gateway import clock
from gateway.errors import InvalidInput
from gateway.freezes import Freeze
from gateway.gate.views import action_on
from gateway.grants import TeamGrant
from gateway.policy.compile.profiles import Profile
from gateway.policy.content.masking import apply_masks
from gateway.policy.content.payload import Payload
from gateway.policy.decide import Request, hidden_because
from gateway.policy.decision import Decision, DenialCode, Outcome
from gateway.policy.engine.explain import ItemTrace, RuleTrace, trace, trace_items
from gateway.policy.engine.policy import Policy
from gateway.policy.trackers.call import TrackedCall
from gateway.policy.vocabulary import RECEIVE_RESULT, USED_BY, Entity
from gateway.protocol import Json, decode
from gateway.registry.catalog import Item
from gateway.registry.server import Server
from gateway.sandboxes.sandbox import Sandbox, obstacle
from gateway.workbench.inventory import is_built_in

_UNREVIEWED = (
    "the tool's definition is not a reviewed one, so `resource.reviewed` is false; "
    "`cedargate mcp diff` shows what is new"
)


@dataclass(frozen=True)
class Explanation:
    """How a call would be decided, and how each relevant rule evaluated."""

    sandbox: str
    tool: str
    time: str
    decision: Decision
    enforcement: str
    unavailable: str | None  # Why the sandbox cannot make this call at all. `decision` denies it.
    listed: bool | None  # Null for what is in no list, such as a registration.
    hidden_because: str | None
    rules: list[RuleTrace]
    other_rules: int
    items: list[ItemTrace] = field(default_factory=list)
    # By tracker, the figures that were read. Null if they may not be seen: then the call was
    # decided as if nothing had been counted yet.
    past: dict[str, Json] | None = field(default_factory=dict)
    counted_by: list[str] = field(default_factory=list)  # The trackers, if it is forwarded.
    freeze: Freeze | None = None  # If one binds the call, `decision` is its denial.
    grants: list[TeamGrant] = field(default_factory=list)  # Those of its user, at that time.
    action: str = ""  # With a result it is "receiveResult", and all of this is about the result.
    found: dict[str, int] | None = None  # By detector, its matches. Null if no rule reads them.
    masked: Any = None  # The result as the agent would get it, if it is masked.
    at: str | None = None  # If set, all of this is as it was at that time.
    notes: list[str] = field(default_factory=list)  # What the answer rests on, or leaves open.
    by_rules: Decision | None = None  # What they would decide, if it is unavailable or frozen.


@dataclass(frozen=True)
class Situation:
    """What bears on a call besides the rules."""

    sandbox: str
    profile: str
    tool: str
    unavailable: str | None
    freeze: Freeze | None
    grants: list[TeamGrant]
    is_countable: bool = True


def request_for(
    principal: Entity, item: Item, arguments: Json, time: datetime, result: Any
) -> Request:
    """With a `result`, the request to receive that."""
    schema = item.definition.get("inputSchema")
    if result is None:
        return Request(principal, action_on("tools", item), item.entity, arguments, schema, time)
    if is_built_in(item):
        problem = "rules judge the results of servers' tools; name the tool that it calls"
        raise InvalidInput(problem, field="result")
    payload = Payload(result)
    return Request(principal, RECEIVE_RESULT, item.entity, arguments, schema, time, payload=payload)


def explain(policy: Policy, request: Request, situation: Situation) -> Explanation:
    """Runs in a child process."""
    profile, freeze = policy.profiles.get(situation.profile) or Profile(), situation.freeze
    payload, masked = request.content(), list[bytes]()
    call = TrackedCall(policy, [request], is_countable=situation.is_countable)
    decided = call.decide(request.past)
    decision = apply_masks(decided.decision, payload, masked.append)
    # Neither of these asks the rules, so not even audit mode lets the call through.
    refusal = freeze.denial(policy.revision) if freeze else None
    if hidden := situation.unavailable:
        code = DenialCode.INVALID_REQUEST
        refusal = Decision(Outcome.DENY, policy.revision, reason=hidden, code=code)
    use = USED_BY.get(request.resource.uid.type)
    if use and not (hidden or profile.lets_through(Outcome.DENY)):
        hidden = hidden_because(policy, request.principal, use, request.resource)
    rules, other_rules = trace(policy, request)
    return Explanation(
        sandbox=situation.sandbox,
        tool=situation.tool,
        time=clock.timestamp(request.time),
        decision=refusal or decision,
        enforcement="enforce" if refusal else profile.enforcement,
        unavailable=situation.unavailable,
        listed=hidden is None if use else None,
        hidden_because=hidden,
        rules=rules,
        other_rules=other_rules,
        items=trace_items(policy, request),
        past=call.shown(request.past),
        counted_by=[tracker.name for tracker in decided.counted_by],
        freeze=freeze,
        grants=situation.grants,
        action=request.action,
        found=payload.found,
        masked=decode(masked[0]) if masked and not refusal else None,
        notes=[] if dict(request.resource.attributes).get("reviewed", True) else [_UNREVIEWED],
        by_rules=decision if refusal else None,
    )


def why_unavailable(
    sandbox: Sandbox, profile: Profile | None, server: Server | None, item: Item
) -> str:
    """For a tool that the sandbox does not have. `server` is None for most built-in tools."""
    if server is None:
        return f"only a dynamic sandbox has {item.name}"
    if problem := obstacle(sandbox, profile, server):
        return problem
    if server.name not in sandbox.servers:
        return f'server "{server.name}" is not attached to this sandbox'
    return f'server "{server.name}" does not list it to this sandbox now'
