"""Writes a draft's permits as Cedar, with comments on the calls that they are made from."""

from collections.abc import Iterable, Mapping, Sequence

from gateway.policy.testing.writing import comment
from gateway.suggestions.calls import Target
from gateway.suggestions.permits import Permit, subject_of
from gateway.suggestions.quoting import cedar_string, is_one_of, shown
from gateway.suggestions.usage import Use
from gateway.text import count_of

_APPROVAL = '@requireApproval("calls like this one have needed approval")\n'
_REGISTER = (
    "Review: this goes by name alone, whatever the command or URL. These servers were added or "
    "edited, or are decided again with each sandbox's tags or config."
)


def sections(permits: Sequence[Permit], uses: Mapping[Target, Use]) -> str:
    """For each server of one profile: the calls that got no permit, and then its permits."""
    parts = []
    for server in sorted({target.server for target in uses}, key=lambda name: (not name, name)):
        own = {target: use for target, use in uses.items() if target.server == server}
        # Cedar's formatter drops blank lines between comments, so those are comments too.
        parts.append(comment("//", [f"==== {_heading(min(own))} ====", *not_permitted(own), ""]))
        parts += [_permit(one) for one in permits if one.server == server]
    return "".join(parts)


def not_permitted(uses: Mapping[Target, Use], more: Iterable[str] = ()) -> list[str]:
    """The paragraphs of a comment."""
    refused = [f"- {remark}" for remark in more]
    left_out = []
    for target, use in sorted(uses.items()):
        refused += [f"- {subject_of(target)}: {remark}" for remark in use.refusals]
        left_out += [f"- {subject_of(target)}: {remark}" for remark in use.left_out]
    return [
        *(["Refused, and given no permit:", *refused] if refused else []),
        *(["Left out:", *left_out] if left_out else []),
    ]


def unreviewed_id(profile: str) -> str:
    return f"{profile}/unreviewed-tools"


def unreviewed_rule(profile: str, uses: Mapping[Target, Use]) -> str:
    """A permit names a tool, and a server can change what is behind the name."""
    exempt = [target for target, use in sorted(uses.items()) if use.ran_unreviewed]
    notes = [
        f"Review: {shown(f'{one.server}/{one.name}')} ran while it was not reviewed, so it is "
        "exempt. Accept it with `cedargate mcp accept`, and remove its exemption."
        for one in exempt
    ]
    tests = ["resource.reviewed"] + [
        f"resource.server == {cedar_string(server)} && "
        + is_one_of("resource.name", [one.name for one in exempt if one.server == server])
        for server in dict.fromkeys(one.server for one in exempt)
    ]
    return (
        comment("//", ["==== All servers ====", "", *notes])
        + f"@id({cedar_string(unreviewed_id(profile))})\n"
        + '@reason("this tool is new or has changed, and nobody has reviewed it yet")\n'
        + 'forbid (principal, action == MCP::Action::"invokeTool", resource)\n'
        + f"unless {{ {' || '.join(tests)} }};\n"
    )


def _heading(target: Target) -> str:
    if target.action == "register":
        return "Registration"
    return f"Server {target.server}" if target.server else "Built-in tools"


def _permit(permit: Permit) -> str:
    counts = (
        f"{subject_of(target)} ({count_of(scope.calls, 'call')})"
        for target, scope in permit.scopes.items()
    )
    summary = _REGISTER if permit.action == "register" else f"Used: {', '.join(counts)}."
    notes = [summary, *(f"Review: {note}" for note in permit.notes)]
    text = comment("//", notes) + f"@id({cedar_string(permit.id)})\n"
    if permit.approver:
        text += _APPROVAL + ('@approver("operator")\n' if permit.approver == "operator" else "")
    resource = f"resource in MCP::Server::{cedar_string(permit.server)}"
    action = f"action == MCP::Action::{cedar_string(permit.action)}"
    text += f"permit (principal, {action}, {resource if permit.server else 'resource'})"
    names = [is_one_of("resource.name", permit.names)] if permit.names else []
    for keyword, tests in (("when", [*names, *permit.when]), ("unless", permit.unless)):
        text += f"\n{keyword} {{ {' && '.join(tests)} }}" if tests else ""
    return f"{text};\n\n"
