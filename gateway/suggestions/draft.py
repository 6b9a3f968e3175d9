"""Puts a draft's files together, and checks them. This runs in a child process."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from zipfile import ZIP_DEFLATED, ZipFile

from msgspec import structs

from gateway import clock
from gateway.audit.queries import Filters, newest_seq
from gateway.errors import NotFound
from gateway.policy.compile.profiles import Profile
from gateway.policy.testing.writing import comment, yaml_line
from gateway.protocol import encode
from gateway.revisions import child
from gateway.revisions.child import RevisionRejected, Submission
from gateway.store.database import Database
from gateway.suggestions import rules
from gateway.suggestions.arguments import declarations_text
from gateway.suggestions.calls import calls_in
from gateway.suggestions.cases import cases_text
from gateway.suggestions.dropped import dropped
from gateway.suggestions.permits import Plan, full_name_of, plan
from gateway.suggestions.quoting import listed, shown
from gateway.suggestions.usage import Usage
from gateway.text import count_of
from gateway.workbench.jobs import InForce

CAUTION = (
    "The log may hold an agent's mistakes, and calls that it was tricked into. The draft permits "
    "those too, so read every rule before you apply it."
)
_MAX_FINDINGS = 10


@dataclass(frozen=True)
class DraftRequest:
    """The calls to draft from, and what the draft is compared with and checked against."""

    database: Database
    since: str
    profile: str | None
    current: InForce
    submission: Submission  # It has no files yet.


@dataclass(frozen=True)
class Draft:
    """A suggested policy, and what its reviewer must know."""

    files: dict[str, str]  # By path, as `PUT /policy` takes them.
    since: str
    profiles: list[str]  # Those that got rules.
    calls: int
    refused: int
    rules: int
    warnings: list[str]
    dropped: list[str]  # What the policy in force has, and the draft lacks.


def draft(request: DraftRequest) -> Draft:
    """Raises NotFound if no call of a sandbox ran in the period."""
    policy, period = request.current.policy, Filters(since=request.since).pinned()
    with request.database.reading() as connection:  # Both passes must see the same records.
        period = period.between(1, newest_seq(connection))
    usage = Usage(policy, request.current.inventory, request.submission.known or {})
    usage.read(partial(calls_in, request.database, period, request.profile))
    planned = plan(usage.uses)
    uses = [use for target, use in usage.uses.items() if target.profile]  # No registrations.
    remarks = [*(use.refusals for use in uses), *usage.unresolved.values()]
    refused = sum(one.calls.total() for one in remarks)
    if not (profiles := sorted({one.profile for one in planned.permits if one.profile})):
        raise NotFound(_nothing_ran(request, period, refused))
    calls = sum(use.ran.calls for use in uses)
    lost = list(dropped(policy, request.current.files, profiles))
    origin = (
        f"Drafted by `cedargate policy suggest` from {count_of(calls, 'call')} in the audit log, "
        f"from {usage.first[:19]}Z to {usage.last[:19]}Z. {CAUTION}"
    )
    files = _files(usage, planned, profiles, origin, lost)
    files["entities/profiles.yaml"] = _profiles_text(policy.profiles, profiles)
    files |= child.format_rules({path: files[path] for path in files if ".cedar" in path}).files
    warnings = [
        CAUTION,
        *_still_audited(policy.profiles, profiles),
        *_warnings(usage, planned),
        *_findings(files, request.submission),
    ]
    count = len(planned.permits) + len(profiles)
    return Draft(files, period.since or "", profiles, calls, refused, count, warnings, lost)


def draft_json(request: DraftRequest) -> bytes:
    return encode(draft(request))


def draft_zip(request: DraftRequest) -> bytes:
    content = io.BytesIO()
    with ZipFile(content, "w", ZIP_DEFLATED) as archive:
        for path, text in draft(request).files.items():
            archive.writestr(f"suggested-policy/{path}", text)
    return content.getvalue()


def _nothing_ran(request: DraftRequest, period: Filters, refused: int) -> str:
    whose = f' of the profile "{request.profile}"' if request.profile else ""
    only = f", only {refused:,} that {'was' if refused == 1 else 'were'} refused" if refused else ""
    return (
        f"there is nothing to draft from: since {period.since} the audit log has no call{whose} "
        f"that a rule could permit{only}; choose a longer period, or let agents work in a profile "
        "with `enforcement: audit` and `record_arguments: true`"
    )


def _files(
    usage: Usage, planned: Plan, profiles: list[str], origin: str, lost: list[str]
) -> dict[str, str]:
    uses = {
        profile: {target: use for target, use in usage.uses.items() if target.profile == profile}
        for profile in {"", *usage.unresolved, *(target.profile for target in usage.uses)}
    }
    permits = {name: [one for one in planned.permits if one.profile == name] for name in uses}
    header = [origin, "", "The policy in force has these, and this draft does not:"]
    header += [f"- {one}" for one in lost]
    for name in sorted(uses.keys() - {"", *profiles}):
        header += ["", f"The profile {shown(name)} gets no rules."]
        header += rules.not_permitted(uses[name], usage.unresolved[name])
    text = comment("//", [*header, ""]) + rules.sections(permits[""], uses[""])
    files = {"policies/suggested.cedar": text.removesuffix("//\n")}
    if permits[""]:
        files["policies/tests/suggested.yaml"] = cases_text("", permits[""], usage, origin)
    for name in profiles:
        header = [origin, "", f"Every sandbox of the profile {name} may do what any of them did."]
        if unresolved := rules.not_permitted({}, usage.unresolved[name]):
            header += ["", *unresolved]
        files[f"policies/profiles/{name}/suggested.cedar"] = (
            comment("//", [*header, ""])
            + rules.sections(permits[name], uses[name])
            + rules.unreviewed_rule(name, uses[name])
        )
        files[f"policies/tests/suggested-{name}.yaml"] = cases_text(
            name, permits[name], usage, origin
        )
    tools = (tool for own in usage.tools.values() for tool in own.values())
    return files | {"entities/arguments.yaml": declarations_text(tools)}


def _profiles_text(profiles: Mapping[str, Profile], drafted: list[str]) -> str:
    """All of them, since a sandbox whose profile is gone can do nothing."""
    notes = [f"Review: {note}" for note in _still_audited(profiles, drafted)]
    text = comment("#", ["The profiles in force. Those that got rules are now enforced.", *notes])
    defaults = structs.asdict(Profile())
    for name, profile in profiles.items():
        given = structs.asdict(profile) | ({"enforcement": "enforce"} if name in drafted else {})
        written = {
            "tags": dict(profile.tags),
            "approval_wait": clock.duration_text(profile.approval_wait),
        }
        text += f"\n{yaml_line(name)}:\n"
        for key, value in given.items():
            if value != defaults[key] or key in ("mode", "enforcement"):
                text += f"  {key}: {yaml_line(written.get(key, value))}\n"
    return text


def _still_audited(profiles: Mapping[str, Profile], drafted: list[str]) -> Iterator[str]:
    audited = (name for name, one in profiles.items() if one.enforcement == "audit")
    if names := [shown(name) for name in audited if name not in drafted]:
        yield (
            "These profiles get no rules and stay in audit mode, so no rule stops their calls: "
            f"{listed(names)}."
        )


def _warnings(usage: Usage, planned: Plan) -> Iterator[str]:
    if usage.unenforced:
        yield (
            f"{count_of(usage.unenforced, 'call')} ran only because of audit mode. The draft "
            "allows such calls, with no approval."
        )
    if planned.unsure:
        names = list(map(full_name_of, planned.unsure))
        yield (
            "Some refused calls look like calls that ran, so the draft may permit them: "
            f"{listed(names)}. Keep the rules that refused them."
        )
    unlimited = [
        f"the {limit.noun} of {full_name_of(target)}"
        for permit in planned.permits
        for target, scope in permit.scopes.items()
        for limit in scope.limits.values()
        if limit.unknown
    ]
    if unlimited:
        yield (
            f"These are not limited: {listed(unlimited)}. Their rules say why, such as that the "
            "profile lacks `record_arguments: true`."
        )
    if left_out := sum(use.left_out.calls.total() for use in usage.uses.values()):
        yield f'{count_of(left_out, "call")} ran and got no permit. See "Left out" in the comments.'
    registered = [name for one in planned.permits if not one.profile for name in one.names]
    but = f" but {listed(map(shown, registered))}" if registered else ""
    yield f"The draft lets no server be added or edited{but}. That needs a permit for `register`."


def _findings(files: Mapping[str, str], submission: Submission) -> list[str]:
    """What `policy apply` would say. A draft with a fault is still of use, so it is given out."""
    try:
        findings = child.check(replace(submission, files=files)).warnings
    except RevisionRejected as rejection:
        findings = rejection.findings
    return [f"`policy check` reports {finding}" for finding in findings[:_MAX_FINDINGS]]
