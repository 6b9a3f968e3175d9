"""Lists what the policy in force has, and a draft that replaces it would lose."""

from collections.abc import Collection, Iterator, Mapping

from gateway.policy.compile.revision import files_in_role
from gateway.policy.compile.rules import Rule
from gateway.policy.engine.policy import Policy
from gateway.suggestions.quoting import listed, shown

_FILES = {
    "issuers": "issuers, without which no job gets a sandbox",
    "entities": "teams, users and server groups",
    "detectors": "detectors",
    "tests": "test cases",
}


def dropped(policy: Policy, files: Mapping[str, str], drafted: Collection[str]) -> Iterator[str]:
    """`drafted` has the profiles that get rules."""
    sorts: dict[str, dict[str, None]] = {}
    for rule in policy.rules:
        sorts.setdefault(_sort_of(rule), {})[rule.tracker.name if rule.tracker else rule.id] = None
    for sort, names in sorted(sorts.items()):
        yield f"{sort}: {listed(map(shown, names))}"
    for role, content in _FILES.items():
        if paths := files_in_role(files, role):
            yield f"{content}: {listed(map(shown, paths))}"
    enforced = (name for name, one in policy.profiles.items() if one.enforcement != "audit")
    if others := [shown(name) for name in enforced if name not in drafted]:
        yield f"all that these profiles may do, since they get no rules: {listed(others)}"


def _sort_of(rule: Rule) -> str:
    if rule.tracker:
        return "trackers"
    if rule.masks:
        return "masks"
    if rule.approval is not None:
        return "approval rules"
    if rule.effect == "forbid":
        return "forbids"
    return "permits, with any conditions on users, teams, times or amounts"
