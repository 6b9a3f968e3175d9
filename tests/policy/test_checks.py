import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.policy import vocabulary
from gateway.policy.checks import check_revision
from gateway.policy.decide import Request, decide
from gateway.revisions.folder import read_folder
from gateway.settings import Settings
from tests.policy import support

ROOT = Path(__file__).parents[2]
FILE = "policies/main.cedar"
CALL = 'action == MCP::Action::"invokeTool"'
REGISTER = 'action == MCP::Action::"register"'
HAS_PATH = "context.args has path &&"
NO_DOTS = 'context.args.path like "*..*"'
TIME = "context.request_time"
ALICE = {"uid": {"type": "MCP::User", "id": "alice"}, "attrs": {"level": 3}, "tags": {"site": "x"}}


def tool(name, **properties):
    declared = {key: {"type": kind} for key, kind in properties.items()}
    return {"name": name, "inputSchema": {"type": "object", "properties": declared}}


KNOWN = {
    "files": [tool("read", path="string"), tool("read_many", paths="array"), tool("roots")],
    "bank": [tool("pay", amount="number")],
}


def rule(effect, *lines, action=CALL):
    """The condition's first line is line 3."""
    return "\n".join([f"{effect} (principal, {action}, resource)", "when {", *lines, "};"])


def forbid(*lines, action=CALL):
    return rule("forbid", *lines, action=action)


def findings(text, known=None, **more):
    files = {FILE: text, "entities/users.json": json.dumps([ALICE]), **more}
    return check_revision(files, known).findings


def assert_only(found, severity, line, wording):
    assert [(one.file, one.severity, one.line) for one in found] == [(FILE, severity, line)], found
    assert wording in found[0].message


ERRORS = [
    (forbid("true &&", "&& true"), 4, "syntax error: unexpected token `&&`"),
    (forbid("true", action='\naction == MCP::Action::"invoketool"'), 2, 'mean "invokeTool"?'),
    (forbid("true &&", 'action == MCP::Action::"getPromt"'), 4, 'unknown action "getPromt"; did'),
    (forbid('resource == MCP::Tol::"a"'), 3, 'type "MCP::Tol"; did you mean "MCP::Tool"?'),
    (forbid("true &&", "resource is Tool"), 4, 'entity type "Tool"; did you mean "MCP::Tool"?'),
    (
        rule("permit", "context.args.x > 5 &&", "resource.readonly"),
        4,
        'unknown attribute "readonly"; did you mean "readOnly"?',
    ),
    (forbid("resource has readonly"), 3, 'did you mean "readOnly"?'),
    (forbid("context.arg.x > 1"), 3, 'unknown attribute "arg"; did you mean "args"?'),
    (forbid("principal.levle > 1", action=REGISTER), 3, 'did you mean "level"?'),
    (
        f'@id("a") {forbid("true")}\n@reason("r")\n@id("a") {forbid("true")}',
        6,
        f'@id("a") is already used at {FILE}:1; rename one',
    ),
    (f'@id("a")\n@requireapproval("r") {rule("permit", "true")}', 2, 'mean "requireApproval"?'),
    (
        forbid("resource.readOnly", action="action"),
        3,
        'there is no "readOnly" on Server, Primordial, Resource, Prompt; narrow the scope, as with '
        f"`{CALL}`, or put `resource has readOnly &&` before it",
    ),
    (
        forbid('resource in MCP::Server::"a" &&', 'resource.name == "b"', action="action"),
        4,
        "raises an error on readResource, listResources, subscribeResource, which denies",
    ),
    (
        forbid('(resource has uri && resource.uri == "") ||', 'resource.uri == "a"'),
        4,
        'there is no "uri" on Tool',
    ),
    (
        forbid('context.request_time > datetime("2030-01-01")', action=REGISTER),
        3,
        'on register, which denies the request: the context has no "request_time"',
    ),
    (
        '@requireApproval("r") ' + rule("permit", "resource.destructive", action="action"),
        3,
        "which asks for approval",
    ),
    (forbid("context.args.x", action=REGISTER), 3, "no arguments; put `context.args has x &&`"),
    (forbid('resource.name.contains("a")'), 3, 'to search a string, write `like "*text*"`'),
    (forbid('resource.name in ["a"]'), 3, "`in` is for entities; write `[...].contains(value)`"),
    (forbid("context.request_time > 5"), 3, "`>` cannot take datetime and Long"),
    (forbid('context.request_time > datetime("May")'), 3, '"May" is not a valid datetime'),
    (forbid("resource.name"), 3, "a condition cannot take String; compare it with a value"),
    (forbid('resource.getTag("site") == "x"'), 3, "entities/ gives it no such tag"),
    (forbid("true &&", 'resource.name = "a" &&', "true"), 4, "Cedar; write `==` to compare"),
    (forbid("true", action='\naction = MCP::Action::"invokeTool"'), 2, "write `==`"),
    ('@id("a")\n@reason("b")\n' + rule("forbdi", "true"), 3, 'forbdi; did you mean "forbid"?'),
    (rule("deny", "true"), 1, "effect: deny; expected permit or forbid"),
    (forbid("true").replace("when", "wehn"), 2, 'wehn; did you mean "when"?'),
    (forbid("true").replace("resource", "\nresorce"), 2, 'resorce; did you mean "resource"?'),
    (forbid('"resorce" == "" &&', "resorce.readOnly &&", "true"), 4, 'did you mean "resource"?'),
    (forbid("context.args has main &&", "resource.name == main &&", "true"), 4, "variable: main"),
    (forbid("[1].contains(1) &&", "[1].contains() &&", "[1].contains(1)"), 4, "exactly 1 argument"),
    (forbid("true &&", "4 / 2 > 1 &&", "true"), 4, "division is not supported"),
    (forbid("true &&", 'resource.name == "\\d" &&', "true"), 4, "not a valid escape"),
    (forbid("true &&", "resource.name == 'a'"), 4, "put text in double quotes"),
    (forbid("true", "and true"), 4, "write `&&`"),
    (forbid("true &&", 'resource.name.startsWith("a")'), 4, 'write `like "text*"`'),
    *(
        (forbid("true &&", f"context.args.paths.all({inside})"), 4, "in entities/arguments.yaml")
        for inside in ('p, p like "a"', '"a"', "p => p")
    ),
    (forbid("true &&", 'resource.tool == "a"'), 4, 'attribute "tool"; did you mean "name"?'),
    (
        forbid("true", action='action == MCP::Action::"run"'),
        1,
        "the actions are register, invokeTool",
    ),
    ('@approver("operator")' + forbid("true"), 1, 'add @unlessApproved("why")'),
]
WARNINGS = [
    (
        rule("permit", "resource.readOnly", action="action"),
        3,
        'which permits nothing: there is no "readOnly" on Server',
    ),
    (
        forbid(
            'resource has name && resource.name == "a" &&', "resource.readOnly", action="action"
        ),
        4,
        "this rule can raise an error on register, invokePrimordial, getPrompt",
    ),
    (
        forbid("true &&", "context.args.amount > 5"),
        4,
        'the argument "amount" is read without `has`, so its absence raises an error, which denies '
        "the request; put `context.args has amount &&` before it",
    ),
    (forbid("context.args has a ||", "context.args.a"), 4, '"a" is read without `has`'),
    (forbid("context.args has a && context.args.a.b"), 3, "put `context.args.a has b &&`"),
    (forbid("principal.level < 2", action=REGISTER), 3, "put `principal has level &&`"),
    (
        forbid("context.args has x && context.args.x > 5 &&", 'context.args.x like "a*"'),
        4,
        "`like` cannot take Long",
    ),
    (forbid('resource.readOnly == "false"'), 3, "Bool and String are never equal"),
    (forbid('principal has badge && principal.badge == "a"'), 3, 'unknown attribute "badge"'),
    (forbid('principal.hasTag("sight")'), 3, 'no tag "sight"; did you mean "site"?'),
    (forbid('principal in MCP::Profile::"defualt"'), 3, 'profile "defualt"; did you mean'),
    (forbid("resource has category"), 3, "resource.category is never set here"),
    (
        '@requireApproval("r") '
        + rule("permit", "resource.readOnly == false")
        + "\n"
        + rule("permit", '!resource.readOnly && resource.name == "a"'),
        5,
        f"the approval rule at {FILE}:1 matches whenever it does; exempt these calls there",
    ),
    (
        rule("permit", HAS_PATH, 'context.args.path like "/work/*" &&', f"!({NO_DOTS})"),
        4,
        "declare `path: [path]` in entities/arguments.yaml, and write "
        '`context has path && context.path.within.contains("/work")`',
    ),
    *(
        (forbid(f"context.args has {name} &&", f'context.args.{name} like "{pattern}"'), 4, instead)
        for name, pattern, instead in [
            ("a", "*/.env", 'context.path.name == ".env"'),
            ("filePath", "*.PEM", 'context.path.extension == "pem"'),
            ("a", "https://*.acme.test/*", 'context.url.domains.contains("acme.test")'),
            ("a", "https://acme.test/*", 'context.url.host == "acme.test"'),
            ("a", "*@acme.test", 'context.email.domain == "acme.test"'),
            ("command", "git status*", 'context.command.prefixes.contains("git status")'),
        ]
    ),
    (forbid("context.args has a &&", 'context.args.a == ["b", "c"]'), 4, "may come in any order"),
    (forbid('resource.args != ["-y", "a"]', action=REGISTER), 3, "`resource.args` as a set"),
    (forbid("true &&", f'{TIME} < datetime("2020-01-02")'), 4, "dates passed on 2020-01-02"),
    (forbid(f'!(datetime("2020-01-02T10:00:00Z") < {TIME})'), 3, "can no longer match"),
    (forbid(f'[datetime("2020-12-25")].contains({TIME}.toDate())'), 3, "can no longer match"),
    ('@id("a")\n@rateLimit("5")' + forbid("true"), 2, "annotation @rateLimit does nothing; the"),
    ('@unlesApproved("a")' + forbid("true"), 1, 'did you mean "unlessApproved"?'),
    ('@unlessApproved("a")' + rule("permit", "true"), 1, "write @requireApproval"),
    (forbid('principal.getTag("home") == "x"'), 3, 'put `principal.hasTag("home") &&` before it'),
    (forbid("true &&", "context has path"), 4, "so `context has path` is never true"),
    ("// Nothing.", 0, "the policy has no rule"),
    (forbid(HAS_PATH, 'context.args.path == "/etc/passwd"'), 4, "a relative path"),
]
REGISTRY_WARNINGS = [
    (forbid('resource in MCP::Server::"file"'), 3, 'no server "file" is registered; did you mean'),
    (forbid("true &&", 'resource.server == "zzz"'), 4, "add it with `cedargate mcp add`"),
    (forbid('["pay",', '"raed"].contains(resource.name)'), 4, 'tool "raed"; did you mean "read"?'),
    (
        forbid('resource.server == "files" &&', 'resource == MCP::Tool::"pay"'),
        4,
        'no server that this rule covers has a tool "pay"',
    ),
    (
        forbid('resource.name == "pay" &&', "context.args has amont"),
        4,
        'no tool that this rule covers has an argument "amont"; did you mean "amount"?',
    ),
    (
        forbid('resource in MCP::Server::"files" &&', HAS_PATH, 'context.args.path == "a"'),
        4,
        'some tools that this rule covers have no argument "path": files/read_many (paths); test',
    ),
    (
        forbid('resource.name == "read" &&', HAS_PATH, "context.args.path > 5"),
        5,
        'by the schema of "files/read", `>` cannot take String and Long',
    ),
]
SOUND = [
    "permit (principal, action, resource);",
    "forbid (principal, action, resource is MCP::Tool) when { resource.readOnly };",
    'forbid (principal, action, resource == MCP::Tool::"pay") when { resource.readOnly };',
    *(
        forbid(condition, action="action")
        for condition in (
            "resource has readOnly && resource.readOnly",
            "!(resource is MCP::Tool) || resource.readOnly",
            "if resource is MCP::Tool then resource.readOnly else false",
            "(resource is MCP::Tool) == true && resource.readOnly",
            f"{CALL} && resource.readOnly",
            'action in [MCP::Action::"invokeTool"] && resource.readOnly',
            '[MCP::Action::"invokeTool"].contains(action) && resource.readOnly',
            'resource in [MCP::Tool::"pay"] && resource.readOnly',
            'action != MCP::Action::"register" && context.request_time > datetime("2030-01-01")',
            'principal in MCP::Profile::"default" && principal.agent == "a"',
            'context has request_time && context.request_time.toTime() > duration("9h")',
            "principal has level && principal.level > 1",
            'principal.hasTag("site") && principal.getTag("site") == "x"',
        )
    ),
    forbid('resource.name == "pay" && context has args.amount && context.args.amount > 5'),
    forbid('resource.name like "p*" && context.args has amount'),
    forbid('resource.server == "files" && (context.args has path || context.args has paths)'),
    forbid('resource.name == "read" &&', HAS_PATH, "ip(context.args.path).isLoopback()"),
    forbid('[1, "a"].contains(resource.name) || [].contains(1)').replace('"a"', '"pay"'),
    forbid('resource in MCP::Server::"new" && resource.type == "local-stdio"', action=REGISTER),
    forbid('principal.hasTag("given") && principal.getTag("given") == principal.user'),
    forbid('principal.repositories.contains("a/b")'),
    forbid(f'{TIME} > datetime("2020-01-01") && {TIME} < datetime("2999-01-01")'),
    forbid(f'{TIME} < datetime("2020-01-01") || resource.readOnly'),
    '@unlessApproved("r") @approver("operator")' + forbid("true") + rule("permit", "true"),
    '@requireApproval("r")' + rule("permit", "resource.destructive") + rule("permit", "true"),
]


@pytest.mark.parametrize(("text", "line", "wording"), ERRORS)
def test_errors(text, line, wording):
    assert_only(findings(text), "error", line, wording)


@pytest.mark.parametrize(("text", "line", "wording"), WARNINGS)
def test_warnings(text, line, wording):
    assert_only(findings(text), "warning", line, wording)


@pytest.mark.parametrize(("text", "line", "wording"), REGISTRY_WARNINGS)
def test_warnings_that_need_the_registry(text, line, wording):
    assert_only(findings(text, KNOWN), "warning", line, wording)
    assert findings(text) == []


@pytest.mark.parametrize("text", SOUND)
def test_sound_rules_have_no_finding(text):
    assert findings(text, KNOWN) == []


def test_a_server_that_was_never_listed_may_have_any_tool():
    assert findings(forbid('resource.name == "x"'), KNOWN | {"new": []}) == []


def test_mistakes_in_the_other_files_are_reported():
    more = {
        "entities/profiles.yaml": "ci:\n  servers:\n    - bnak\n",
        "policies/tests/a.yaml": "\ncasez: []\n",
    }
    assert list(map(str, findings(forbid("true"), KNOWN, **more))) == [
        'policies/tests/a.yaml:2: unknown key "casez"; did you mean "cases"?',
        'entities/profiles.yaml:3: warning: no server "bnak" is registered; did you mean "bank"?',
    ]


def on_kinds(arguments, condition, known=None):
    more = {"entities/arguments.yaml": arguments}
    return [str(one) for one in findings(forbid(condition), known, **more)]


@pytest.mark.parametrize(
    ("condition", "wording"),
    [
        ('context has path && context.path.nmae == "a"', ':3: context.path has no "nmae"; did you'),
        ('context.path.name == "a"', "put `context has path &&` before it"),
        ("context has url && context.url.ip.isLoopback()", "put `context.url has ip &&`"),
        ('context has url && context.url.port == "443"', "Long and String are never equal"),
        ('context has path && context.path.within.contains("/etc/")', 'did you mean "/etc"?'),
        ('context has path && [".PEM"].contains(context.path.extension)', 'did you mean "pem"?'),
        ('context has url && context.url.domains.contains("*.Acme.test")', 'mean "acme.test"?'),
        ('context has url && context.url.host == "*.a.test"', 'url.domains.contains("a.test")`?'),
        ('resource.server == "bank" && context has path', "is never true"),
        ('context.args has link && context.args.link like "*a*"', "; write `context has url &&"),
    ],
)
def test_mistakes_in_rules_on_kinds(condition, wording):
    (found,) = on_kinds("files/*: {path: [path], url: [link]}", condition)
    assert wording in found


@pytest.mark.parametrize(
    ("arguments", "wording"),
    [
        ("files/read: {path: path}", 'of "files", which look like paths: "paths" (read_many); '),
        ("files/*: {path: [path, paths, pth]}", ':1: warning: no tool that "files/*" matches has'),
        ("files/*: {path: [path, paths]}\nFiles/*: {url: a}", ':2: warning: "Files/*" matches no'),
        (
            "files/*: {path: [path, paths], dialect: mysql}",
            "`dialect` does nothing, since no `sql`",
        ),
        ("files/*: {path: [path, paths]}\nfiles/raed: {url: a}", 'did you mean "read"?'),
    ],
)
def test_declarations_are_compared_with_the_tools(arguments, wording):
    (found,) = on_kinds(arguments, "context has path", KNOWN)
    assert wording in found
    assert on_kinds("files/*: {path: [path, paths]}", "context has path", KNOWN) == []


def test_warnings_that_repeat_are_one_that_names_every_place():
    rules = [support.forbid(f"context.args.a{number} > 1") for number in range(15)]
    grouped, other = findings("\n".join([*rules, '@a("")' + support.permit()]))
    assert grouped.message.startswith('the argument "a0" is read without `has`')
    assert '[and 14 more like it: line 2 "a1", line 3 "a2", ' in grouped.message
    assert grouped.message.endswith('line 15 "a14"]')
    assert other.line == 16


def test_an_emptied_file_is_reported():
    (found,) = findings(forbid("true"), **{"policies/more.cedar": "\n"})
    assert str(found).startswith("policies/more.cedar: warning: this file is empty")


def test_the_starter_policy_has_no_finding():
    assert check_revision(read_folder(ROOT, Settings()), KNOWN).findings == []


def test_the_shared_cases_and_the_readme_load():
    groups = json.loads((ROOT / "tests/cases/decisions.json").read_text())["groups"]
    texts = [text for group in groups for text in group["policy"]]
    texts += re.findall(r"```cedar\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert [one for text in texts for one in check_revision({FILE: text}).errors] == []


ATOMS = st.sampled_from(
    [
        *("resource.readOnly", "resource has readOnly", "resource is MCP::Tool", CALL),
        *('resource.name == "t"', "resource has name", 'resource.uri like "*"', "resource.name"),
        *("context.args has x", "context.args.x > 1", 'principal.agent == ""', "false"),
    ]
)
CONDITIONS = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.builds("!({})".format, inner),
        st.builds("({} && {})".format, inner, inner),
        st.builds("({} || {})".format, inner, inner),
        st.builds("(if {} then {} else {})".format, inner, inner, inner),
    ),
    max_leaves=5,
)
RESOURCES = {
    "invokeTool": support.tool(),
    "getPrompt": vocabulary.prompt(support.SERVER, "p"),
    "readResource": vocabulary.resource(support.SERVER, "a:b"),
}


@settings(max_examples=300, derandomize=True, deadline=None)
@given(CONDITIONS, st.sampled_from(list(RESOURCES)), st.sampled_from([{}, {"x": 2}]))
def test_cedar_raises_where_an_error_is_reported_and_not_where_nothing_is(test, action, arguments):
    text = support.forbid(test, action)
    found = check_revision({FILE: text}).findings
    request = Request(support.SANDBOX, action, RESOURCES[action], arguments, None)
    raised = bool(decide(support.policy_of(text, support.permit(action=action)), request).errors)
    if any(finding.severity == "error" for finding in found):
        assert raised
    elif not found:
        assert not raised
