"""Compares rules with the registered servers. These change, so nothing here is an error."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property

from gateway.errors import did_you_mean
from gateway.policy import expressions, vocabulary
from gateway.policy.checks.flow import Flow
from gateway.policy.checks.locations import finding_at, listed
from gateway.policy.checks.names import is_prefixed, with_server_apart
from gateway.policy.checks.request_env import Declared, Path, RequestEnv
from gateway.policy.checks.targets import compared_with, targets_of, tools_named
from gateway.policy.checks.trackers import at_annotation
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.rules import Rule
from gateway.policy.compile.yaml_files import Node
from gateway.policy.context.keys import ARGS
from gateway.policy.context.schemas import SchemaTooComplex, Shape
from gateway.policy.expressions import Expression
from gateway.policy.trackers import usage
from gateway.protocol import Json

# Both bound the time that a policy of thousands of rules takes.
_MAX_COMPARISONS = 50_000
_MAX_SUGGESTIONS = 200


class _Tool:
    def __init__(self, server: str, definition: Json, declared: Declared) -> None:
        self.server = server
        self.label = f"{server}/{definition['name']}"
        self._definition = definition
        self._declared = declared

    @cached_property
    def shape(self) -> Shape:
        return Shape(self._definition.get("inputSchema"))

    @cached_property
    def env(self) -> RequestEnv:
        entity = vocabulary.tool(vocabulary.server(self.server), self._definition, reviewed=True)
        return RequestEnv("invokeTool", self._declared, entity, self.shape)

    def alternatives_to(self, argument: Path) -> list[str] | None:
        """The schema's keys at the level of an argument that it lacks. None if it may have it."""
        shape = self.shape
        for name in argument[:-1]:
            shape = shape.key(name)
        is_free_form = not shape.keys and (len(argument) > 1 or shape.key("").types)
        return None if is_free_form or argument[-1] in shape.keys else shape.keys

    def types_of(self, argument: str) -> set[str] | None:
        """Those of a tracker's value, with lists opened. None if the tool does not take it."""
        shape = self.shape
        for name in argument.split("."):
            if (shape.types and "object" not in shape.types) or not shape.may_take(name):
                return None
            shape = shape.key(name)
            shape = shape.item() if shape.types and shape.types <= {"array", "null"} else shape
        return shape.types or {"number"}


class RegistryChecker:
    """Checks the servers, tools and arguments that rules name against the registry."""

    def __init__(self, known: Mapping[str, list[Json]], declared: Declared) -> None:
        self._tools = {
            server: {one["name"]: _Tool(server, one, declared) for one in definitions}
            for server, definitions in known.items()
        }
        self._all_names = {name for tools in self._tools.values() for name in tools}
        self._any_tool = RequestEnv("invokeTool", declared)
        self._names_on = cache(self._tool_names)
        self._comparisons = self._suggestions = 0

    def check(self, rule: Rule) -> Iterator[Finding]:
        if rule.actions != {"register"}:  # Such a rule names servers that are not registered yet.
            yield from self._check_names(rule)
        if rule.judges_tools and ARGS in rule.text:
            yield from self._check_arguments(rule)

    def check_profiles(self, file: str, text: str) -> Iterator[Finding]:
        for profile in Node.parse(file, text).mapping().values():
            for key, servers in profile.mapping().items():
                for node in servers.items() if key.lower() == "servers" and servers.is_list else ():
                    if node.text() not in self._tools:
                        yield Finding(file, node.line, self._no_server(node.text()), "warning")

    def check_values(self, rules: Sequence[Rule]) -> Iterator[Finding]:
        """Compares each `@value` with the tools that are counted, or whose rules read `seen`."""
        trackers = {rule.tracker.name: rule.tracker for rule in rules if rule.tracker}
        readers = usage.readers(rules) if trackers else []
        read = usage.figures_read(rule.condition for rule in readers)
        for rule in rules:
            if rule.tracker and rule.tracker.arguments:
                is_summed = "sum" in read.get(rule.tracker.name, ())
                if problem := self._lacking_value(rule, rule.tracker.arguments, is_summed):
                    yield at_annotation(rule, "value", problem)
        for rule in readers:
            for node, names in usage.reads(rule.condition):
                tracker = trackers.get(names[0]) if names[1:] == ("seen",) else None
                if tracker and (problem := self._lacking_value(rule, tracker.arguments, False)):
                    yield finding_at(rule, node, f"`seen` is false where {problem}")

    def _lacking_value(self, rule: Rule, names: Sequence[str], is_summed: bool) -> str | None:
        lacking, mistyped, keys = [], [], set()
        for tool in self._candidates(rule) if rule.judges_tools and names else ():
            with suppress(SchemaTooComplex):
                flow = Flow(tool.env, rule.condition)
                types = [one for one in map(tool.types_of, names) if one is not None]
                if flow.can_match and not types:
                    lacking.append(tool.label)
                    keys.update(tool.shape.keys)
                elif flow.can_match and not all(one & {"number", "integer"} for one in types):
                    mistyped.append(tool.label)
        value, effect = f'@value("{", ".join(names)}")', "so their calls are denied"
        if lacking:
            advice = self._nearest(names[0], keys) or "; add their name for it, or leave them out"
            effect = f", {effect}" if is_summed else ""
            return f"{value} is no argument of these tools{effect}: {listed(lacking)}{advice}"
        if mistyped and is_summed:
            return f"{value} is no number in these tools, {effect}: {listed(mistyped)}"
        return None

    def _check_names(self, rule: Rule) -> Iterator[Finding]:
        tools = self._names_on(targets_of(rule).servers)
        for node in expressions.walk(rule.condition):
            servers = list(compared_with(node, "server"))
            if (uid := expressions.entity_literal(node)) and uid.type == vocabulary.SERVER:
                servers.append((node, uid.id))
            for literal, name in servers:
                if name is not None and name not in self._tools:
                    yield finding_at(rule, literal, self._no_server(name))
        for literal, name in tools_named(rule):
            if tools is not None and name not in tools and not is_prefixed(name):
                advice = self._nearest(name, tools) or "; use the server's own name, unprefixed"
                problem = f'no server that this rule covers has a tool "{name}"{advice}'
                yield finding_at(rule, literal, problem)
            elif is_prefixed(name) and name not in (tools or self._all_names):
                yield with_server_apart(rule, literal, name)

    def _tool_names(self, servers: frozenset[str] | None) -> set[str] | None:
        """None if one of the servers is unknown or was never listed, so it may have any tool."""
        lists = [self._tools.get(name, {}) for name in servers or self._tools]
        return {name for tools in lists for name in tools} if all(lists) else None

    def _check_arguments(self, rule: Rule) -> Iterator[Finding]:
        tools = self._candidates(rule)
        if not tools or self._comparisons > _MAX_COMPARISONS:
            return
        self._comparisons += len(tools)
        if self._comparisons > _MAX_COMPARISONS:
            problem = (
                "too many rules read the arguments of too many tools, so from here on they were "
                "not compared with the tools' schemas; name the server or the tool in each rule"
            )
            yield Finding(rule.file, rule.line, problem, "warning")
            return
        reported = {id(one.node) for one in Flow(self._any_tool, rule.condition).problems}
        readers: dict[Path, list[tuple[_Tool, list[str] | None]]] = defaultdict(list)
        locations: dict[Path, Expression] = {}
        for tool in tools:
            try:
                flow = Flow(tool.env, rule.condition)
                others = {name: tool.alternatives_to(name) for name in flow.arguments}
            except SchemaTooComplex:
                continue
            for kind, node, detail in flow.problems:
                if kind in ("type", "mismatch") and id(node) not in reported:
                    reported.add(id(node))
                    tail = " are never equal; use the schema's type" if kind == "mismatch" else ""
                    cause = detail + tail
                    yield finding_at(rule, node, f'by the schema of "{tool.label}", {cause}')
            if flow.can_match or flow.problems:
                locations = flow.arguments | locations
                has_alternative = any(
                    len(name) == 1 and keys is None for name, keys in others.items()
                )
                for name, keys in others.items():
                    # A rule that tests both `path` and `paths` covers a tool that has either.
                    readers[name].append((tool, [] if keys and has_alternative else keys))
        for name, found in readers.items():
            if missing := self._missing_argument(
                name, found, knows_all_tools=self._knows_all_tools(rule)
            ):
                yield finding_at(rule, locations[name], missing)

    def _knows_all_tools(self, rule: Rule) -> bool:
        return self._names_on(targets_of(rule).servers) is not None

    def _missing_argument(
        self, path: Path, readers: list[tuple[_Tool, list[str] | None]], *, knows_all_tools: bool
    ) -> str | None:
        name = ".".join(path)
        if knows_all_tools and all(keys is not None for _, keys in readers):
            keys = {key for tool, _ in readers for key in tool.alternatives_to(path) or ()}
            advice = (
                self._nearest(path[-1], keys) or f"; they take {listed(sorted(keys)) or 'none'}"
            )
            return f'no tool that this rule covers has an argument "{name}"{advice}'
        if lacking := [f"{tool.label} ({listed(keys)})" for tool, keys in readers if keys]:
            return (
                f'some tools that this rule covers have no argument "{name}": {listed(lacking)}; '
                "test their arguments too, or name the tools that the rule is for"
            )
        return None

    def _candidates(self, rule: Rule) -> list[_Tool]:
        servers, names = targets_of(rule)
        return [
            tools[name]
            for server in (self._tools if servers is None else sorted(servers))
            if (tools := self._tools.get(server))
            for name in (tools if names is None else sorted(names))
            if name in tools
        ]

    def _no_server(self, name: str) -> str:
        advice = self._nearest(name, self._tools) or "; add it with `cedargate mcp add`"
        return f'no server "{name}" is registered{advice}'

    def _nearest(self, name: str, known: Collection[str]) -> str:
        self._suggestions += 1
        return did_you_mean(name, known) if self._suggestions <= _MAX_SUGGESTIONS else ""
