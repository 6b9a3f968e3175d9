"""The workbench's interface for routes and pages. The long work is in jobs.py."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from gateway import clock
from gateway.children.child import Progress, as_json
from gateway.errors import NotFound
from gateway.freezes import Freezes
from gateway.gate.methods import CALL_TOOL
from gateway.gate.symlinks import resolver_for
from gateway.gate.views import Views
from gateway.grants import Grants
from gateway.policy.content.payload import Payload
from gateway.policy.content.samples import Scanned, scan_sample
from gateway.policy.trackers.call import TrackedCall
from gateway.policy.trackers.tally import Figures
from gateway.policy.vocabulary import tool_label
from gateway.protocol import Json
from gateway.registry.catalog import Item
from gateway.registry.service import Registry
from gateway.revisions.compiler import rejecting_crashes
from gateway.revisions.service import Revisions
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes
from gateway.store.database import Database
from gateway.trackers.counter import CallCounter
from gateway.workbench import jobs
from gateway.workbench.diff import Diff
from gateway.workbench.explanation import Explanation as Explanation
from gateway.workbench.explanation import Situation, explain, request_for, why_unavailable
from gateway.workbench.history.case import RecordCase, case_for_record
from gateway.workbench.history.explain import Question, explain_at
from gateway.workbench.history.matrix import matrix_at
from gateway.workbench.history.moment import Today
from gateway.workbench.history.record_explanation import RecordExplanation, explain_as_recorded
from gateway.workbench.inventory import Inventory, is_built_in
from gateway.workbench.matrix import Matrix
from gateway.workbench.normalized import NormalizedRevision
from gateway.workbench.replay import Replay, Replayed

_ONLY_THE_CLOCK = (
    "this uses today's rules, servers, sandbox, grants and freezes, and only sets the clock; "
    "to ask what held at a past time, use --at"
)


class Workbench:
    """Explains calls, builds the access matrix, and compares or replays a candidate revision."""

    def __init__(
        self,
        revisions: Revisions,
        registry: Registry,
        sandboxes: Sandboxes,
        views: Views,
        database: Database,
        counter: CallCounter | None = None,
        grants: Grants | None = None,
        freezes: Freezes | None = None,
    ) -> None:
        self._grants = grants
        self._freezes = freezes
        self._counter = counter
        self._revisions = revisions
        self._registry = registry
        self._sandboxes = sandboxes
        self._views = views
        self._database = database
        self._analyses = revisions.analyses

    async def explain(
        self,
        sandbox_name: str,
        tool: str,
        arguments: Json,
        time: datetime | None = None,
        *,
        may_see_figures: bool = False,
        result: Any = None,
    ) -> Explanation:
        """`tool` is `SERVER/TOOL`, or the name of a built-in tool. A `result` is judged instead.

        `time` sets only the clock.
        Without `may_see_figures` trackers are taken as empty, since decisions would betray them.
        """
        notes = [_ONLY_THE_CLOCK] if time else []
        sandbox, time = self._sandboxes.get(sandbox_name), time or clock.now()
        tool = tool_label(tool)
        server, slash, name = tool.partition("/")
        views = [await self._views.of(sandbox.id, era) for era in ("handshake", "stateless")]
        view = views[0]
        if slash:
            catalogs = (one.catalogs[server] for one in views if server in one.catalogs)
            items = [one.items["tools"][name] for one in catalogs if name in one.items["tools"]]
            # The sandbox's own connection may list a definition that the registry has not pinned.
            available = min(
                items, key=lambda one: dict(one.entity.attributes)["reviewed"], default=None
            )
        else:
            available = view.built_ins.get(tool)
        item = available or await self._known_tool(tool)
        unavailable = None if available else self._why_unavailable(sandbox, item)
        if sandbox.is_expired:
            unavailable = f"its token or lease ended at {sandbox.valid_until}"
        grants = [one for one in view.grants if one.expires_at > clock.timestamp(time)]
        principal = sandbox.in_teams([one.team for one in grants]).entity
        freeze = view.freeze_on(None if is_built_in(item) else item.server)
        request = request_for(principal, item, arguments, time, result)
        request.real_path = resolver_for(self._registry.servers.get(item.server))
        call = TrackedCall(view.policy, [request], is_countable=True)
        is_hidden = bool(call.reads) and not (may_see_figures and self._counter)
        past = dict.fromkeys(view.policy.trackers, Figures())
        if self._counter and not is_hidden:
            past |= await self._counter.read(call, sandbox.who, now=clock.milliseconds(time))
        schema = as_json(request.input_schema)
        sent = replace(request, arguments=as_json(arguments), input_schema=schema, past=past)
        sent.payload = None if result is None else Payload(as_json(result))
        situation = Situation(sandbox.name, sandbox.profile, tool, unavailable, freeze, grants)
        found = await self._analyses.run(explain, view.policy, sent, situation)
        return replace(found, past=None if is_hidden else found.past, notes=found.notes + notes)

    async def explain_at(
        self, sandbox_name: str, tool: str, arguments: Json, at: datetime, *, result: Any = None
    ) -> Explanation:
        """As `explain`, with everything as it was then. Raises NotRecorded."""
        question = Question(sandbox_name, tool_label(tool), as_json(arguments), as_json(result), at)
        return await self._analyses.run(explain_at, self._database, self._today(), question)

    async def explain_record(self, reference: str, *, as_then: bool = False) -> RecordExplanation:
        """A recorded tool call as it would fare today. Anything else, as it was decided then.

        `reference` is an event id, a `seq` or an approval id. It shows what the audit log holds.
        """
        found = await self._analyses.run(
            explain_as_recorded, self._database, self._today(), reference
        )
        call = found.record
        if as_then or not (call.tool and call.action_type == CALL_TOOL.action_type):
            return found
        if (sandbox := self._sandboxes.by_id(call.sandbox_id)) is None:
            return found.only_as_then(f'the sandbox "{call.sandbox}" was removed')
        try:
            today = await self.explain(
                sandbox.name, call.tool, call.arguments, may_see_figures=True
            )
        except NotFound:
            return found.only_as_then(f"the gateway no longer has the tool {call.tool}")
        return found.as_today(today)

    async def case_for_record(self, reference: str) -> RecordCase:
        """A file for policies/tests. Raises InvalidInput if no rule decided the record."""
        return await self._analyses.run(case_for_record, self._database, self._today(), reference)

    async def scan(self, text: str) -> Scanned:
        """Where the detectors of the revision in force match."""
        return await self._analyses.run(scan_sample, text, self._revisions.policy.scanner.own)

    async def matrix(self) -> Matrix:
        return (await self.matrix_rows())[0]

    async def matrix_rows(
        self, part: str = "", limit: int | None = None, at: datetime | None = None
    ) -> tuple[Matrix, int]:
        """The first rows whose tool has `part` in its label, and how many have."""
        return await self._analyses.run(self._matrix_job(at), part, limit)

    async def matrix_json(self, at: datetime | None = None) -> bytes:
        return await self._analyses.run(jobs.matrix_json, self._matrix_job(at))

    async def matrix_csv(self, part: str = "", at: datetime | None = None) -> bytes:
        return await self._analyses.run(jobs.matrix_csv, self._matrix_job(at), part)

    async def diff_stored(self, start_of_id: str) -> Diff:
        """What a rollback to this revision would change."""
        revision, files = await self._revisions.files_of(start_of_id)
        return await self._analyses.run(jobs.diff_stored, await self._in_force(), revision, files)

    async def diff_json(self, files: Mapping[str, str]) -> bytes:
        """Raises RevisionRejected, as do the next two. Nothing is stored."""
        current, submission = await self._base(), self._revisions.submission(files)
        async with rejecting_crashes(self._analyses, files):
            return await self._analyses.run(jobs.diff_json, current, submission)

    async def replay_files(
        self, files: Mapping[str, str], since: str, progress: Progress | None = None
    ) -> Replayed:
        """`since` is a time, or a duration such as `7d`."""
        current, submission = await self._in_force(), self._revisions.submission(files)
        job = partial(jobs.replay, self._database, current, submission, since)
        async with rejecting_crashes(self._analyses, files):
            return await self._analyses.run_with_progress(job, progress)

    async def preview(self, files: Mapping[str, str], since: str | None) -> jobs.Preview:
        """Check and test the files, compare them, and with `since` replay calls under them."""
        submission = self._revisions.submission(files, run_tests=True)
        current, log = await self._in_force(), (self._database, since) if since else None
        async with rejecting_crashes(self._analyses, files):
            return await self._analyses.run(jobs.preview, current, submission, log)

    # The next three are for programs. Routes use those above, which keep a candidate in the child.

    async def candidate(self, files: Mapping[str, str]) -> NormalizedRevision:
        """Check files as a candidate revision. Raises RevisionRejected. Nothing is stored."""
        checked = await self._revisions.check(files)
        return await asyncio.to_thread(NormalizedRevision, checked.policy, checked.files)

    async def diff(self, candidate: NormalizedRevision) -> Diff:
        return await self._analyses.run(jobs.diff, await self._base(), candidate)

    async def replay(self, candidate: NormalizedRevision, since: str) -> Replay:
        current = await self._in_force()
        return await asyncio.to_thread(jobs.start_replay, self._database, current, candidate, since)

    async def _in_force(self) -> jobs.InForce:
        policy, inventory = self._revisions.policy, self._inventory()
        _, files = await self._revisions.files_of(policy.revision)
        return jobs.InForce(policy, files, inventory)

    async def _base(self) -> jobs.InForce:
        """For a diff, which says if it is only against the starter policy."""
        return replace(await self._in_force(), is_starter=await self._revisions.has_only_starter())

    def _matrix_job(self, at: datetime | None) -> jobs.MatrixJob:
        if at is None:
            return partial(jobs.matrix, self._revisions.policy, self._inventory())
        return partial(matrix_at, self._database, self._today(), at)

    def _today(self) -> Today:
        sandboxes = {one.name: one for one in self._sandboxes.cut_off} | dict(self._sandboxes.all)
        inventory = Inventory(dict(self._registry.servers), sandboxes)
        grants = self._grants.stored if self._grants else []
        freezes = list(self._freezes.all) if self._freezes else []
        return Today(self._revisions.policy, inventory, grants, freezes)

    def _inventory(self) -> Inventory:
        return Inventory(dict(self._registry.servers), dict(self._sandboxes.all))

    async def _known_tool(self, label: str) -> Item:
        server, slash, _ = label.partition("/")
        inventory = (
            Inventory({server: self._registry.get(server)}, {}) if slash else self._inventory()
        )
        return await self._analyses.run(jobs.find_tool, inventory, label)

    def _why_unavailable(self, sandbox: Sandbox, item: Item) -> str:
        server = self._registry.get(item.server) if item.server else None
        return why_unavailable(sandbox, self._sandboxes.profile_of(sandbox), server, item)
