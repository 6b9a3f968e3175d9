"""Sums up a period's calls by their target. Its memory does not grow with their number."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.errors import InvalidInput
from gateway.policy.engine.policy import Policy
from gateway.revisions.child import KnownTools
from gateway.suggestions.arguments import ToolArguments
from gateway.suggestions.calls import Call, Target
from gateway.suggestions.limits import Scope
from gateway.suggestions.quoting import shown
from gateway.suggestions.values import Values, of_uri
from gateway.text import count_of
from gateway.workbench.inventory import Inventory, profile_obstacle

MAX_TARGETS = 20_000
_MAX_COMPARED = 200  # Different calls of one target that were refused, and that were approved.
_MAX_REMARKS = 10
_MAX_EXAMPLES = 5


class Remarks:
    """What a reviewer should know of some calls: how many had each cause, and a few values."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self._examples: dict[str, dict[str, None]] = defaultdict(dict)

    def add(self, cause: str, examples: Iterable[str] = ()) -> None:
        if cause not in self.calls and len(self.calls) >= _MAX_REMARKS:
            cause = "other causes"
        self.calls[cause] += 1
        kept = self._examples[cause]
        for example in examples:
            if len(kept) <= _MAX_EXAMPLES:
                kept[example] = None

    def __iter__(self) -> Iterator[str]:
        for cause, calls in self.calls.items():
            examples = list(map(shown, self._examples[cause]))
            examples[_MAX_EXAMPLES:] = ["and more"] if examples[_MAX_EXAMPLES:] else []
            values = f": {', '.join(examples)}" if examples else ""
            yield f"{cause} ({count_of(calls, 'call')}{values})"


class Comparisons:
    """Calls that a rule must keep out. Those that differ in no item are kept once."""

    def __init__(self) -> None:
        self._calls: dict[object, Values] = {}
        self._is_complete = True

    def add(self, values: Values) -> None:
        items = frozenset(one for found in values.found.values() for one in found)
        key = (items, *map(frozenset, (values.lacking, values.unknown, values.unusable)))
        if len(self._calls) < _MAX_COMPARED:
            self._calls[key] = values
        elif key not in self._calls:
            self._is_complete = False

    def keep_out_of(self, scope: Scope) -> bool:
        """False if it cannot be made sure for all of them."""
        return all([self._is_complete, *map(scope.keep_out, self._calls.values())])


@dataclass
class Use:
    """The calls of one target."""

    arguments: ToolArguments | None
    obstacle: str | None  # Why it can get no rule, though calls ran.
    ran: Scope = field(default_factory=Scope)
    unasked: Scope = field(default_factory=Scope)  # Those that ran without an approval.
    approved: Comparisons = field(default_factory=Comparisons)
    refused: Comparisons = field(default_factory=Comparisons)
    refused_unreviewed: Comparisons = field(default_factory=Comparisons)
    needs_operator: bool = False
    ran_unreviewed: bool = False
    doubts: Remarks = field(default_factory=Remarks)  # On calls that ran.
    refusals: Remarks = field(default_factory=Remarks)
    left_out: Remarks = field(default_factory=Remarks)  # Calls that ran, and get no permit.

    def keep_refused_out_of(self, scope: Scope) -> bool:
        """A draft forbids a tool that is not reviewed, unless it ran so."""
        is_sure = self.refused.keep_out_of(scope)
        return (not self.ran_unreviewed or self.refused_unreviewed.keep_out_of(scope)) and is_sure


class _Waiting(NamedTuple):
    use: Use
    values: Values
    objection: str
    is_reviewed: bool


class Usage:
    """What was done and refused in a period."""

    def __init__(self, policy: Policy, inventory: Inventory, known: KnownTools) -> None:
        self.uses: dict[Target, Use] = {}
        self.unresolved: dict[str, Remarks] = defaultdict(Remarks)  # Refusals, by profile.
        self.tools: dict[str, dict[str, ToolArguments]] = {}  # Of each server that was called.
        self.first = self.last = ""  # The times of the calls that ran.
        self.unenforced = 0  # How many ran only because of audit mode.
        self._policy, self._servers, self._known = policy, inventory.servers, known
        self._waiting: dict[str, _Waiting] = {}  # By the approval's id.

    def read(self, calls: Callable[[], Iterable[Call]]) -> None:
        """It goes through them twice, since how arguments are read depends on all the calls."""
        for call in (one for one in calls() if one.ran and not one.failed):
            if (target := call.target) and (tool := self._tool(target)):
                tool.learn(call.details)
        for tools in self.tools.values():
            for one in tools.values():
                one.settle()
        for call in calls():
            self._take(call)
        for waiting in self._waiting.values():
            _refuse(*waiting)
        for name in {target.server for target, use in self.uses.items() if use.ran.calls}:
            if name and self._servers[name].definition.tag_roots:
                # Each sandbox that starts it needs `register`, and that may predate the period.
                use = self._use(Target("", "", "register", name))
                use.ran.add(Values())
                use.unasked.add(Values())

    def _take(self, call: Call) -> None:
        if (target := call.target) is None:
            name = call.record.get("resource_id", "") if "tool" in call.details else ""
            self.unresolved[call.record["profile"]].add(call.objection, filter(None, [name]))
            return
        use = self._use(target)
        values = use.arguments.values_of(call) if use.arguments else Values()
        if target.action == "readResource":
            values.found["uri"] = {of_uri(call.details["resource"]["id"]): None}
        approval = call.approval.get("approval_request_id", "")
        self._waiting.pop(approval, None)
        if call.ran and use.obstacle:
            use.left_out.add(use.obstacle)
        elif call.failed and values.unknown and "arguments" in call.details:
            # To allow such a slip, the rule would have to allow anything.
            use.left_out.add(
                "an argument is unusable in a rule, and the server answered with an error"
            )
        elif call.ran:
            self._take_run(call, use, values)
        elif call.was_frozen:  # That says nothing of what the policy should allow.
            use.refusals.add(call.objection)
        elif call.waits and approval:
            self._waiting[approval] = _Waiting(use, values, call.objection, call.is_reviewed)
            if len(self._waiting) > MAX_TARGETS:
                _refuse(*self._waiting.pop(next(iter(self._waiting))))
        else:
            _refuse(use, values, call.objection, call.is_reviewed)

    def _take_run(self, call: Call, use: Use, values: Values) -> None:
        time = call.record["timestamp"]
        self.first, self.last = min(self.first or time, time), max(self.last, time)
        use.ran.add(values)
        use.ran_unreviewed |= not call.is_reviewed
        if call.was_approved:
            use.approved.add(values)
            use.needs_operator |= self._needed_operator(call)
        else:
            use.unasked.add(values)
        groups = list(values.groups())
        if call.objection:
            self.unenforced += 1
            use.doubts.add(f"{call.objection}, but audit mode let it through", groups)
        if values.links:
            use.doubts.add("a symbolic link leads elsewhere", values.links)
        if call.failed:
            use.doubts.add("the server answered with an error", groups)

    def _needed_operator(self, call: Call) -> bool:
        """The record says who answered. Only the rule says whether the client could have."""
        if rules := self._policy.asking_rules.get(call.record["policy_rule"]):
            return any(rule.operator_only for rule in rules)
        return bool(call.approval["method"] == "operator")

    def _use(self, target: Target) -> Use:
        if target in self.uses:
            return self.uses[target]
        if len(self.uses) >= MAX_TARGETS:
            raise InvalidInput(
                f"the period has calls of more than {MAX_TARGETS:,} tools, counted for each "
                "profile; name one profile, or a shorter period"
            )
        use = self.uses[target] = Use(self._tool(target), self._obstacle(target))
        return use

    def _tool(self, target: Target) -> ToolArguments | None:
        server = self._servers.get(target.server)
        if server is None or target.action != "invokeTool":
            return None
        if server.name not in self.tools:
            self.tools[server.name] = {
                tool["name"]: ToolArguments(server, tool, self._policy.declarations)
                for tool in self._known[server.name]
            }
        return self.tools[server.name].get(target.name)

    def _obstacle(self, target: Target) -> str | None:
        if target.action == "register":
            return None
        if target.server and target.server not in self._servers:
            return "the server is no longer registered"
        if target.action == "invokeTool" and self.tools[target.server] and not self._tool(target):
            return "the server no longer lists it"
        built_in = "" if target.server else target.name
        return profile_obstacle(self._policy.profiles.get(target.profile), target.server, built_in)


def _refuse(use: Use, values: Values, objection: str, is_reviewed: bool) -> None:
    (use.refused if is_reviewed else use.refused_unreviewed).add(values)
    examples = (
        one.exact if kind == "path" and one.exact else one.group
        for kind, found in values.found.items()
        for one in found
    )
    use.refusals.add(objection, examples)
