"""How a record reads to a person, the same in the console, the commands and the reports."""

from gateway.audit.records import ABOUT_A_CALL, Record, decision_word, details_of
from gateway.text import join_tool

_MAX_REASON_CHARACTERS = 120


def call_name(server: str | None, resource_id: str) -> str:
    """`server/tool`, for what is stored as `server:tool`."""
    if server and resource_id.startswith(f"{server}:"):
        return join_tool(server, resource_id.removeprefix(f"{server}:"))
    return resource_id


def resource(entry: Record) -> str:
    """What was acted on."""
    server = details_of(entry).get("server") if entry["action_type"] in ABOUT_A_CALL else None
    return call_name(server, entry.get("resource_id", ""))


def actor(entry: Record) -> str | None:
    """Who acted. In a change, `sandbox` names what was changed."""
    is_change = entry["category"].endswith("MANAGEMENT") or "sandbox_creation" in entry
    return entry.get("username") if is_change else entry.get("sandbox") or entry.get("username")


def summary(entry: Record) -> str:
    """What a change did, or why a request that no rule decided was refused."""
    details = details_of(entry)
    if change := details.get("change"):
        if entry["action_type"] == "sandbox_change" and details.get("server"):
            change += f" {details['server']}"
        return f"{change} ({details['cause']})" if "cause" in details else str(change)
    reasons = () if "policy_rule" in entry else entry.get("deny_reason", ())
    return str(details.get("status") or next(iter(reasons), "")[:_MAX_REASON_CHARACTERS])


def is_unenforced(entry: Record) -> bool:
    """Whether audit mode let through what the policy would have stopped or masked."""
    return entry.get("enforcement_mode") == "audit" and decision_word(entry) != "allow"
