"""Explains a call as it would have been decided at a past moment. It runs in a child process."""

import itertools
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection

from gateway import clock
from gateway.audit import queries
from gateway.audit.queries import Filters
from gateway.audit.records import RESULT, Record, decision_word, details_of
from gateway.builtins.service import BuiltInTools
from gateway.errors import NotFound, did_you_mean
from gateway.gate.symlinks import resolver_for
from gateway.policy.compile.profiles import Profile
from gateway.policy.decide import Request
from gateway.policy.decision import Decision, Outcome
from gateway.policy.engine.partial import FALSE, TRUE
from gateway.policy.trackers.call import TrackedCall
from gateway.policy.vocabulary import Entity
from gateway.protocol import Json
from gateway.registry.catalog import Item
from gateway.sandboxes.sandbox import obstacle
from gateway.store.database import Database
from gateway.text import quotable
from gateway.workbench.explanation import (
    Explanation,
    Situation,
    explain,
    request_for,
    why_unavailable,
)
from gateway.workbench.history.figures import bounds_at
from gateway.workbench.history.moment import Moment, Today
from gateway.workbench.history.sandboxes import PastSandbox, sandboxes_at
from gateway.workbench.history.servers import inventory_at
from gateway.workbench.history.timeline import NotRecorded, Timeline
from gateway.workbench.inventory import is_built_in
from gateway.workbench.normalized import NormalizedRevision
from gateway.workbench.residuals import Bounds, Reducer, Residual

_MAX_UNKNOWN_TESTS = 10  # Every combination of their results is tried.
_TODAYS_LINKS = "symbolic links were followed as they are today, since the log does not hold them"


@dataclass(frozen=True)
class Question:
    """A call to explain. `tool` is `SERVER/TOOL`, or the name of a built-in tool."""

    sandbox: str
    tool: str
    arguments: Json
    result: Any
    time: datetime


def explain_at(database: Database, today: Today, question: Question) -> Explanation:
    with database.reading() as connection:
        return _PastCall(connection, today, question).explanation()


class _PastCall:
    """One call, with the sandbox and the server as they were."""

    def __init__(self, connection: Connection, today: Today, question: Question) -> None:
        self._question = question
        self._server, self._tool = "", question.tool
        if "/" in question.tool:
            self._server, _, self._tool = question.tool.partition("/")
        self._record = self._record_of_call(connection)
        self._timeline = Timeline(connection, question.time, self._record.get("seq"))
        self._moment = Moment(self._timeline, today)
        self._policy = self._moment.policy
        self._past = self._sandbox(today)
        self._profile = self._policy.profiles.get(self._past.sandbox.profile)
        self._inventory = inventory_at(self._timeline, today.inventory.servers, self._server)

    def explanation(self) -> Explanation:
        """A sandbox's connection may have listed any version of the tool, so the worst counts."""
        versions = self._versions()
        found = max(map(self._explain, versions), key=lambda one: one.decision.outcome.strictness)
        notes = self._timeline.warnings()
        if len(versions) > 1:
            notes.append(
                f"the server listed {len(versions)} definitions of this tool, and the log does not "
                "say which this sandbox had; this is the strictest decision"
            )
        if (self._server, self._tool) in self._inventory.only_pinned and not self._record:
            notes.append(
                "this tool was pinned, but the server did not list it to the gateway itself; the "
                "log does not say whether this sandbox's connection had it"
            )
        if record := self._record:
            word = decision_word(record)
            notes.append(
                f"the sandbox did call this tool at that time; record {record['seq']} has the "
                f"decision on that call's arguments: {word.replace('_', ' ')}"
            )
            # The log lacks some causes of a denial, such as a symbolic link or a failed tracker.
            if word == "deny" and self._has_same_arguments() and found.decision.outcome != word:
                why = (record["policy_rule"],), record["deny_reason"][0]
                found = replace(found, decision=Decision(Outcome.DENY, record["policy_id"], *why))
        return replace(found, at=self._timeline.at, notes=notes + found.notes)

    def _record_of_call(self, connection: Connection) -> Record:
        """Of this sandbox's call of this tool in that millisecond, if it made one."""
        question = self._question
        if question.time > clock.now():
            return {}
        wanted = Filters(
            sandbox=question.sandbox,
            tool=self._tool,
            type="tool_invocation" if question.result is None else RESULT,
            since=clock.timestamp(question.time),
            until=clock.timestamp(question.time + timedelta(milliseconds=1)),
        )
        for record in reversed(queries.search(connection, wanted, 100, newest=True)):
            details = details_of(record)
            called = details.get("server", ""), details.get("tool")
            if "principal" in details and called == (self._server, self._tool):
                return record
        return {}

    def _sandbox(self, today: Today) -> PastSandbox:
        name, timeline = self._question.sandbox, self._timeline
        found = sandboxes_at(timeline, today.inventory.sandboxes, self._policy, name).get(name)
        if isinstance(found, NotRecorded):
            raise found
        if found is None:
            problem = f'there was no sandbox "{quotable(name, 80)}" at {timeline.at}'
            advice = "`cedargate policy matrix --at` lists those of that time"
            raise NotFound(f"{problem}; {advice}", field="sandbox")
        return found

    def _versions(self) -> list[Item]:
        label, inventory = self._question.tool, self._inventory
        if not self._server:
            built_in = self._built_ins().get(label) or inventory.tools.get(label)
            versions = [built_in] if built_in else []
        elif self._server in inventory.unknown:
            raise self._timeline.lacks(inventory.unknown[self._server])
        else:
            versions = inventory.versions.get(self._server, {}).get(self._tool, [])
        if self._server and self._record:  # It says which version the sandbox had.
            entity = Entity.from_record(details_of(self._record)["resource"])
            same = [one for one in versions if _attributes(one.entity) == _attributes(entity)]
            versions = same or [Item(self._server, self._tool, {}, entity)]
        if not versions:
            problem = f'the registry had no tool "{quotable(label, 200)}" at {self._timeline.at}'
            advice = did_you_mean(label[:200], inventory.tools)
            advice = advice or "; `cedargate policy matrix --at` lists those of that time"
            raise NotFound(problem + advice, field="tool")
        return versions

    def _built_ins(self) -> dict[str, Item]:
        sandbox, profile, servers = self._past.sandbox, self._profile, self._inventory.servers
        attached = (servers[name] for name in sandbox.servers if name in servers)
        usable = {one.name: one for one in attached if not obstacle(sandbox, profile, one)}
        offered = BuiltInTools.offered(sandbox, profile or Profile("static"), usable)
        return {item.name: item for item in offered}

    def _unavailable(self, item: Item) -> str | None:
        sandbox, server = self._past.sandbox, self._inventory.servers.get(item.server)
        if self._past.ended:
            return self._past.ended
        if item.server in self._past.unsure_servers and not self._record:
            raise self._timeline.lacks(
                f'whether server "{item.server}" was attached to sandbox "{sandbox.name}": the '
                "server was removed later, and the sandbox's earlier records were pruned"
            )
        is_attached = item.server in sandbox.servers
        if is_built_in(item):
            is_available = item.name in self._built_ins()
        else:
            is_available = bool(
                server and is_attached and not obstacle(sandbox, self._profile, server)
            )
        if is_available or self._record:
            return None
        return why_unavailable(sandbox, self._profile, server, item)

    def _explain(self, item: Item) -> Explanation:
        question, moment, policy = self._question, self._moment, self._policy
        sandbox, unavailable = self._past.sandbox, self._unavailable(item)
        freeze = moment.freeze_on(sandbox, None if is_built_in(item) else item.server)
        principal = moment.with_grants(sandbox).entity
        request = request_for(principal, item, question.arguments, question.time, question.result)
        request.real_path = resolver_for(self._inventory.servers.get(item.server))
        call = TrackedCall(policy, [request], is_countable=True)
        bounds = bounds_at(
            self._timeline, policy, call.reads, sandbox.who, self._recorded_figures()
        )
        request.past = bounds.low
        named = sandbox.name, sandbox.profile, question.tool
        situation = Situation(*named, unavailable, freeze, moment.grants_of(sandbox))
        found = explain(policy, request, situation)
        shown, unknown = _known_figures(call, bounds)
        if not (unavailable or freeze):
            self._require_certain(request, bounds, found, unknown)
        notes = (
            [f"the log does not give {unknown}; no value changes the decision"] if unknown else []
        )
        if request.real_path and any(one.kind == "path" for one in found.items):
            notes.append(_TODAYS_LINKS)
        return replace(found, past=shown, notes=found.notes + notes)

    def _has_same_arguments(self) -> bool:
        """Whether the question is known to be about the very call that was recorded."""
        details = details_of(self._record) if self._record else {}
        arguments = {} if details.get("argument_keys") == [] else details.get("arguments")
        return arguments == self._question.arguments

    def _recorded_figures(self) -> Json:
        """Those that the call of that very time read. `seen` holds only for the same arguments."""
        details = details_of(self._record) if self._record else {}
        is_same = self._has_same_arguments()
        return {
            name: {key: one for key, one in figures.items() if is_same or key != "seen"}
            for name, figures in details.get("past", {}).items()
        }

    def _require_certain(
        self, request: Request, bounds: Bounds, found: Explanation, unknown: str
    ) -> None:
        """Raises NotRecorded if what the log lacks could change the decision."""
        if request.input_schema is not None and not unknown:
            return
        policy = self._policy
        revision = NormalizedRevision(policy, self._moment.files)
        reducer = Reducer(revision, request.principal, request.action, request.resource, b"")
        reads_values = policy.value_readers.keys() & {*found.counted_by, *bounds.low}
        lacks_schema = request.input_schema is None and bool(reducer.needs(None) or reads_values)
        outcomes = _outcomes(
            reducer.residual(request, None if lacks_schema else frozenset(), bounds.high)
        )
        if outcomes == {Outcome.DENY}:
            return
        if lacks_schema:  # Any argument may have been unusable, so nothing else is sure.
            tool = quotable(found.tool, 200)
            raise self._timeline.lacks(f"what input schema {tool} had, and rules read arguments")
        if len(outcomes) > 1:
            raise self._timeline.lacks(f"what {unknown} was, and the decision depends on it")


def _outcomes(residual: Residual) -> set[Outcome]:
    """Those that it can have, however its unknown tests come out."""
    if len(tests := sorted(residual.unknowns)) > _MAX_UNKNOWN_TESTS:
        return set(Outcome)
    results = itertools.product((FALSE, TRUE), repeat=len(tests))
    return {residual.given(dict(zip(tests, one, strict=True)))[0] for one in results}


def _known_figures(call: TrackedCall, bounds: Bounds) -> tuple[dict[str, Json], str]:
    """The figures that are read and known, and the names of the others, as in `web.seen`."""
    low, high = call.shown(bounds.low), call.shown(bounds.high)
    known = {
        name: {key: one for key, one in figures.items() if one == high[name][key]}
        for name, figures in low.items()
    }
    others = (f"{name}.{key}" for name in low for key in low[name] if key not in known[name])
    return known, " or ".join(others)


def _attributes(entity: Entity) -> Json:
    return dict(entity.attributes)
