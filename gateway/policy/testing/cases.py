"""Reads policies/tests/*.yaml. A case states all that its decision depends on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, get_args

from msgspec.structs import replace

from gateway import clock
from gateway.errors import InvalidInput
from gateway.policy import vocabulary
from gateway.policy.compile.yaml_files import Node
from gateway.policy.context.keys import KEYS, PAST, REQUEST_TIME
from gateway.policy.decision import Outcome
from gateway.policy.trackers.tally import FIGURES, Figures
from gateway.policy.vocabulary import (
    ACTIONS,
    CREATE_SANDBOX,
    SERVER_GROUP,
    Entity,
    Origin,
    Uid,
    tool_label,
)
from gateway.protocol import Json

# A fixed time, so that a folder that passes today is not refused tonight.
DEFAULT_TIME = datetime(2026, 1, 5, 12, tzinfo=UTC)

# The action of each key that names what a case is about.
SUBJECTS = {
    "tool": "invokeTool",
    "builtin": "invokePrimordial",
    "resource": "readResource",
    "subscribe": "subscribeResource",
    "prompt": "getPrompt",
    "register": "register",
    "sample": "sample",
    "list_roots": "listRoots",
    "create_sandbox": CREATE_SANDBOX,
}
_LISTED = ("tool", "builtin", "resource", "prompt")
_ANSWERED = ("tool", "resource", "prompt")
HINTS = ("readOnly", "destructive", "idempotent", "openWorld")
_TOOL_KEYS = (*HINTS, "reviewed", "schema")
_CREATION_KEYS = ("ttl", "origin")
_SHARED_KEYS = (
    *(*SUBJECTS, *_TOOL_KEYS, *_CREATION_KEYS),
    *("sandbox", "server", "args", "time", "past", "result", "expect"),
)
_CASE_KEYS = ("name", *_SHARED_KEYS, "rule", "approver", "listed")
_STEP_KEYS = (*(key for key in _CASE_KEYS if key != "past"), "approved", "fails")
_SANDBOX_KEYS = ("name", "profile", "mode", "user", "teams", "repos", "agent", "tags")
_CONFINEMENT_KEYS = ("readFolders", "writeFolders", "allowedHosts")
SERVER_KEYS = (
    *("type", "identityURL", "requiresOAuth", "command", "args", "groups"),
    *("confined", *_CONFINEMENT_KEYS),
)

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

    def entity(self, name: str, default_mode: str) -> Entity:
        return vocabulary.sandbox(
            name,
            self.profile,
            self.mode or default_mode,
            agent=self.agent,
            user=self.user,
            teams=self.teams,
            repositories=self.repos,
            tags=dict(self.tags),
        )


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
    past: dict[str, Figures] = field(default_factory=dict)  # What trackers hold before it.
    step: int = 0  # Counted from 1, if it is one of `steps`. Those share their trackers.
    approved: bool = False  # A person approves it if asked, so it is forwarded.
    fails: bool = False  # The server answers it with an error.
    approver: str | None = None  # Who should be asked, if the case says so.
    result: Any = None  # What the server sends back. With it, the outcome is that of the result.


def parse_cases(file: str, text: str) -> list[Case]:
    top = Node.parse(file, text).mapping(("only_rules", "defaults", "tools", "cases"))
    absent = Node(file, None)
    defaults = top.get("defaults", absent).mapping(_SHARED_KEYS)
    tools = {}
    for name, node in top.get("tools", absent).mapping().items():
        _split(node, label := tool_label(name))
        if label in tools:
            raise node.reject(f'"{label}" is described twice; keep one')
        tools[label] = node.mapping(_TOOL_KEYS)
    only_rules = _texts(top, "only_rules")
    return [
        _case(node, layers, tools, only_rules, step)
        for case in top.get("cases", absent).items()
        for node, layers, step in _steps(case, defaults)
    ]


def _steps(case: Node, defaults: Keys) -> Iterator[tuple[Node, list[Keys], int]]:
    """The case, or else each of its steps: with its layers of keys, outermost first, and number."""
    own = case.mapping((*_CASE_KEYS, "steps"))
    if (steps := own.pop("steps", None)) is None:
        yield case, [defaults, own], 0
        return
    for key in own.keys() & {"rule", "approver", "listed"}:
        raise own[key].reject("belongs to one of the steps")
    if not steps.items():
        raise steps.reject("must list at least one case")
    for number, node in enumerate(steps.items(), 1):
        keys = node.mapping(_STEP_KEYS)
        yield node, [defaults, own, keys], number
        own = own | ({"time": keys["time"]} if "time" in keys else {})  # Time does not go back.


def _case(
    node: Node, layers: list[Keys], tools: dict[str, Keys], only_rules: tuple[str, ...], step: int
) -> Case:
    own, given = layers[-1], {key: one for layer in layers[1:] for key, one in layer.items()}
    subjects = ([key for key in SUBJECTS if key in layer] for layer in reversed(layers))
    if len(named := next(filter(None, subjects), [])) != 1:
        raise node.reject(f"needs exactly one of {', '.join(SUBJECTS)}")
    kind = named[0]
    subject = (layers[0] | given)[kind]
    # A URI has a colon of its own, so `file:///a` must not pass as a resource of the server "file".
    label = tool_label(subject.text()) if kind in ("tool", "prompt") else subject.text()
    keys = layers[0] | (tools.get(label, {}) if kind == "tool" else {}) | given
    names = [layer["name"].text() for layer in layers if "name" in layer]
    if step and "name" not in own:
        names.append(f"step {step}")
    if "expect" not in keys:
        raise node.reject("needs `expect: allow`, `approval`, `deny` or `mask`")
    outcome = Outcome(keys["expect"].choice(*Outcome))
    if "approver" in own and outcome is not Outcome.APPROVAL:
        raise own["approver"].reject(f"has no meaning with `expect: {outcome}`")
    _check_relevance(own, kind)
    result, arguments = _result(keys, kind, outcome), _object(keys, "args")
    caller = _caller(_merged(layers, "sandbox", _SANDBOX_KEYS))
    if kind == "create_sandbox":
        resource = _new_sandbox(subject.text(), caller, keys)
    else:
        resource = _resource(kind, subject, label, keys, _merged(layers, "server", SERVER_KEYS))
    return Case(
        file=node.file,
        line=node.line,
        name=": ".join(names) or f"{kind} {label}",
        caller=caller,
        action=SUBJECTS[kind],
        resource=resource,
        arguments=arguments,
        input_schema=_object(keys, "schema") or None,
        time=_time(keys["time"]) if "time" in keys else DEFAULT_TIME,
        outcome=outcome,
        rule=own["rule"].text() if "rule" in own else None,
        listed=own["listed"].flag() if "listed" in own else None,
        only_rules=only_rules,
        past={name: _figures(one) for name, one in _merged(layers, PAST, None).items()},
        step=step,
        approved="approved" in own and own["approved"].flag(),
        fails="fails" in own and own["fails"].flag(),
        approver=own["approver"].choice("client", "operator") if "approver" in own else None,
        result=result,
    )


def _result(keys: Keys, kind: str, outcome: Outcome) -> Any:
    if "result" not in keys or kind not in _ANSWERED:
        if outcome is Outcome.MASK:
            raise keys["expect"].reject("only a result can be masked; add `result`")
        return None
    if outcome is Outcome.APPROVAL:
        raise keys["expect"].reject("is about the `result`, so it must be allow, mask or deny")
    if keys["result"].json is None:
        raise keys["result"].reject("has no value")
    return keys["result"].json


def _check_relevance(own: Keys, kind: str) -> None:
    """A key that is ignored would make the case seem to test what it does not."""
    applies = dict.fromkeys(_TOOL_KEYS, kind == "tool") | {
        "schema": ACTIONS[SUBJECTS[kind]].takes_arguments,
        "args": ACTIONS[SUBJECTS[kind]].takes_arguments or kind == "prompt",
        "result": kind in _ANSWERED,
        **dict.fromkeys(_CREATION_KEYS, kind == "create_sandbox"),
        "server": kind not in ("builtin", "create_sandbox"),
        "time": SUBJECTS[kind] in KEYS[REQUEST_TIME].actions,
        PAST: SUBJECTS[kind] in KEYS[PAST].actions,
        "listed": kind in _LISTED,
    }
    for key, node in own.items():
        if not applies.get(key, True):
            raise node.reject(f"has no meaning with `{kind}`")


def _merged(layers: list[Keys], key: str, known: tuple[str, ...] | None) -> Keys:
    nodes = [keys[key] for keys in layers if key in keys]
    return {name: value for node in nodes for name, value in node.mapping(known).items()}


def _figures(node: Node) -> Figures:
    figures: Json = {}
    for name, one in node.mapping(FIGURES).items():
        if name == "seen":
            figures[name] = one.flag()
        elif type(one.json) in ((int, float) if name == "sum" else (int,)) and 0 <= one.json < 1e18:
            figures[name] = Decimal(one.text()) if name == "sum" else one.json
        else:
            raise one.reject(f"must be a {'' if name == 'sum' else 'whole '}number, 0 or more")
    return Figures(**figures)


def _caller(keys: Keys) -> CaseSandbox:
    fields: Json = {key: _texts(keys, key) for key in ("teams", "repos")}
    if "tags" in keys:
        fields["tags"] = tuple((key, one.text()) for key, one in keys["tags"].mapping().items())
    fields |= {key: node.text() for key, node in keys.items() if key not in fields}
    if "mode" in keys:
        fields["mode"] = keys["mode"].choice("static", "dynamic")
    return CaseSandbox(**fields)


def _new_sandbox(name: str, caller: CaseSandbox, keys: Keys) -> Entity:
    """Its mode is left empty if it is the profile's, which only the runner knows."""
    origin: Origin = keys["origin"].choice(*get_args(Origin)) if "origin" in keys else "operator"
    lifetime = keys["ttl"].seconds() if "ttl" in keys else None
    return vocabulary.new_sandbox(caller.entity(name, ""), origin, lifetime)


def _resource(kind: str, subject: Node, label: str, keys: Keys, server_keys: Keys) -> Entity:
    if kind == "builtin":
        return vocabulary.primordial(label)
    if ACTIONS[SUBJECTS[kind]].resource_type == vocabulary.SERVER:
        return _server(label, server_keys)
    server_name, name = _split(subject, label)
    server = _server(server_name, server_keys)
    if kind == "tool":
        hints = {f"{hint}Hint": keys[hint].flag() for hint in HINTS if hint in keys}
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
    read, write, hosts = (_texts(keys, key) for key in _CONFINEMENT_KEYS)
    is_confined = keys["confined"].flag() if "confined" in keys else bool(read or write or hosts)
    confinement = vocabulary.confinement(read, write, hosts, read + write) if is_confined else None
    server = vocabulary.server(
        name,
        keys["type"].choice(*vocabulary.SERVER_TYPES) if "type" in keys else implied,
        url,
        requires_oauth="requiresOAuth" in keys and keys["requiresOAuth"].flag(),
        command=keys["command"].text() if "command" in keys else "",
        args=_texts(keys, "args"),
        confinement=confinement,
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
