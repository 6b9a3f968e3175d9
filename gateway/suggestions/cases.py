"""Writes a draft's test cases. Their values come from the rules, not from recorded calls."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from gateway.policy.testing.writing import comment, subject, yaml_line
from gateway.protocol import Json
from gateway.suggestions.calls import Target
from gateway.suggestions.limits import Limit, Scope
from gateway.suggestions.permits import Permit
from gateway.suggestions.rules import unreviewed_id
from gateway.suggestions.usage import Usage
from gateway.suggestions.values import Value

_MAX_UNUSED = 20  # Cases for the unused tools of one server.
_UNUSED = "not-used"
# A value that a case can hold, and that the parsers read as it is written.
_PLAIN = re.compile(r"[\w/][\w /.:@%+=,\[\]-]*(?<! )")


def cases_text(profile: str, permits: Sequence[Permit], usage: Usage, header: str) -> str:
    """The cases of one profile, or with "" those of registration."""
    scopes: dict[Target, list[Scope]] = {}
    allowed = []
    for permit in permits:
        for target, scope in permit.scopes.items():
            allowed += _allowed(permit, target, scope, scopes.get(target, []), usage)
            scopes.setdefault(target, []).append(scope)
    denied = [case for target, own in scopes.items() for case in _outside(target, own, usage)]
    denied += _unused(profile, scopes, usage)
    text = comment("#", [header]) + "\n"
    if profile:
        text += f"defaults: {yaml_line({'sandbox': {'profile': profile}})}\n\n"
    text += "cases:\n"
    for title, cases in (("What was done", allowed), ("What was not", denied)):
        text += f"  # {title}\n" if cases else ""
        text += "".join(f"  - {yaml_line(case)}\n" for case in cases)
    return text


def _allowed(
    permit: Permit, target: Target, scope: Scope, looser: Sequence[Scope], usage: Usage
) -> list[Json]:
    texts = _examples(scope)
    if looser:  # The case must be one that the rule without approval does not take.
        other = {
            kind: text
            for kind, limit in looser[0].narrowed.items()
            for text in _beyond(limit, scope.limits[kind])
        }
        texts = texts | other if texts is not None and other else None
    outcome = {"expect": "approval" if permit.approver else "allow", "rule": permit.id}
    return [] if texts is None else _case(target, texts, usage, outcome)


def _beyond(looser: Limit, limit: Limit) -> Iterator[str]:
    """Values that `limit` allows and `looser` does not."""
    groups = (one for one in limit.allowed if not _covers(looser, one))
    texts = {*map(limit.example, groups), *looser.excluded} - limit.excluded
    return filter(_PLAIN.fullmatch, sorted(texts))


def _covers(limit: Limit, group: str) -> bool:
    return limit.covers(Value(group, exact=group, flags=frozenset()))


def _outside(target: Target, scopes: Sequence[Scope], usage: Usage) -> Iterator[Json]:
    """For each kind, a call with a value that was not used, and one that was refused."""
    widest = scopes[-1]
    if (texts := _examples(widest)) is None:
        return
    for kind, limit in widest.narrowed.items():
        others = [] if _covers(limit, limit.unused) else [limit.example(limit.unused)]
        refused = limit.excluded & scopes[0].limits[kind].excluded
        for text in others + sorted(filter(_PLAIN.fullmatch, refused))[:1]:
            yield from _case(target, texts | {kind: text}, usage, {"expect": "deny"})


def _unused(profile: str, used: Mapping[Target, object], usage: Usage) -> Iterator[Json]:
    denial = {"expect": "deny"}
    if not profile:
        if Target("", "", "register", _UNUSED) not in used:
            yield {"register": _UNUSED} | denial
        return
    servers = sorted({target.server for target in used if target.action == "invokeTool"})
    for server in servers:
        names = filter(_PLAIN.fullmatch, usage.tools[server])
        unused = (one for one in names if Target(profile, server, "invokeTool", one) not in used)
        for name in islice(unused, _MAX_UNUSED):
            yield {"tool": f"{server}/{name}"} | denial | {"listed": False}
    changed = {"tool": f"{min(servers, default=_UNUSED)}/a tool that is new", "reviewed": False}
    yield changed | denial | {"rule": unreviewed_id(profile)}


def _examples(scope: Scope) -> dict[str, str] | None:
    """By kind, a value that the scope allows. None if one is needed, and none can be written."""
    texts = {}
    for kind, limit in scope.narrowed.items():
        plain = filter(_PLAIN.fullmatch, map(limit.example, sorted(limit.allowed)))
        if text := next((one for one in plain if one not in limit.excluded), None):
            texts[kind] = text
        elif not limit.is_optional:
            return None
    return texts


def _case(target: Target, texts: Mapping[str, str], usage: Usage, outcome: Json) -> list[Json]:
    if (case := subject(target.action, target.server, texts.get("uri", target.name))) is None:
        return []
    if texts and (tool := usage.uses[target].arguments):
        case["args"] = tool.example(texts)
    return [case | outcome]
