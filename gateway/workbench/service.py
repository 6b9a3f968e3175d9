"""The workbench's interface for routes and pages. Long work runs in a thread, on copies."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from gateway import clock
from gateway.audit.queries import Filters
from gateway.errors import NotFound, did_you_mean
from gateway.gate.symlinks import resolver_for
from gateway.gate.views import Views, action_on
from gateway.policy.decide import Request
from gateway.policy.decision import Decision
from gateway.policy.engine.explain import ItemTrace, RuleTrace, trace, trace_items
from gateway.policy.engine.policy import Policy
from gateway.policy.trackers.call import TrackedCall
from gateway.policy.trackers.tally import Figures
from gateway.protocol import Json
from gateway.registry.catalog import Item
from gateway.registry.service import Registry
from gateway.revisions.history import stored_files
from gateway.revisions.service import Revisions, compile_stored
from gateway.sandboxes.sandbox import Sandbox, obstacle
from gateway.sandboxes.service import Sandboxes
from gateway.store.database import Database
from gateway.trackers.counter import CallCounter
from gateway.workbench.diff import Comparison, Diff
from gateway.workbench.evaluator import RecordEvaluator
from gateway.workbench.inventory import Inventory, is_built_in
from gateway.workbench.matrix import Grid, Matrix
from gateway.workbench.normalized import NormalizedRevision
from gateway.workbench.replay import Replay


@dataclass(frozen=True)
class Explanation:
    """How a call would be decided, and how each relevant rule evaluated."""

    sandbox: str
    tool: str
    time: str
    decision: Decision
    enforcement: str
    unavailable: str | None  # Why the sandbox cannot make this call at all, whatever the decision.
    listed: bool
    hidden_because: str | None
    rules: list[RuleTrace]
    other_rules: int
    items: list[ItemTrace] = field(default_factory=list)
    # By tracker, the figures that were read. Null if they may not be seen: then the call was
    # decided as if nothing had been counted yet.
    past: dict[str, Json] | None = field(default_factory=dict)
    counted_by: list[str] = field(default_factory=list)  # The trackers, if it is forwarded.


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
    ) -> None:
        self._counter = counter
        self._revisions = revisions
        self._registry = registry
        self._sandboxes = sandboxes
        self._views = views
        self._database = database

    async def explain(
        self,
        sandbox_name: str,
        tool: str,
        arguments: Json,
        time: datetime | None = None,
        *,
        may_see_figures: bool = False,
    ) -> Explanation:
        """`tool` is `SERVER/TOOL`, or the name of a built-in tool.

        Without `may_see_figures` trackers are taken as empty, since decisions would betray them.
        """
        sandbox, time = self._sandboxes.get(sandbox_name), time or clock.now()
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
        schema = item.definition.get("inputSchema")
        action = action_on("tools", item)
        request = Request(view.sandbox.entity, action, item.entity, arguments, schema, time)
        request.real_path = resolver_for(self._registry.servers.get(item.server))
        hidden = unavailable or view.hides("tools", item)
        call = TrackedCall(view.policy, [request], is_countable=True)
        is_hidden = bool(call.reads) and not (may_see_figures and self._counter)
        past = dict.fromkeys(view.policy.trackers, Figures())
        if self._counter and not is_hidden:
            past |= await self._counter.read(call, sandbox.who, now=clock.milliseconds(time))
        request.past = past
        decided = await asyncio.to_thread(call.decide, past)
        rules, other_rules = await asyncio.to_thread(trace, view.policy, request)
        return Explanation(
            sandbox=sandbox.name,
            tool=tool,
            time=clock.timestamp(time),
            decision=decided.decision,
            enforcement=view.profile.enforcement,
            unavailable=unavailable,
            listed=hidden is None,
            hidden_because=hidden,
            rules=rules,
            other_rules=other_rules,
            items=await asyncio.to_thread(trace_items, view.policy, request),
            past=None if is_hidden else call.shown(past),
            counted_by=[tracker.name for tracker in decided.counted_by],
        )

    async def matrix(self) -> Matrix:
        policy, inventory = self._revisions.policy, self._inventory()
        return await asyncio.to_thread(lambda: Grid(policy, inventory).matrix())

    async def candidate(self, files: Mapping[str, str]) -> NormalizedRevision:
        """Check files as a candidate revision. Raises RevisionRejected. Nothing is stored."""
        checked = await self._revisions.check(files)
        return await asyncio.to_thread(NormalizedRevision, checked.policy, checked.files)

    async def diff(self, candidate: NormalizedRevision) -> Diff:
        policy, inventory = self._revisions.policy, self._inventory()
        return await asyncio.to_thread(
            lambda: Comparison(
                self._load_revision(policy.revision, policy), candidate, inventory
            ).diff()
        )

    async def replay(self, candidate: NormalizedRevision, since: str) -> Replay:
        """`since` is a time, or a duration such as `7d`."""
        first, last = await self._database.read(Filters(since=since).seq_range)
        earliest, _ = await self._database.read(_with_windows(since, candidate.policy).seq_range)
        policy = self._revisions.policy
        evaluator = RecordEvaluator(
            candidate, self._inventory(), lambda one: self._load_revision(one, policy)
        )
        return Replay(self._database, candidate, evaluator, first, last, min(earliest, first))

    def _load_revision(self, revision: str, loaded: Policy) -> NormalizedRevision:
        with self._database.reading() as connection:
            policy = loaded if loaded.revision == revision else compile_stored(connection, revision)
            return NormalizedRevision(policy, stored_files(connection, revision))

    def _inventory(self) -> Inventory:
        return Inventory(dict(self._registry.servers), dict(self._sandboxes.all))

    async def _known_tool(self, label: str) -> Item:
        server, slash, _ = label.partition("/")
        inventory = (
            Inventory({server: self._registry.get(server)}, {}) if slash else self._inventory()
        )
        tools = await asyncio.to_thread(lambda: inventory.tools)
        if label not in tools:
            same_name = (f'; did you mean "{key}"?' for key in tools if tools[key].name == label)
            advice = next(same_name, "") or did_you_mean(label[:200], tools)
            advice = advice or "; `cedargate policy matrix` lists them"
            raise NotFound(f'there is no tool "{label[:200]}"{advice}')
        return tools[label]

    def _why_unavailable(self, sandbox: Sandbox, item: Item) -> str:
        if is_built_in(item) and not item.server:
            return f"only a dynamic sandbox has {item.name}"
        server = self._registry.get(item.server)
        if problem := obstacle(sandbox, self._sandboxes.profile_of(sandbox), server):
            return problem
        if server.name not in sandbox.servers:
            return f'server "{server.name}" is not attached to this sandbox'
        return f'server "{server.name}" does not list it to this sandbox now'


def _with_windows(since: str, policy: Policy) -> Filters:
    """The period, and the time before it whose calls a tracker would still hold at its start."""
    windows = [tracker.window or math.inf for tracker in policy.trackers.values()]
    start = clock.parse_time(since).timestamp() - max(windows, default=0) / 1000
    return Filters(since=clock.timestamp(datetime.fromtimestamp(start, UTC)) if start > 0 else None)
