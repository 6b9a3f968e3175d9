"""The interface for routes and pages. The work is in draft.py, and changes nothing."""

from gateway import clock
from gateway.errors import NotFound, did_you_mean
from gateway.registry.service import Registry
from gateway.revisions.service import Revisions
from gateway.store.database import Database
from gateway.suggestions.draft import Draft, DraftRequest, draft, draft_json, draft_zip
from gateway.text import check_name
from gateway.workbench.inventory import Inventory
from gateway.workbench.jobs import InForce


class Suggestions:
    """Drafts a policy from the calls since a time, or since a duration such as `7d` ago."""

    def __init__(self, revisions: Revisions, registry: Registry, database: Database) -> None:
        self._revisions = revisions
        self._registry = registry
        self._database = database
        self._analyses = revisions.analyses

    async def draft(self, since: str, profile: str | None = None) -> Draft:
        return await self._analyses.run(draft, await self._request(since, profile))

    async def draft_json(self, since: str, profile: str | None = None) -> bytes:
        return await self._analyses.run(draft_json, await self._request(since, profile))

    async def draft_zip(self, since: str, profile: str | None = None) -> bytes:
        return await self._analyses.run(draft_zip, await self._request(since, profile))

    async def _request(self, since: str, profile: str | None) -> DraftRequest:
        clock.parse_time(since)
        policy = self._revisions.policy
        if profile is not None and check_name("profile", profile) not in policy.profiles:
            advice = did_you_mean(profile, policy.profiles)
            raise NotFound(f'the policy in force has no profile "{profile}"{advice}')
        _, files = await self._revisions.files_of(policy.revision)
        current = InForce(policy, files, Inventory(dict(self._registry.servers), {}))
        submission = self._revisions.submission({}, run_tests=True)
        return DraftRequest(self._database, since, profile, current, submission)
