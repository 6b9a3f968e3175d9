"""Random pairs of small policies, and every call of a small universe under the real engine."""

import itertools
import json
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from gateway.policy import vocabulary
from gateway.policy.content.masking import apply_masks
from gateway.policy.content.payload import Payload
from gateway.policy.decide import Request, hidden_because
from gateway.policy.trackers.call import TrackedCall
from gateway.policy.trackers.tally import Figures
from tests.content.made_up import card, iban
from tests.policy.generated import DECLARED, entity

CARD, IBAN = card(), iban()
TIMES = [datetime(2030, 6, 1, hour, tzinfo=UTC) for hour in (0, 12)]
# By the input that they read: some tests, and the values that the universe has for it.
INPUTS = {
    "caller": (
        """
        principal in MCP::Team::"eng"
        principal in [MCP::Team::"web", MCP::Team::"ops"]
        principal in MCP::User::"u1".lead
        principal in MCP::Repository::"O/R"
        principal == MCP::Sandbox::"a"
        principal.name like "a*"
        principal.profile == "ci"
        principal.user != ""
        principal.repositories.isEmpty()
        principal.hasTag("home")
        principal.getTag("home") like "/home/*"
        principal.missing
        """,
        [None],
    ),
    "tool": (
        """
        resource.name == "read"
        resource.name like "read*"
        ["write", "read_all"].contains(resource.name)
        resource in MCP::ServerGroup::"outer"
        resource is MCP::Tool in MCP::Server::"files"
        resource.server == "git"
        resource.readOnly
        resource.reviewed == false
        resource.name > 1
        MCP::Team::"eng".budget > 50
        """,
        [None],
    ),
    "n": (
        """
        context.args has n
        context.args.n > 5
        context.args.n >= 5
        context.args has n && context.args.n <= 5
        context.args.n == 5
        context.args.n == "5"
        context.args.n like "*"
        context.args.n * 20 <= MCP::Team::"eng".budget
        (if resource.readOnly then context.args.n else 7) < 6
        context.args.n.lessThan(decimal("5.25"))
        """,
        [None, 0, 5, 6, 5.5, 2**62, 1e30, "5", "x", True],
    ),
    "text": (
        """
        context.args has text && context.args.text like "prod*"
        context.args.text like "*1"
        context.args.text == resource.name
        ["read", "prod-1"].contains(context.args.text)
        context.args has text.flag && context.args.text.flag
        ip(context.args.text).isLoopback()
        """,
        [None, "read", "prod-1", "prod-2", "127.0.0.1", 1, {"flag": True}, {"FLAG": True}],
    ),
    "tags": (
        """
        context.args.tags.contains("x")
        context.args has tags && ["x"].containsAll(context.args.tags)
        context.args.tags.containsAny(["x", "y"])
        context.args.tags == ["x"]
        context.args.tags.isEmpty()
        """,
        [None, [], ["x"], ["y"], ["x", "y"], ["x", 1], "x"],
    ),
    "path": (
        """
        context has path
        context has path && context.path.within.contains("/home")
        context has path && context.path.within.contains("/home/u1")
        context.path.extension == "key"
        context has path && context.path.name like ".*"
        context has path && context.path.parts.contains(".ssh")
        context has path && context.path.within.contains(principal.getTag("home"))
        context.args has path && context.args.path like "*.key"
        """,
        [None, "/a.KEY", "/home/u1/.ssh/a", "/home/.key", "a.key", "~/a", ["/home/u1", "/b.key"]],
    ),
    "url": (
        """
        context has url && context.url.domains.contains("acme.test")
        context has url && context.url.host == "a.acme.test"
        context.url.scheme == "https" && context.url.port == 443
        context has url && context.url has ip && context.url.ip.isLoopback()
        """,
        [None, "https://acme.test", "http://a.acme.test/x", "https://127.1", "acme.test"],
    ),
    "command": (
        """
        context has command && context.command.prefixes.contains("git log")
        context has command && context.command.program == "git"
        context has command && ["-n"].containsAll(context.command.flags)
        context.command.words.contains("log")
        """,
        [None, "git log -n", "git push -f", "ls log; git log", "echo $(id)"],
    ),
    "note": (
        """
        context.found.contains("card")
        context.found.containsAny(["card", "iban"])
        context.found.isEmpty()
        """,
        [None, CARD, IBAN, f"{CARD} and {IBAN}"],
    ),
    "time": (
        """
        context.request_time < datetime("2030-06-01T06:00:00Z")
        context.request_time.toTime() >= duration("9h")
        context.request_time.offset(duration("-1h")).toTime().toHours() < 17
        """,
        TIMES,
    ),
    "past": (
        """
        context.past.spent.count >= 2
        context.past.spent.count > 0
        context.args has n && context.past.spent.sum + context.args.n > 10
        """,
        [Figures(), Figures(1, Decimal("4.5")), Figures(2, Decimal(10))],
    ),
}
INPUTS = {
    name: ([line.strip() for line in tests.strip().splitlines()], values)
    for name, (tests, values) in INPUTS.items()
}
_HEADS = [
    *["permit"] * 4,
    *["forbid"] * 3,
    '@requireApproval("a") permit',
    '@requireApproval("a") @approver("operator") permit',
    '@unlessApproved("a") forbid',
]
_OTHERS = [
    ('@mask("card") forbid', "receiveResult"),
    ('@mask("card, iban") forbid', "receiveResult"),
    ("forbid", "receiveResult"),
    ("forbid", "listTools"),
]
_TRACK = '@track("spent") @value("n") permit'
_FILES = {
    "entities/arguments.yaml": [
        "'*': {path: [path], url: url, command: command}",
        "'*': {path: [path], url: url, command: command, base: /home}",
        "files/*: {path: [path], url: url, command: command}",
        "'*': {path: [path, text], command: command}",
    ],
    "entities/profiles.yaml": [
        'ci: {tags: {home: "/home/{user}"}}',
        "ci: {tags: {home: /home}, approver: operator}",
        "ci: {}\ndefault: {servers: [git]}",
        "default: {}",
    ],
    "entities/people.json": [
        json.dumps(one)
        for one in (
            DECLARED,
            [*DECLARED, entity("User", "u2", [("Team", "web")])],
            [entity("Team", "eng", budget=10), *DECLARED[1:]],
            [*DECLARED[:-1], entity("Server", "files", [("ServerGroup", "inner")])],
        )
    ],
}
SANDBOXES = [
    vocabulary.sandbox("a", user="u1", repositories=["o/r"]),
    vocabulary.sandbox("ab", "ci", user="u1"),
    vocabulary.sandbox("b", user="u2", teams=["ops"], tags={"home": "/home"}),
    vocabulary.sandbox("c"),
]
TOOLS = [
    vocabulary.tool(
        vocabulary.server(server),
        {"name": name, "annotations": {"readOnlyHint": is_read_only}},
        reviewed=is_reviewed,
    )
    for server, name, is_read_only, is_reviewed in (
        ("git", "read", True, True),
        ("git", "read_all", False, False),
        ("files", "write", False, True),
    )
]
# With no schema, one with several types and defaults, and one that declares no such argument.
SCHEMAS = [
    None,
    {
        "properties": {
            "n": {"type": ["string", "number"], "default": 6},
            **{key: {} for key in INPUTS if key != "n"},
        }
    },
    {"properties": {"other": {}}},
]


class Rule(NamedTuple):
    head: str
    action: str
    condition: str

    def __str__(self):
        scope = f'principal, action == MCP::Action::"{self.action}", resource'
        return f"{self.head} ({scope}) when {{ {self.condition} }};"


class Pair(NamedTuple):
    old: dict
    new: dict
    inputs: list


def random_pair(chance):
    """A policy of a few rules on two inputs, and the same after one or two edits."""
    inputs = chance.sample(sorted(INPUTS), 2)
    tests = [one for name in inputs for one in INPUTS[name][0]]
    tests += chance.sample(INPUTS["caller"][0] + INPUTS["tool"][0], 3)

    def condition(depth=2):
        if not depth or chance.random() < 0.5:
            return chance.choice(tests)
        form = chance.choice(
            ["({}) && ({})", "({}) || ({})"] * 2 + ["!({})", "if {} then ({}) else ({})"]
        )
        return form.format(*(condition(depth - 1) for _ in range(3)))

    def rule():
        is_other = chance.random() < 0.15
        head, action = chance.choice(_OTHERS) if is_other else (chance.choice(_HEADS), "invokeTool")
        return Rule(head, action, condition())

    old = [Rule("permit", "invokeTool", chance.choice(["true", condition()]))]
    old += (rule() for _ in range(chance.randint(1, 3)))
    tracking = [Rule(_TRACK, "track", "!resource.readOnly")] if "past" in inputs else []
    files = {name: chance.choice(texts) for name, texts in _FILES.items()}
    new, new_files = list(old), dict(files)
    for _ in range(chance.choice([1, 1, 2])):
        at, kind = chance.randrange(len(new)), chance.randrange(8)
        if kind < 4:
            form = ["({}) && ({})", "({}) || ({})", "({1}) && ({0})", "{1}"][kind]
            new[at] = new[at]._replace(condition=form.format(new[at].condition, condition(0)))
        elif kind == 4:
            heads = _HEADS[-3:] if new[at].head in _HEADS[-3:] else _HEADS
            new[at] = Rule(chance.choice(heads), "invokeTool", new[at].condition)
        elif kind < 7:
            new.append(rule())
        else:
            name = chance.choice(sorted(_FILES))
            new_files[name] = chance.choice(_FILES[name])
    sides = [
        own | {"policies/main.cedar": "\n".join(map(str, rules + tracking))}
        for own, rules in ((files, old), (new_files, new))
    ]
    chance.shuffle(sides)
    return Pair(*sides, inputs)


def universe(inputs):
    """Every call, with the figures that it meets."""
    for values in itertools.product(*(INPUTS[name][1] for name in inputs)):
        given = {name: one for name, one in zip(inputs, values, strict=True) if one is not None}
        time, past = given.pop("time", TIMES[0]), {"spent": given.pop("past", Figures())}
        for sandbox, tool, schema in itertools.product(SANDBOXES, TOOLS, SCHEMAS):
            yield Request(sandbox, "invokeTool", tool, given, schema, time, past=past)


def strictness(policy, request):
    """0 to 3 for allow, approval or mask, an operator's approval, and deny; and what is masked."""
    profile = policy.profiles.get(dict(request.principal.attributes)["profile"])
    if profile is None or not profile.admits(request.resource.server.uid.id):
        return 3, set()
    decision = TrackedCall(policy, [request], is_countable=True).decide(request.past).decision
    if request.action == "receiveResult":
        decision = apply_masks(decision, request.payload)
    masked = set(decision.masks) & set(request.payload.found) if decision.masks else set()
    level = {"allow": 0, "mask": 1, "approval": 1, "deny": 3}[decision.outcome]
    return level + (decision.approver == "operator"), masked


def is_looser(before, after):
    return after[0] < before[0] or (after[0] < 3 and not before[1] <= after[1])


def looser_calls(old, new, inputs):
    """Each call, result or listing of the universe that the new policy treats more loosely."""
    for call in universe(inputs):
        results = [f"{CARD} {IBAN}", CARD, "text"] if old.judges_results else []
        for result in (None, *results):
            action = "receiveResult" if result else "invokeTool"
            given = (
                call.principal,
                action,
                call.resource,
                call.arguments,
                call.input_schema,
                call.time,
            )
            requests = (
                Request(*given, past=call.past, payload=result and Payload(result)) for _ in "ab"
            )
            if is_looser(*map(strictness, (old, new), requests)):
                yield action, result, call
    for sandbox, tool in itertools.product(SANDBOXES, TOOLS):
        list_rules = {one.id for one in old.rules if "listTools" in one.actions}
        why = hidden_because(old, sandbox, "invokeTool", tool) or ""
        profile = new.profiles.get(dict(sandbox.attributes)["profile"])
        is_shown = (
            profile
            and profile.admits(tool.server.uid.id)
            and not hidden_because(new, sandbox, "invokeTool", tool)
        )
        if is_shown and why.removeprefix("forbidden by rule ") in list_rules:
            yield "listTools", sandbox, tool
