"""The revision, grants and freezes of a past moment, which every answer about it needs."""

from collections.abc import Mapping
from dataclasses import dataclass

from gateway.freezes import Freeze, by_key, freeze_among
from gateway.grants import TeamGrant
from gateway.policy.engine.policy import Policy
from gateway.revisions.history import stored_files
from gateway.sandboxes.sandbox import Sandbox
from gateway.workbench.history.overrides import freezes_at, grants_at
from gateway.workbench.history.timeline import Timeline
from gateway.workbench.inventory import Inventory
from gateway.workbench.jobs import load_policy


@dataclass(frozen=True)
class Today:
    """What holds now. Whatever no record has changed since a moment, held then too."""

    policy: Policy
    inventory: Inventory
    grants: list[TeamGrant]
    freezes: list[Freeze]


class Moment:
    """What was in force at a timeline's moment."""

    def __init__(self, timeline: Timeline, today: Today) -> None:
        revision = timeline.revisions_since(timeline.at, today.policy.revision)[0]
        self.files: Mapping[str, str] = stored_files(timeline.connection, revision)
        is_todays = revision == today.policy.revision
        self.policy = today.policy if is_todays else load_policy(revision, self.files)
        self.grants = grants_at(timeline, today.grants)
        self.freezes = by_key(freezes_at(timeline, today.freezes))

    def grants_of(self, sandbox: Sandbox) -> list[TeamGrant]:
        return [one for one in self.grants if one.user == sandbox.user]

    def with_grants(self, sandbox: Sandbox) -> Sandbox:
        return sandbox.in_teams([one.team for one in self.grants_of(sandbox)])

    def freeze_on(self, sandbox: Sandbox | None, server: str | None = None) -> Freeze | None:
        if not self.freezes:
            return None
        return freeze_among(
            self.freezes, sandbox and self.with_grants(sandbox), server, self.policy
        )
