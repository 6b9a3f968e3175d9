"""Calls are made, a policy is drafted and applied, and the calls are made again."""

import pytest

from gateway import clock
from tests.content.made_up import aws_key
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.history.support import moment
from tests.suggestions.support import PROFILES, WATCHED, outcome, suggest

KEY = aws_key()
RECORDED = "{record_arguments: true}"
TEXT, TEXTS = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
ON_TOOLS = '(principal, action == MCP::Action::"invokeTool", resource)'
IS_LARGE = "context.args has amount && context.args.amount > 5"
ODD = 'a"b\\c*\n// x\u202e\x1b[31m: #{'


def taking(name, does="echo", **properties):
    return tool(name, does, inputSchema={"type": "object", "properties": properties})


TOOLS = (
    taking("read", path=TEXT),
    taking("write", path=TEXT, content=TEXT),
    taking("broken", "fail", path=TEXT),
    taking("grep", directory=TEXT, pattern=TEXT),
    taking("fetch", url=TEXT),
    taking("send", to=TEXTS, cc=TEXT, body=TEXT),
    taking("run", command=TEXT),
    taking("spawn", command=TEXTS),
    taking("pay", amount={"type": "integer"}),
    tool("ask", "ask"),
    tool(ODD),
)


@pytest.fixture(scope="module")
def script(make_server):
    return make_server(
        *TOOLS,
        http=True,
        prompts=[{"name": "greet"}, {"name": "scold"}],
        resourceTemplates=[{"name": "note", "uriTemplate": "note://{+name}"}],
        results={"resources/read": {"contents": []}, "prompts/get": {"messages": []}},
    )


@pytest.fixture(scope="module")
def server(gateway, script):
    gateway.apply_policy(ALLOW_ALL)
    return gateway.add_server(script, name="app")


class Day:
    """One sandbox's calls under a policy, and then under the draft."""

    def __init__(self, gateway, folder, rules, profile, files=None, **options):
        gateway.apply_policy(rules, {PROFILES: f"coder: {profile}\nidle: {{}}"} | (files or {}))
        self.gateway, self.folder, self.since = gateway, folder, clock.timestamp()
        self.client = gateway.create_sandbox("app", profile="coder").client(**options)

    def call(self, name, **arguments):
        return outcome(self.client.call(name, arguments))

    def answer(self, verb, name, **arguments):
        approval = self.client.call(name, arguments).denial["approval_id"]
        self.gateway.api("POST", f"/approvals/{approval}/{verb}")
        return self.call(name, **arguments)

    def may(self, method, **params):
        return "result" in self.client.request(method, params).message

    def apply_draft(self):
        drafted = suggest(self.gateway, self.folder, "--since", self.since)
        self.gateway.cli("policy", "apply", self.folder)
        return drafted


@pytest.fixture
def start(gateway, server, tmp_path):
    def start_day(rules=ALLOW_ALL, profile=RECORDED, files=None, **options):
        return Day(gateway, tmp_path / "draft", rules, profile, files, **options)

    return start_day


def test_each_kind_is_narrowed_to_what_was_used_and_nothing_else_is_kept(start):
    day = start()
    done = [
        ("write", {"path": "/srv/work/a.txt", "content": "private-1"}),
        ("read", {"path": "/etc/motd.txt"}),
        ("grep", {"pattern": "private-2"}),
        ("grep", {"directory": "/srv/site.test"}),
        ("fetch", {"url": f"https://Docs.acme.test/private-3?key={KEY}"}),
        ("fetch", {"url": "http://[::1]:8080/"}),
        ("send", {"to": ["Ann <private-4@acme.test>"], "body": "private-5"}),
        ("run", {"command": "git log --oneline private-6 | wc -l; git --version"}),
        ("run", {"command": "mysql -pprivate-7"}),
        ("spawn", {"command": ["echo", "private-8"]}),
    ]
    assert {day.call(name, **given) for name, given in done} == {"allow"}

    drafted = day.apply_draft()

    assert "private" not in drafted.text() and KEY not in drafted.text()
    assert 'the flags of "mysql" are not limited' in drafted.comments
    done += [("write", {"path": "/srv/work/b/c.txt"}), ("send", {"cc": "bob@acme.test"})]
    assert {day.call(name, **given) for name, given in done} == {"allow"}
    for name, given in [
        ("write", {"path": "/srv/other/a.txt"}),
        ("write", {}),
        ("read", {"path": "/etc/shadow"}),
        ("read", {"path": "/srv/work/a.txt"}),
        ("grep", {"directory": "/srv"}),
        ("fetch", {"url": "https://acme.test/"}),
        ("fetch", {"url": "http://docs.acme.test/"}),
        ("send", {"to": ["ann@acme.test"], "cc": "x@other.test"}),
        ("run", {"command": "git push"}),
        ("run", {"command": "git log --output=a"}),
        ("run", {"command": "git log; rm a"}),
        ("spawn", {"command": ["rm", "a"]}),
        ("pay", {"amount": 1}),
    ]:
        assert day.call(name, **given) == "deny", (name, given)


def test_values_that_are_masked_or_unusable_are_not_limited_and_it_says_so(start):
    day = start()
    done = [
        ("fetch", {"url": KEY}),
        ("run", {"command": "echo $HOME"}),
        ("read", {"path": "a.txt"}),
    ]
    for name, given in [*done, ("grep", {})]:
        day.call(name, **given)

    drafted = day.apply_draft()

    assert 'its hosts are not limited, since argument "url" was masked' in drafted.comments
    assert "holds a variable" in drafted.comments and "is a relative path" in drafted.comments
    assert 'the paths of "app/read"' in drafted.output
    assert {day.call(name, **given) for name, given in done} == {"allow"}
    assert (day.call("grep"), day.call("grep", directory="/")) == ("allow", "deny")


def test_without_recorded_values_it_names_tools_and_warns_of_refusals_like_them(start):
    day = start(f'{ALLOW_ALL}@id("cap") forbid {ON_TOOLS} when {{ {IS_LARGE} }};', "{}")
    day.call("read", path="/srv/work/a.txt")
    assert (day.call("pay", amount=1), day.call("pay", amount=9)) == ("allow", "deny")

    drafted = day.apply_draft()

    assert "its paths are not limited, since its arguments were not recorded" in drafted.comments
    assert '"pay": this rule may permit calls that were refused' in drafted.comments
    assert 'the draft may permit them: "app/pay"' in drafted.output
    assert 'forbids: "cap"' in drafted.output
    assert (day.call("read", path="/b"), day.call("write", path="/b")) == ("allow", "deny")


def test_refused_calls_are_listed_and_approvals_are_still_needed(start):
    rules = f"""{ALLOW_ALL}
    @id("no-keys") forbid {ON_TOOLS} when {{ context has path && context.path.extension == "pem" }};
    @id("outside") @unlessApproved("a") @approver("operator") forbid {ON_TOOLS}
    when {{ context has email && context.email.domain != "acme.test" }};
    @id("ask") @unlessApproved("b") forbid {ON_TOOLS} when {{
      ["run", "fetch"].contains(resource.name) || {IS_LARGE} ||
      context has path && context.path.name == "Makefile" }};"""
    kinds = {"entities/arguments.yaml": "app/write: {path: [path]}\napp/send: {email: [to, cc]}"}
    day = start(rules, files=kinds)
    day.call("write", path="/srv/work/a.txt")
    day.call("write", path="/srv/work/key.pem")
    day.answer("approve", "write", path="/srv/work/Makefile")
    day.call("send", to=["ann@acme.test"])
    day.answer("approve", "send", to=["ann@acme.test", "x@partner.test"])
    assert day.answer("deny", "send", to=["x@other.test"]) == "deny"
    day.call("pay", amount=1)
    day.answer("approve", "pay", amount=9)
    day.call("run", command="ls")
    assert not day.may("tools/call", name="no-such-tool")

    drafted = day.apply_draft()

    for line in (
        '"write": rule "no-keys" denies it (1 call: "/srv/work/key.pem")',
        '"send": approval was declined (1 call: "other.test")',
        '"run": rule "ask" asks for approval, and got none (1 call: "ls")',
        'names nothing that the sandbox has (1 call: "no-such-tool")',
    ):
        assert line in drafted.comments
    assert "lists 4 refused calls" in drafted.output and "may permit" not in drafted.output
    assert drafted.text().count('@approver("operator")') == 1
    assert [
        day.call("write", path="/srv/work/b.txt"),
        day.call("write", path="/srv/work/key.pem"),
        day.call("write", path="/srv/work/Makefile"),
        day.call("send", to=["bob@acme.test"]),
        day.call("send", to=["y@partner.test"]),
        day.call("send", to=["x@other.test"]),
        day.call("pay", amount=9),
        day.call("run", command="ls"),
    ] == ["allow", "deny", "approval", "allow", "approval", "deny", "approval", "deny"]


def test_audit_mode_is_marked_and_every_action_gets_a_rule(start):
    answers = {"sampling/createMessage": lambda _: {}, "roots/list": lambda _: {"roots": []}}
    options = {"capabilities": {"sampling": {}, "roots": {}}, "answers": answers}
    day = start(f'@id("none") forbid {ON_TOOLS};', WATCHED, **options)

    def use_all():
        for method in answers:
            assert '"result"' in day.client.call("ask", {"method": method, "params": {}}).text
        assert day.may("prompts/get", name="greet")
        assert day.may("resources/read", uri="note://a/*?key=private")
        assert day.may("resources/subscribe", uri="note://b")
        return day.client.call("mcp-exec", {"name": "broken", "arguments": {"path": "/a/b/c.d"}})

    use_all()
    day.call("broken", path="~/a")
    day.gateway.records()  # Waits for the outcomes.

    drafted = day.apply_draft()

    assert (
        'rule "none" denies it, but audit mode let it through (1 call: "/a/b/c.d")'
        in drafted.comments
    )
    assert 'the server answered with an error (1 call: "/a/b/c.d")' in drafted.comments
    assert "ran only because of audit mode" in drafted.output
    assert "private" not in drafted.text()
    assert outcome(use_all()) == "allow"
    assert '"broken": an argument is unusable' in drafted.comments
    assert day.call("broken", path="/a/b/other.d") == "deny"
    assert not day.may("prompts/get", name="scold")
    assert not day.may("resources/read", uri="note://a/b?key=1")
    assert day.call("code-mode", tools=["ask"]) == "deny"


def test_names_and_values_stay_text(start):
    day = start()
    (name,) = (name for name in day.client.tools() if name.startswith("a") and name != "ask")
    folder = '/srv/"]) || true; // #: {\u202e\u2028x'
    day.call(name)
    day.call("write", path=f"{folder}/a.txt")
    day.call("spawn", command=["1e3"])
    day.call("spawn", command=["a\nb'"])
    day.may("tools/call", name=f"\n{ALLOW_ALL}")

    drafted = day.apply_draft()

    assert all(line.isprintable() for line in (drafted.text() + drafted.output).split("\n"))
    assert (day.call(name), day.call("write", path=f"{folder}/b")) == ("allow", "allow")
    assert day.call("spawn", command=["a\nb'"]) == "allow"
    assert (day.call("pay"), day.call("write", path="/srv/a")) == ("deny", "deny")


def test_a_changed_tool_stays_forbidden_and_one_that_is_gone_is_left_out(start, make_server):
    day = start()
    script = make_server(tool("old"))
    other, gone = day.gateway.add_server(script), day.gateway.add_server(make_server(tool("x")))
    script.configure(tools=[tool("old"), tool("new")])
    day.gateway.api("GET", f"/servers/{other}/changes", fresh=True)
    day.client = day.gateway.create_sandbox(other, gone, profile="coder").client()
    assert {day.call(name) for name in ("old", "new", "x")} == {"allow"}
    day.gateway.api("DELETE", f"/servers/{gone}")

    drafted = day.apply_draft()

    assert '"x": the server is no longer registered (1 call)' in drafted.comments
    assert f'"{other}/new" ran while it was not reviewed' in drafted.comments
    assert day.call("new") == "allow"
    old = {"sandbox": day.gateway.create_sandbox(other, profile="coder").name}
    script.configure(tools=[tool("old", description="changed"), tool("new")])
    day.gateway.api("GET", f"/servers/{other}/changes", fresh=True)
    explained = day.gateway.api("POST", "/policy/explain", old | {"tool": f"{other}/old"})
    assert explained["decision"]["rules"] == ["coder/unreviewed-tools"]


def test_names_that_arguments_yaml_cannot_spell_give_a_clean_draft(start, make_server):
    day = start(files={"entities/arguments.yaml": '"*": {path: [path], sql: [q], dialect: duckdb}'})
    odd = taking("a*", path=TEXT), taking("b ", path=TEXT), taking("c", **{"paths[]": TEXT})
    server = day.gateway.add_server(make_server(*odd, tool("free")))
    day.client = day.gateway.create_sandbox(server, profile="coder").client()
    starred = next(name for name in day.client.tools() if name.startswith("a"))
    for name in (starred, "free"):
        day.call(name, path="/srv/work/a.txt")

    drafted = day.apply_draft()

    assert '"free": no rule limits "path"' in drafted.comments
    assert [day.call(starred, path=one) for one in ("/srv/work/b", "/srv/b")] == ["allow", "deny"]


def test_a_path_that_the_server_refused_stands_only_for_itself(start):
    day, tried = start(), ["/", "/srv/work"]
    for path in (*tried, "/srv/*", "/" + "x" * 600, f"/{KEY}"):
        day.call("broken", path=path)
    day.gateway.records()  # Waits for the outcomes.

    assert "3 calls ran and got no permit" in day.apply_draft().output

    assert {day.call("broken", path=path) for path in tried} == {"allow"}
    assert {day.call("broken", path=path) for path in ("/etc", "/srv/work/a")} == {"deny"}


def test_register_is_permitted_for_stored_changes_and_servers_that_take_tags(
    start, make_server, tmp_path
):
    day, spec, work = start(), make_server(tool("a")).spec(), str(tmp_path.resolve())
    gateway = day.gateway
    gateway.add_server(name="tagged", plain_env={"W": "${tag:w}"}, tag_roots={"w": work}, **spec)

    def new_client():
        return gateway.create_sandbox("tagged", profile="coder", tags={"w": work}).client()

    day.client = new_client()
    day.call("a")
    day.since = moment()
    day.call("a")
    gateway.add_server(name="stored", **spec)
    assert gateway.admin.post("/servers", json={"name": "failed", "command": "false"}).is_error

    drafted = day.apply_draft()

    assert "for 1 call." in drafted.output and 'edited but "stored", "tagged".' in drafted.output
    assert not new_client().call("a").result.get("isError")
