"""What spans say of a call, in the terms of OpenTelemetry's conventions for MCP.

Names are those that a server listed. A URI is the agent's own text, and is left out.
"""

from gateway.audit.records import Record
from gateway.gate.resolve import ResolvedRequest
from gateway.policy.decision import Decision

Attributes = dict[str, str | None]


def of_request(use: ResolvedRequest) -> tuple[Attributes, str]:
    """Also gives the span's name."""
    method, kind = use.method.name, use.method.kind
    attributes: Attributes = {
        "mcp.method.name": method,
        "cedargate.server": use.server.name if use.server else None,
    }
    if kind == "tools":
        attributes |= {"gen_ai.tool.name": use.name, "gen_ai.operation.name": "execute_tool"}
    elif kind == "prompts":
        attributes["gen_ai.prompt.name"] = use.name
    else:
        return attributes, method
    return attributes, f"{method} {use.name}"


def of_decision(decision: Decision, entry: Record) -> Attributes:
    return {
        "cedargate.decision": decision.outcome.value,
        "cedargate.rule": decision.rule,
        "cedargate.revision": decision.revision,
        "cedargate.enforcement": entry["enforcement_mode"],
        "cedargate.audit_event_id": entry["audit_event_id"],
    }
