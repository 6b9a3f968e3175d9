"""Reads policies/tests/*.yaml. A case states all that its decision depends on."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from gateway import clock
from gateway.errors import InvalidInput
from gateway.policy import vocabulary
from gateway.policy.compile.yaml_files import Node
from gateway.policy.context.keys import KEYS, REQUEST_TIME
from gateway.policy.decision import Outcome
from gateway.policy.vocabulary import ACTIONS, SERVER_GROUP, Entity, Uid
from gateway.protocol import Json

# A fixed time, so that a folder that passes today is not refused tonight.
DEFAULT_TIME = datetime(2026, 1, 5, 12, tzinfo=UTC)

_SUBJECTS = {
    "tool": "invokeTool",
    "builtin": "invokePrimordial",
    "resource": "readResource",
    "subscribe": "subscribeResource",
    "prompt": "getPrompt",
    "register": "register",
    "sample": "sample",
    "list_roots": "listRoots",
}
_LISTED = ("tool", "builtin", "resource", "prompt")
_HINTS = ("readOnly", "destructive", "idempotent", "openWorld")
_TOOL_KEYS = (*_HINTS, "reviewed", "schema")
_SHARED_KEYS = (*_SUBJECTS, *_TOOL_KEYS, "sandbox", "server", "args", "time", "expect")
_CASE_KEYS = ("name", *_SHARED_KEYS, "rule", "listed")
_SANDBOX_KEYS = ("name", "profile", "mode", "user", "teams", "repos", "agent", "tags")
_SERVER_KEYS = ("type", "identityURL", "requiresOAuth", "command", "args", "groups")
_SERVER_TYPES = ("local-stdio", "container-stdio", "remote-dcr", "remote-no-dcr")

Keys = dict[str, Node]


@dataclass(frozen=True)
class CaseSandbox:
    """The sandbox that makes a test case's request."""

    name: str = "test"
    profile: str = "default"
    mode: str | None = None  # None stands for the profile's.
    user: str | None = None
    teams: tuple[str, ...] = ()
    repos: tuple[str, ...] = ()
    agent: str = ""
    tags: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Case:
    """One policy test: a request, and the decision that it should get."""

    file: str
    line: int
    name: str
    caller: CaseSandbox
    action: str
    resource: Entity
    arguments: Json
    input_schema: Any
    time: datetime
    outcome: Outcome
    rule: str | None
    listed: bool | None
    only_rules: tuple[str, ...]  # Empty for the whole policy.


def parse_cases(file: str, text: str) -> list[Case]:
    top = Node.parse(file, text).mapping(("only_rules", "defaults", "tools", "cases"))
    absent = Node(file, None)
    defaults = top.get("defaults", absent).mapping(_SHARED_KEYS)
    tools = {}
    for name, node in top.get("tools", absent).mapping().items():
        _split(node, name)
        tools[name] = node.mapping(_TOOL_KEYS)
    only_rules = _texts(top, "only_rules")
    return [_case(node, defaults, tools, only_rules) for node in top.get("cases", absent).items()]


def _case(node: Node, defaults: Keys, tools: dict[str, Keys], only_rules: tuple[str, ...]) -> Case:
    own = node.mapping(_CASE_KEYS)
    named = [key for key in _SUBJECTS if key in own] or [k for k in _SUBJECTS if k in defaults]
    if len(named) != 1:
        raise node.reject(f"needs exactly one of {', '.join(_SUBJECTS)}")
    kind = named[0]
    subject = (defaults | own)[kind]
    keys = defaults | (tools.get(subject.text(), {}) if kind == "tool" else {}) | own
    if "expect" not in keys:
        raise node.reject("needs `expect: allow`, `approval` or `deny`")
    _check_relevance(own, kind)
    server = _merged(defaults, own, "server", _SERVER_KEYS)
    return Case(
        file=node.file,
        line=node.line,
        name=own["name"].text() if "name" in own else f"{kind} {subject.text()}",
        caller=_caller(_merged(defaults, own, "sandbox", _SANDBOX_KEYS)),
        action=_SUBJECTS[kind],
        resource=_resource(kind, subject, keys, server),
        arguments=_object(keys, "args"),
        input_schema=_object(keys, "schema") or None,
        time=_time(keys["time"]) if "time" in keys else DEFAULT_TIME,
        outcome=Outcome(keys["expect"].choice(*Outcome)),
        rule=own["rule"].text() if "rule" in own else None,
        listed=own["listed"].flag() if "listed" in own else None,
        only_rules=only_rules,
    )


def _check_relevance(own: Keys, kind: str) -> None:
    """A key that is ignored would make the case seem to test what it does not."""
    applies = dict.fromkeys(_TOOL_KEYS, kind == "tool") | {
        **dict.fromkeys(("args", "schema"), ACTIONS[_SUBJECTS[kind]].takes_arguments),
        "server": kind != "builtin",
        "time": _SUBJECTS[kind] in KEYS[REQUEST_TIME].actions,
        "listed": kind in _LISTED,
    }
    for key, node in own.items():
        if not applies.get(key, True):
            raise node.reject(f"has no meaning with `{kind}`")


def _merged(defaults: Keys, own: Keys, key: str, known: tuple[str, ...]) -> Keys:
    nodes = [keys[key] for keys in (defaults, own) if key in keys]
    return {name: value for node in nodes for name, value in node.mapping(known).items()}


def _caller(keys: Keys) -> CaseSandbox:
    fields: Json = {key: _texts(keys, key) for key in ("teams", "repos")}
    if "tags" in keys:
        fields["tags"] = tuple((key, one.text()) for key, one in keys["tags"].mapping().items())
    fields |= {key: node.text() for key, node in keys.items() if key not in fields}
    if "mode" in keys:
        fields["mode"] = keys["mode"].choice("static", "dynamic")
    return CaseSandbox(**fields)


def _resource(kind: str, subject: Node, keys: Keys, server_keys: Keys) -> Entity:
    if kind == "builtin":
        return vocabulary.primordial(subject.text())
    if ACTIONS[_SUBJECTS[kind]].resource_type == vocabulary.SERVER:
        return _server(subject.text(), server_keys)
    server_name, name = _split(subject, subject.text())
    server = _server(server_name, server_keys)
    if kind == "tool":
        hints = {f"{hint}Hint": keys[hint].flag() for hint in _HINTS if hint in keys}
        reviewed = "reviewed" not in keys or keys["reviewed"].flag()
        item = vocabulary.tool(server, {"name": name, "annotations": hints}, reviewed=reviewed)
    else:
        item = (vocabulary.prompt if kind == "prompt" else vocabulary.resource)(server, name)
    # Rules are picked by an item's own parents and those in entities/, not by its server's.
    return replace(item, parents=(*item.parents, *server.parents))


def _split(node: Node, text: str) -> tuple[str, str]:
    server, _, name = text.partition("/")
    if not server or not name or ":" in server:
        raise node.reject(f'write the server\'s name and a slash first, as in "SERVER/{text}"')
    return server, name


def _server(name: str, keys: Keys) -> Entity:
    url = keys["identityURL"].text() if "identityURL" in keys else ""
    implied = "remote-dcr" if url.startswith(("http://", "https://")) else "local-stdio"
    server = vocabulary.server(
        name,
        keys["type"].choice(*_SERVER_TYPES) if "type" in keys else implied,
        url,
        requires_oauth="requiresOAuth" in keys and keys["requiresOAuth"].flag(),
        command=keys["command"].text() if "command" in keys else "",
        args=_texts(keys, "args"),
    )
    return replace(server, parents=tuple(Uid(SERVER_GROUP, one) for one in _texts(keys, "groups")))


def _texts(keys: Keys, key: str) -> tuple[str, ...]:
    return keys[key].texts() if key in keys else ()


def _object(keys: Keys, key: str) -> Json:
    value = keys[key].json if key in keys else None
    if not isinstance(value, dict | None):
        raise keys[key].reject("must be a mapping, such as {key: value}")
    return value or {}


def _time(node: Node) -> datetime:
    problem = f'"{node.text()}" is not a time; write it like 2026-01-31T09:00:00Z'
    if not re.match(r"\d{4}-", node.text()):  # `7d` would move with the clock.
        raise node.reject(problem)
    try:
        return clock.parse_time(node.text())
    except InvalidInput:
        raise node.reject(problem) from None
