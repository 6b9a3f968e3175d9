"""Reports rules on kinds that cannot work as meant, and gaps in entities/arguments.yaml."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from posixpath import normpath

from gateway.errors import did_you_mean
from gateway.policy import expressions
from gateway.policy.checks.locations import finding_at, listed
from gateway.policy.checks.targets import targets_of
from gateway.policy.compile.declarations import Declaration, can_declare, declared_for, kind_of
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.rules import Rule
from gateway.policy.context.accessed import keys_read
from gateway.policy.context.schemas import SchemaTooComplex, Shape
from gateway.policy.expressions import CONTEXT, Expression
from gateway.policy.kinds import KINDS
from gateway.protocol import Json

_MAX_DEPTH = 4
_MAX_ARGUMENTS = 500  # Of one tool.
_NOUNS = {"path": "paths", "url": "URLs", "email": "mail addresses"}
# By the last word of an argument's name.
_USUAL_NAMES = {
    "path": "path file filename filepath dir directory directorie folder cwd workdir",
    "url": "url uri href webhook",
    "email": "email recipient cc bcc",
    "command": "command cmd",
    "sql": "sql",
}
# These often hold something else, so they count only where a rule reads that kind.
_POSSIBLE_NAMES = {"path": "source destination src dst dest", "url": "link endpoint", "email": "to"}
_SQL_KINDS = ("select", "insert", "update", "delete")
_FORMATS = {"path": "path", "uri": "url", "url": "url", "iri": "url", "email": "email"}


def _host(text: str) -> str:
    return text.lower().rpartition("://")[2].partition("/")[0].rpartition("@")[2].strip("*.[]")


def _folder(text: str) -> str:
    return normpath(f"/{text.strip('/*')}")


def _file_name(text: str) -> str:
    return text.strip("/").rpartition("/")[2]


# How the text of each field is always written. A rule that has it otherwise never matches.
_NORMAL_FORMS: dict[tuple[str, ...], Callable[[str], str]] = {
    ("context", "path", "text"): _folder,
    ("context", "path", "within"): _folder,
    ("context", "path", "name"): _file_name,
    ("context", "path", "parts"): _file_name,
    ("context", "path", "extension"): lambda text: text.lower().rpartition(".")[2],
    ("context", "url", "scheme"): lambda text: text.lower().rstrip(":/"),
    ("context", "url", "host"): _host,
    ("context", "url", "domains"): _host,
    ("context", "email", "address"): str.lower,
    ("context", "email", "domain"): _host,
    ("context", "email", "domains"): _host,
    ("context", "sql", "kind"): lambda text: (
        text.lower() if text.lower() in _SQL_KINDS else "other"
    ),
}


def kind_by_name(name: str, usual: Mapping[str, str] = _USUAL_NAMES) -> str:
    """The kind that an argument of this name probably is, or ""."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+s?(?![a-z])", name) or [""]
    word = words[-1].lower().removesuffix("s")
    return next((kind for kind, names in usual.items() if word in names.split()), "")


def guessed_kinds(tool: Json) -> dict[str, str]:
    """By name, the probable kind of a tool's arguments, as entities/arguments.yaml writes it."""
    guessed = {}
    for name, shape in _arguments_of(tool).items():
        if kind := _looks_like(name, shape):
            is_words = kind == "command" and "string" not in (shape.types or ["string"])
            guessed[name] = "argv" if is_words else kind
    return guessed


def lacks_argument(tool: Json, name: str) -> bool:
    """Whether `check` would report a declaration of it for this tool alone."""
    return _is_missing(name, _arguments_of(tool))


def check(rule: Rule, declarations: Sequence[Declaration]) -> Iterator[Finding]:
    nodes = list(expressions.walk(rule.condition))
    if CONTEXT not in nodes:
        return
    for kind in sorted(keys_read(rule.condition) & KINDS.keys()):
        if not any(_can_give(entry, kind, rule) for entry in declarations):
            problem = (
                f"entities/arguments.yaml declares no `{kind}` for this rule's tools, "
                f"so `context has {kind}` is never true; add `SERVER/TOOL: {{{kind}: [ARGUMENT]}}`"
            )
            first = next(one for one in nodes if _names(one, kind))
            yield finding_at(rule, first, problem)
    for node in nodes:
        # With no declarations the policy may be a released one, which must still be accepted.
        yield from _unknown_field(rule, node, is_error=bool(declarations))
        yield from _odd_literals(rule, node)


def check_declarations(
    rules: Sequence[Rule], declarations: Sequence[Declaration], known: Mapping[str, list[Json]]
) -> Iterator[Finding]:
    """Compares the declarations with the tools of the registered servers."""
    readers = _first_readers(rules, known)
    arguments = {
        (server, tool["name"]): _arguments_of(tool)
        for server, tools in known.items()
        if server in readers or any(entry.covers_server(server) for entry in declarations)
        for tool in tools
    }
    for entry in declarations:
        # A server that was never listed may have any tool.
        if all(tools for server, tools in known.items() if entry.covers_server(server)):
            for problem in (
                *_matches_nothing(entry, arguments, known),
                *_unused_settings(entry, declarations, arguments),
            ):
                yield Finding(entry.file, entry.line, problem, "warning")
    missed: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (server, tool), shapes in arguments.items():
        declared = {one.name for one in declared_for(declarations, server, tool)}
        for name in filter(can_declare, shapes.keys() - declared):
            if (kind := _looks_like(name, shapes[name])) in readers.get(server, ()):
                missed[server, kind][name].append(tool)
    for (server, kind), tools_of in missed.items():
        rule = readers[server][kind]
        names = ", ".join(f'"{name}" ({listed(tools_of[name])})' for name in sorted(tools_of))
        problem = (
            f'this rule reads `context.{kind}`, and does not see these arguments of "{server}", '
            f"which look like {_NOUNS[kind]}: {names}; declare them in entities/arguments.yaml, "
            f"or as `item` if they are not {_NOUNS[kind]}"
        )
        yield Finding(rule.file, rule.line, problem, "warning")


def _names(node: Expression, kind: str) -> bool:
    operator, body = expressions.parts(node)
    return operator in (".", "has") and body["left"] == CONTEXT and body["attr"] == kind


def _can_give(entry: Declaration, kind: str, rule: Rule) -> bool:
    if kind not in map(kind_of, entry.arguments):
        return False
    servers, tools = targets_of(rule)
    return (servers is None or any(map(entry.covers_server, servers))) and (
        tools is None or any(map(entry.covers_tool, tools))
    )


def _unknown_field(rule: Rule, node: Expression, *, is_error: bool) -> Iterator[Finding]:
    operator, body = expressions.parts(node)
    path = expressions.path_of({".": body}) if operator in (".", "has") else None
    if path and len(path) == 3 and path[0] == "context" and path[1] in KINDS:
        fields = KINDS[path[1]].fields
        if fields and path[2] not in fields:
            advice = did_you_mean(path[2], fields) or f"; it has {', '.join(fields)}"
            problem = f'context.{path[1]} has no "{path[2]}"{advice}'
            yield finding_at(rule, node, problem, "error" if is_error else "warning")


def _odd_literals(rule: Rule, node: Expression) -> Iterator[Finding]:
    operator, body = expressions.parts(node)
    if operator not in ("==", "!=", "contains", "containsAny", "containsAll"):
        return
    for one, other in ((body["left"], body["right"]), (body["right"], body["left"])):
        if form := _NORMAL_FORMS.get(field := expressions.path_of(one) or ()):
            for literal in other.get("Set", [other]):
                if isinstance(text := literal.get("Value"), str) and form(text) != text:
                    meant = json.dumps(form(text))
                    if form is _host and "*." in text and field[2] != "domains":
                        meant = f"`context.{field[1]}.domains.contains({meant})`"
                    problem = (
                        f"`{'.'.join(field)}` is never written like {json.dumps(text)}; "
                        f"did you mean {meant}?"
                    )
                    yield finding_at(rule, literal, problem)


def _first_readers(
    rules: Sequence[Rule], known: Mapping[str, list[Json]]
) -> dict[str, dict[str, Rule]]:
    """By server and kind, the first rule that reads that kind in calls of its tools."""
    tools_of = {server: {tool["name"] for tool in tools} for server, tools in known.items()}
    readers: dict[str, dict[str, Rule]] = defaultdict(dict)
    for rule in (rule for rule in rules if rule.judges_tools):
        for kind in keys_read(rule.condition) & _NOUNS.keys():
            servers, tools = targets_of(rule)
            for server in known.keys() & (known if servers is None else servers):
                if tools is None or tools & tools_of[server]:
                    readers[server].setdefault(kind, rule)
    return dict(readers)


def _arguments_of(tool: Json) -> dict[str, Shape]:
    found = {}
    with suppress(SchemaTooComplex):
        nested = Shape(tool.get("inputSchema")).nested(_MAX_DEPTH)
        for path, shape, _ in islice(nested, _MAX_ARGUMENTS):
            found[".".join(path)] = shape
    return found


def _matches_nothing(
    entry: Declaration,
    arguments: Mapping[tuple[str, str], Mapping[str, Shape]],
    known: Mapping[str, list[Json]],
) -> Iterator[str]:
    covered = [shapes for tool, shapes in arguments.items() if entry.covers(*tool)]
    if not covered:
        server, _, tool = entry.pattern.partition("/")
        if any(map(entry.covers_server, known)):
            advice = did_you_mean(
                tool, [name for one, name in arguments if entry.covers_server(one)]
            )
        else:
            advice = did_you_mean(server, known) or "; add its server with `cedargate mcp add`"
        yield f'"{entry.pattern}" matches no tool that is registered{advice}'
        return
    names = {name for shapes in covered for name in shapes}
    for name in dict.fromkeys(name for some in entry.arguments.values() for name in some):
        if _is_missing(name, names):
            advice = did_you_mean(name, names) or f" (they take {listed(sorted(names)) or 'none'})"
            yield f'no tool that "{entry.pattern}" matches has an argument "{name}"{advice}'


def _is_missing(name: str, names: Collection[str]) -> bool:
    return name not in names and name.count(".") < _MAX_DEPTH


def _unused_settings(
    entry: Declaration, declarations: Sequence[Declaration], tools: Iterable[tuple[str, str]]
) -> Iterator[str]:
    covered = [tool for tool in tools if entry.covers(*tool)]
    kinds = {one.kind for tool in covered for one in declared_for(declarations, *tool)}
    for key, value, kind in (("base", entry.base, "path"), ("dialect", entry.dialect, "sql")):
        if covered and value and kind not in kinds:
            yield f'`{key}` does nothing, since no `{kind}` is declared for "{entry.pattern}"'


def _looks_like(name: str, shape: Shape) -> str:
    with suppress(SchemaTooComplex):
        shapes = [shape, shape.item()] if "array" in (shape.types or ()) else [shape]
        if any(not one.types or "string" in one.types for one in shapes):
            formats = (str(value) for one in shapes for value in one.values_of("format"))
            words = (word for value in formats for word in value.split("-") if word in _FORMATS)
            by_format = _FORMATS.get(next(words, ""))
            return by_format or kind_by_name(name) or kind_by_name(name, _POSSIBLE_NAMES)
    return ""
