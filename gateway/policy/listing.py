"""Says whether an item is listed. Listing grants nothing: each call is decided again in full."""

from gateway.policy.evaluation import EvaluationFailed
from gateway.policy.partial import FALSE, TRUE, Prospect
from gateway.policy.selection import Policy
from gateway.policy.vocabulary import ACTIONS, PRIMORDIAL, Entity


def hidden_because(
    policy: Policy, principal: Entity, action: str, item: Entity, *, any_uri: bool = False
) -> str | None:
    """Why the item is hidden, or None if it is listed.

    With `any_uri`, the item stands for every resource of its server, as a template does.
    """
    try:
        prospects = policy.prospects(principal, action, item, any_uri=any_uri)
        if reason := sure_denial(prospects):
            return reason
        if hider := ACTIONS[action].hidden_by:
            hiders = policy.prospects(principal, hider, item, any_uri=any_uri)
            # Rules on listTools are written for tools. One that errs on a built-in is not about it.
            if item.uid.type == PRIMORDIAL:
                hiders = [prospect for prospect in hiders if prospect.results == TRUE]
            return _sure_forbid(hiders)
    except (EvaluationFailed, ValueError):
        return "the policy could not be evaluated"
    return None


def sure_denial(prospects: list[Prospect]) -> str | None:
    if reason := _sure_forbid(prospects):
        return reason
    if any(one.rule.effect == "permit" and one.results & TRUE for one in prospects):
        return None
    return "no rule permits it"


def _sure_forbid(prospects: list[Prospect]) -> str | None:
    for prospect in prospects:
        if prospect.rule.effect == "forbid" and not prospect.results & FALSE:
            return f"forbidden by rule {prospect.rule.id}"
    return None
