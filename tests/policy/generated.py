"""A small world of sandboxes and tools, and strategies for Cedar rules about it."""

from datetime import UTC, datetime
from typing import NamedTuple

from hypothesis import strategies as st


def uid(kind, name):
    return {"type": f"MCP::{kind}", "id": name}


def entity(kind, name, parents=(), **attrs):
    return {"uid": uid(kind, name), "attrs": attrs, "parents": [uid(*one) for one in parents]}


DECLARED = [
    entity("Team", "eng", budget=100),
    entity("Team", "web", [("Team", "eng")]),
    entity("User", "u1", [("Team", "web")], lead={"__entity": uid("Team", "eng")}),
    entity("Profile", "ci", [("Team", "ops")]),
    entity("ServerGroup", "inner", [("ServerGroup", "outer")]),
    entity("Server", "git", [("ServerGroup", "inner")], tier=1),
]
SANDBOXES = [
    {"name": "a", "profile": "default", "user": "u1", "teams": [], "repositories": ["o/r"]},
    {"name": "ab", "profile": "ci", "user": None, "teams": [], "repositories": []},
    {"name": "b", "profile": "default", "user": "u2", "teams": ["ops", "eng"], "repositories": []},
]
# Server, name, read-only, reviewed
TOOLS = [
    ("git", "read", True, True),
    ("git", "read_all", False, False),
    ("files", "read", False, True),
    ("files", "write", False, True),
]
TIMES = [datetime(year, 6, 1, tzinfo=UTC) for year in (2020, 2040)]

_PRINCIPALS = ['Sandbox::"a"', 'Sandbox::"b"', 'User::"u1"', 'Profile::"ci"', 'Repository::"o/r"']
_PRINCIPALS += ['Team::"eng"', 'Team::"web"', 'Team::"ops"']
_RESOURCES = ['Tool::"read"', 'Tool::"write"', 'Server::"git"', 'Server::"files"']
_RESOURCES += ['ServerGroup::"inner"', 'ServerGroup::"outer"']


def _scopes(variable, kind, names):
    forms = ("== MCP::{}", "in MCP::{}", f"is MCP::{kind} in MCP::{{}}")
    tests = [f"{variable} {form.format(name)}" for form in forms for name in names]
    return [*tests, f"{variable} is MCP::{kind}", f"{variable} is MCP::Prompt"]


_PRINCIPAL_SCOPES = _scopes("principal", "Sandbox", _PRINCIPALS)
_RESOURCE_SCOPES = _scopes("resource", "Tool", _RESOURCES)
_ACTION_SCOPES = [
    'action == MCP::Action::"invokeTool"',
    "action",
    'action in [MCP::Action::"getPrompt", MCP::Action::"invokeTool"]',
    'action == MCP::Action::"invokeTool"',
    'action == MCP::Action::"listTools"',
]
_KNOWN = """
    resource.name == "read"
    "write" == resource.name
    resource.name != "read"
    resource.name like "read*"
    resource.name like "read_*l"
    resource.name like "*e"
    resource.server == "git"
    ["write", "read_all"].contains(resource.name)
    [MCP::Tool::"read"].contains(resource)
    resource != MCP::Tool::"read"
    resource in [MCP::Server::"files", MCP::Tool::"read_all"]
    resource.readOnly
    resource.reviewed == false
    resource has uri
    principal.name like "a*"
    principal.profile == "ci"
    principal.name == resource.name
    principal in [MCP::Team::"web", MCP::Team::"ops"]
    principal in MCP::User::"u1".lead
    MCP::Team::"web" in MCP::Team::"eng"
    action == MCP::Action::"invokeTool"
    context has args
    context has request_time
    true
    false
"""
_RAISING = """
    resource.uri == "x"
    principal.missing
    resource.name > 1
    resource.name
    1
    MCP::Team::"ghost".budget > 1
    9223372036854775807 + 1 > 0
    context.missing
"""
_UNKNOWN = """
    context.args has n
    context.args has deep.flag
    context.args.n > 5
    context.args.n == 5
    context.args.n * 20 <= MCP::Team::"eng".budget
    (if resource.readOnly then context.args.n else 7) < 6
    context.args.loose < 5
    context.args.text like "prod*"
    context.args.text == resource.name
    context.args.deep.flag
    context.args.tags.contains("x")
    ["x"].containsAll(context.args.tags)
    context.args.rate.lessThan(decimal("1.5"))
    context.request_time < datetime("2030-01-01")
    context.request_time.toTime() < duration("1h")
"""


def _lines(text):
    return [line.strip() for line in text.strip().splitlines()]


TESTS = [*_lines(_KNOWN), *_lines(_RAISING), *_lines(_UNKNOWN)]
TESTS += _PRINCIPAL_SCOPES + _RESOURCE_SCOPES


def _weighted(*choices):
    """Hypothesis's own `one_of` drops repeats, so it cannot weight."""
    return st.sampled_from(choices).flatmap(lambda strategy: strategy)


_known, _unknown = st.sampled_from(_lines(_KNOWN)), st.sampled_from(_lines(_UNKNOWN))
_raising = st.sampled_from(_lines(_RAISING))
_scope = st.sampled_from(_PRINCIPAL_SCOPES + _RESOURCE_SCOPES)
_conditions = st.recursive(
    _weighted(_known, _known, _known, _unknown, _unknown, _scope, _raising),
    lambda inner: st.one_of(
        st.builds("({}) && ({})".format, inner, inner),
        st.builds("({}) || ({})".format, inner, inner),
        st.builds("!({})".format, inner),
        st.builds("if ({}) then ({}) else ({})".format, inner, inner, inner),
    ),
    max_leaves=5,
)


class Generated(NamedTuple):
    kind: str
    profile: str | None
    body: str

    def text(self, name):
        head = {
            "approval": '@requireApproval("why") permit',
            "operator": '@requireApproval("why") @approver("operator") permit',
        }
        return f'@id("{name}") {head.get(self.kind, self.kind)} {self.body}'


def _mostly(plain, others):
    return st.sampled_from([plain] * 2 * len(others) + others)


_clauses = st.builds("{} {{ {} }}".format, _mostly("when", ["unless"]), _conditions)
rules = st.builds(
    Generated,
    st.sampled_from(["permit", "forbid", "permit", "approval", "operator"]),
    _mostly(None, ["ci", "default"]),
    st.builds(
        "({}, {}, {}) {};".format,
        _mostly("principal", _PRINCIPAL_SCOPES),
        st.sampled_from(_ACTION_SCOPES),
        _mostly("resource", _RESOURCE_SCOPES),
        st.lists(_clauses, max_size=2).map(" ".join),
    ),
)
# Every value is usable. test_arguments.py has those that are not.
arguments = st.fixed_dictionaries(
    {},
    optional={
        "n": st.sampled_from([0, 5, 6, 5.5, 4.5, 2**62, None]),
        "loose": st.sampled_from([1, 9, "1", [1]]),
        "text": st.sampled_from(["read", "prod-1"]),
        "deep": st.sampled_from([{}, {"flag": True}, {"flag": False}]),
        "tags": st.sampled_from([[], ["x"], ["x", "y"]]),
        "rate": st.sampled_from([1, 1.25, 2.5]),
    },
)
