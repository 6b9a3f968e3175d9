"""Decides which permits the calls of a profile need, and what a reviewer is told of each."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from gateway.suggestions.calls import Target
from gateway.suggestions.limits import MAX_VALUES, Commands, Folders, Scope, Uris
from gateway.suggestions.quoting import listed, shown
from gateway.suggestions.usage import Use

Approver = Literal["client", "operator"]

# For each action, the last part of a rule's id, and what comments call a target with no name.
_SUBJECTS = {
    "invokeTool": "tools",
    "invokePrimordial": "tools",
    "getPrompt": "prompts",
    "readResource": "resources",
    "sample": "sampling",
    "listRoots": "roots",
    "register": "servers",
}
_WORD = re.compile(r"[\w.-]{1,64}", re.ASCII)


@dataclass
class Permit:
    """One rule, for targets of one server and action that have the same conditions."""

    profile: str
    server: str
    action: str
    when: tuple[str, ...]
    unless: tuple[str, ...]
    approver: Approver | None
    id: str = ""
    scopes: dict[Target, Scope] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [target.name for target in self.scopes if target.name]


@dataclass
class Plan:
    """The permits of a draft, and the targets whose refused calls they cannot keep out."""

    permits: list[Permit]
    unsure: list[Target]


def subject_of(target: Target) -> str:
    return shown(target.name) if target.name else _SUBJECTS[target.action]


def full_name_of(target: Target) -> str:
    """With its server, for a message that stands apart from that server's rules."""
    if target.name and target.server:
        return shown(f"{target.server}/{target.name}")
    return f"{subject_of(target)} in {target.server or target.action}"


def plan(uses: Mapping[Target, Use]) -> Plan:
    permits: list[Permit] = []
    alike: dict[object, Permit] = {}
    unsure = []
    for target, use in sorted(uses.items()):
        if not use.ran.calls:
            continue
        levels, notes = _levels(use), list(_notes(use))
        kept_out = [use.keep_refused_out_of(scope) for scope, _ in levels]
        if not kept_out[0] and levels[0][1] is None:
            unsure.append(target)
            notes.append("this rule may permit calls that were refused; keep what refused them")
        elif not all(kept_out):
            notes.append("a call like one that was refused is put up for approval")
        if len(levels) == 1 and levels[0][1] and use.unasked.calls:
            notes.append("all its calls need approval, since those that did look like the others")
        unless: tuple[str, ...] = ()
        for scope, approver in levels:
            when = tuple(scope.conditions())
            key = (target.profile, target.server, target.action, when, unless, approver)
            if key not in alike or len(alike[key].scopes) >= MAX_VALUES:
                alike[key] = Permit(*key)
                permits.append(alike[key])
            alike[key].scopes[target] = scope
            alike[key].notes += [f"{subject_of(target)}: {note}." for note in notes]
            unless, notes = when, []
    _give_ids(permits)
    return Plan(permits, unsure)


def _levels(use: Use) -> list[tuple[Scope, Approver | None]]:
    """The calls that may run at once, if any, and then those that need approval, if any."""
    if use.unasked.calls == use.ran.calls:
        return [(use.ran, None)]
    approver: Approver = "operator" if use.needs_operator else "client"
    # The rule that asks would read the other's kinds too, and so deny what is unusable in them.
    is_readable = use.unasked.narrowed.keys() <= use.ran.narrowed.keys()
    if use.unasked.calls and is_readable and use.approved.keep_out_of(use.unasked):
        return [(use.unasked, None), (use.ran, approver)]
    return [(use.ran, approver)]


def _notes(use: Use) -> Iterator[str]:
    yield from use.doubts
    for limit in use.ran.limits.values():
        if limit.unknown:
            yield f"its {limit.noun} are not limited, since {limit.unknown}"
            continue
        if limit.is_widened:
            yield f"it used more than {MAX_VALUES} {limit.noun}, so they were merged into fewer"
        elif isinstance(limit, Uris) and limit.starts:
            yield "a URI that was masked, is long, or has a query or a user is matched by its start"
        if isinstance(limit, Folders) and "/" in limit.groups:
            yield 'it used "/", so any path is allowed'
        if isinstance(limit, Commands) and limit.groups:
            yield "the other words of a command are not limited, and many programs can run others"
            if unlimited := [shown(one) for one, flags in limit.flags.items() if flags is None]:
                yield f"the flags of {listed(unlimited)} are not limited: they may hold values"
    if tool := use.arguments:
        unread = [name for name, kind in tool.kinds.items() if kind == "sql"]
        if unread := [*tool.demoted, *tool.undeclarable, *unread]:
            yield f"no rule limits {listed(map(shown, unread))}"
        if tool.has_guessed_base:
            yield f"relative paths are taken to start in {shown(tool.base or '')}, which is a guess"


def _give_ids(permits: list[Permit]) -> None:
    """As in `coder/files/write_file`. Names here hold no colon, so a number after one is unique."""
    counts: dict[str, int] = {}
    for permit in permits:
        names, last = permit.names, _SUBJECTS[permit.action]
        if len(names) == 1 and _WORD.fullmatch(names[0]) and permit.action != "register":
            last = names[0]
        owner = [permit.profile, permit.server or "built-in"] if permit.profile else ["register"]
        start = "/".join([*owner, last, *(["approval"] if permit.approver else [])])
        counts[start] = counts.get(start, 0) + 1
        permit.id = start if counts[start] == 1 else f"{start}:{counts[start]}"
