"""Explanations, the matrix and test cases: in the console, the API and the command line."""

import html
import json
import re
from types import SimpleNamespace

import pytest

from tests.console.support import MARKUP, value_of
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.policy.support import approve, forbid, track

CARD = "4111 1111 1111 1111"
SECRET = "a-stored-secret-value"
PAY = {"type": "object", "properties": {"amount": {"type": "number"}, "memo": {"type": "string"}}}
RULES = ALLOW_ALL + "\n".join(
    [
        """@id("cap") @reason("too much")
forbid (principal, action == MCP::Action::"invokeTool", resource)
when { resource.name == "pay" && context.args has amount }
when { context.args.amount < 0 || context.args.amount > 100 }
unless { principal in MCP::Team::"ops" };""",
        '@id("no-wipe") ' + forbid('resource.name == "wipe"'),
        '@id("ask") ' + approve('resource.name == "write"'),
        '@id("no-find") ' + forbid('resource.name == "mcp-find"', "invokePrimordial"),
        '@id("no-docs") ' + forbid('resource.uri like "docs:*"', "readResource"),
        '@id("no-greet") ' + forbid('resource.name == "greet"', "getPrompt"),
        '@id("no-cards") ' + forbid('context.found.contains("card")', "receiveResult"),
        '@id("no-evil") ' + forbid('resource.name == "evil"', "register"),
        '@id("no-root") ' + forbid('resource.name == "root"', "createSandbox"),
        track('@track("pings") @per("sandbox")', 'resource.name == "ping"'),
        '@id("once") ' + forbid('resource.name == "ping" && context.past.pings.count >= 1'),
    ]
)
FILES = {
    "policies/test.cedar": RULES,
    "entities/profiles.yaml": """
open: {record_arguments: true}
trial: {enforcement: audit}
narrow: {enforcement: audit, servers: [other]}
""",
}


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def box(name, page):
    return html.unescape(re.search(rf'<textarea id="{name}"[^>]*>(.*?)</textarea>', page, re.S)[1])


@pytest.fixture(scope="module")
def denied(gateway, make_server):
    """By what it is of, the id of a record. `client` is that of the sandbox "plain"."""
    gateway.api("PUT", "/policy", {"files": FILES})
    gateway.api("PUT", "/secrets/mcp:shop:key", {"value": SECRET})
    shop = make_server(
        tool("pay", inputSchema=PAY),
        *map(tool, ("wipe", "write", "echo", "ping")),
        resources=[{"uri": "docs://a", "name": "a"}],
        prompts=[{"name": "greet"}],
    )
    gateway.add_server(shop, name="shop")
    gateway.add_server(make_server(tool("pay", inputSchema=PAY)), name="old")
    gateway.create_sandbox(name="narrow", profile="narrow")
    idle = gateway.create_sandbox(name="idle").client()
    kept = gateway.create_sandbox("shop", name="kept", profile="open", user="ann").client()
    plain = gateway.create_sandbox("shop", name="plain").client()
    gone = gateway.create_sandbox("shop", name="gone", profile="open").client()
    of_old = gateway.create_sandbox("old", name="of-old", profile="open").client()

    def last(action_type, _=None):
        return gateway.records(action_type)[-1]["audit_event_id"]

    kept.call("ping")
    evil = {"name": "evil"} | shop.spec()
    found = SimpleNamespace(
        values=kept.call("pay", {"amount": 500.5, "memo": MARKUP}).denial["id"],
        secret=kept.call("pay", {"amount": 500, "memo": SECRET}).denial["id"],
        keys=plain.call("pay", {"amount": 500}).denial["id"],
        unread_keys=plain.call("wipe", {"disk": "a"}).denial["id"],
        approval=kept.call("write").denial["approval_id"],
        tracked=kept.call("ping").denial["id"],
        built_in=idle.call("mcp-find", {"query": "a"}).denial["id"],
        result=last("result_delivery", kept.call("echo", {"text": CARD})),
        resource=last("resource_read", kept.request("resources/read", {"uri": "docs://a"})),
        prompt=last("prompt", kept.request("prompts/get", {"name": "greet"})),
        unknown=last("tool_invocation", idle.call("wipe")),
        registration=last("server_registration", gateway.admin.post("/servers", json=evil)),
        sandbox_gone=gone.call("pay", {"amount": 500}).denial["id"],
        server_gone=of_old.call("pay", {"amount": 500}).denial["id"],
        client=plain,
        no_call=last("policy_sync"),
    )
    gateway.admin.post("/sandboxes", json={"name": "root"})
    found.creation = gateway.records(decision="deny")[-1]["audit_event_id"]
    gateway.api("DELETE", "/sandboxes/gone")
    gateway.create_sandbox("shop", name="gone", teams=["ops"])
    gateway.api("DELETE", "/servers/old")
    return found


def explained(visitor, sandbox, name, **fields):
    return visitor.post("/policy/explain", sandbox=sandbox, tool=name, **fields).text


def test_a_call_that_no_rule_is_asked_about_is_denied_with_its_cause(gateway, visitor, denied):
    def assert_denied(sandbox, cause):
        page = explained(admin, sandbox, "shop/echo")
        assert 'badge bad">deny' in page and ">allow<" not in page and cause in text_of(page)
        assert "only records it" not in page
        found = gateway.api("POST", "/policy/explain", {"sandbox": sandbox, "tool": "shop/echo"})
        assert (found["decision"]["outcome"], found["by_rules"]["outcome"]) == ("deny", "allow")

    admin = visitor("admin")
    assert_denied("narrow", 'profile "narrow" does not admit server "shop"')
    assert_denied("idle", 'server "shop" is not attached')
    freeze = gateway.api("POST", "/freezes", {"sandbox": "plain", "reason": "a drill"})
    assert_denied("plain", "outside the rules")
    stopped = denied.client.call("echo").denial["id"]
    assert "a freeze stopped it" in admin.read(f"/policy/explain?record={stopped}")
    gateway.api("DELETE", f"/freezes/{freeze['id']}")
    gateway.api("PATCH", "/servers/shop", {"enabled": False})
    assert_denied("plain", 'server "shop" is disabled')
    gateway.api("PATCH", "/servers/shop", {"enabled": True})
    shown = gateway.cli("policy", "explain", "shop:echo", "--sandbox", "narrow").stdout
    assert re.search(r"Decision: +deny\n", shown)


def test_a_forbid_shows_its_text_and_the_tests_that_decided(visitor, denied):
    page = explained(visitor("auditor"), "plain", "shop:pay", arguments='{"amount": 500}')
    shown = text_of(page)
    assert '@id("cap") @reason("too much") forbid (principal' in shown
    assert "context.args.amount > 100 is true" in shown
    assert 'principal in MCP::Team::"ops" is false' in shown
    assert "amount < 0 is" not in shown and "Every condition" not in shown
    assert "data-draft" in page


def test_the_matrix_marks_each_cell_that_is_not_enforced(gateway, visitor, denied):
    rows = {row["tool"]: row["cells"] for row in gateway.api("GET", "/policy/matrix")["rows"]}
    assert [name for name, cell in rows["shop/wipe"].items() if not cell["enforced"]] == ["trial"]
    page = text_of(visitor("auditor").read("/policy/matrix?tool=shop:wi"))
    assert "shop/wipe" in page and "1 tool." in page
    assert page.count("denied no-wipe Not enforced") == 1


def test_an_unreviewed_tool_is_said_to_be(gateway, make_server, denied):
    server = gateway.add_server(script := make_server(tool("one")))
    script.configure(tools=[tool("one"), tool("two")])
    gateway.api("GET", f"/servers/{server}/changes", fresh=True)
    call = {"sandbox": gateway.create_sandbox(server).name, "tool": f"{server}/two"}
    assert "not a reviewed one" in gateway.api("POST", "/policy/explain", call)["notes"][0]


def test_a_record_is_explained_with_the_form_filled(visitor, denied):
    page = visitor("auditor").read(f"/policy/explain?record={denied.values}")
    assert "Decided by cap" in text_of(page) and "Note:" not in page and "<img src=x" not in page
    assert (value_of("sandbox", page), value_of("tool", page)) == ("kept", "shop/pay")
    assert json.loads(box("arguments", page)) == {"amount": 500.5, "memo": MARKUP}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("keys", ["not recorded: amount; a profile", "differs from", '@id("cap")']),
        ("secret", ["not recorded: memo; they held a secret", "Decided by cap"]),
        ("approval", ["Today:", "Decided by ask"]),
        ("built_in", ["Decided by no-find"]),
        ("result", ["the log holds no result", "As of then", "Decided by no-cards"]),
        ("resource", ["shop/docs://a", "Decided by no-docs"]),
        ("prompt", ["shop/greet", "Decided by no-greet"]),
        ("registration", ["evil (register)", "Decided by no-evil"]),
        ("creation", ["root (createSandbox)", "Decided by no-root"]),
        ("unknown", ["refused before the rules", 'server "shop" is not attached']),
        ("sandbox_gone", ['sandbox "gone" was removed', "As of then", "Decided by cap"]),
        ("server_gone", ["no longer has the tool old/pay", "Decided by cap"]),
        ("no_call", ["policy_sync is not a decision on a call"]),
    ],
)
def test_each_kind_of_record_is_explained(visitor, denied, kind, expected):
    page = visitor("auditor").read(f"/policy/explain?record={getattr(denied, kind)}")
    assert [one for one in expected if one not in text_of(page)] == []
    assert SECRET not in page and 'badge good">allow' not in page


def test_a_record_of_any_type_gets_an_answer(gateway, denied):
    denied.client.tools()
    denied.client.request("resources/subscribe", {"uri": "docs://a"})
    gateway.api("POST", "/audit/checkpoint")
    for kind, record in {one["action_type"]: one for one in gateway.records()}.items():
        found = gateway.api("GET", "/policy/explain", record=record["seq"], then=True)
        assert (found["explanation"] or found["notes"]) and not found["difference"], kind


def test_todays_answer_may_differ(gateway, visitor, denied):
    auditor, path = visitor("auditor"), f"/policy/explain?record={denied.values}"
    gateway.api("PUT", "/policy", {"files": FILES | {"policies/test.cedar": ALLOW_ALL}})
    try:
        today, then = auditor.read(path), auditor.read(f"{path}&then=1")
        case = auditor.read(f"/policy/test-case?record={denied.values}")
        shown = gateway.cli("policy", "explain", "--record", denied.values).stdout
    finally:
        gateway.api("PUT", "/policy", {"files": FILES})
    for text in (text_of(today), shown):
        assert "differs from the recorded one (deny by cap); the policy has changed" in text
    assert "then=1" in today and "--then" in shown
    assert "Decided by cap" in text_of(then) and "differs" not in then and value_of("at", then)
    assert "It fails under the revision in force: expected deny by cap" in text_of(case)


def test_cases_pass_under_policy_test(gateway, denied, tmp_path):
    def case(kind):
        return gateway.api("GET", "/policy/test-case", record=getattr(denied, kind))

    kinds = vars(denied).keys() - {"keys", "result", "unknown", "no_call", "client"}
    cases = {kind: case(kind) for kind in kinds}
    assert {kind: one["to_do"] for kind, one in cases.items() if one["to_do"]} == {}
    files = FILES | {one["path"]: one["text"] for one in cases.values()}
    for kind, to_do, value in (("keys", "not recorded: amount", "500"), ("result", "card", CARD)):
        found = case(kind)
        assert to_do in found["to_do"][0]
        files[found["path"]] = found["text"].replace('!fill-in ""', value)
        unfilled = {"files": FILES | {found["path"]: found["text"]}}
        assert "write a value in place of" in gateway.admin.put("/policy", json=unfilled).text
    printed = gateway.cli("policy", "explain", "--record", denied.values, "--test-case").stdout
    assert printed == cases["values"]["text"]
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
        assert SECRET not in text
    assert f"{len(kinds) + 2} passed" in gateway.cli("policy", "test", tmp_path).stdout


def test_a_case_goes_to_the_editor_with_every_file(gateway, visitor, denied):
    admin, path = visitor("admin"), f"/policy/test-case?record={denied.values}"
    assert 'action="/policy/edit"' not in visitor("auditor").read(path)
    page = admin.read(path)
    paths, texts = (
        list(map(html.unescape, re.findall(rf'name="{name}" value="([^"]*)"', page)))
        for name in ("path", "text")
    )
    assert paths[:-1] == list(FILES) and paths[-1].startswith("policies/tests/record-")
    assert "<img src=x" not in page
    preview = admin.post(
        "/policy/edit", revision=value_of("revision", page), path=paths, text=texts
    )
    assert preview.status_code == 200 and 'name="apply"' in preview.text


def test_a_record_with_no_case_says_why(gateway, visitor, denied):
    auditor = visitor("auditor")
    for record, cause in (
        (denied.unknown, "refused before the rules were asked"),
        (denied.no_call, "not a decision on a call"),
        ("999999", "log has no record"),
    ):
        page = auditor.get(f"/policy/test-case?record={record}")
        assert page.is_client_error and cause in page.text
    assert auditor.get("/policy/explain?record=nonsense").status_code == 404
    mixed = gateway.cli("policy", "explain", "shop/pay", "--record", "1", status=2)
    assert "the record gives the call" in mixed.stderr


def test_records_need_the_permission_to_read_the_log(visitor, denied):
    operator = visitor("operator")
    for path in ("/policy/explain", "/policy/test-case"):
        page = operator.get(f"{path}?record={denied.values}")
        assert page.status_code == 403 and "audit.read" in page.text


def test_the_editor_puts_a_slip_on_its_line(gateway, visitor, denied):
    revision = gateway.api("GET", "/policy")["revision"]
    text = RULES.replace('"pay" &&', '"pay &&')
    page = visitor("admin").post(
        "/policy/edit", revision=revision, path="policies/a.cedar", text=text
    )
    assert re.search(r'\b4\b.{0,40}a quote \("\) is missing', text_of(page.text))


def test_mcp_commands_take_a_tool_with_its_server(gateway, denied):
    assert gateway.cli_json("mcp", "inspect", "shop:pay")["name"] == "pay"
    done = gateway.cli_json("mcp", "exempt", "shop/pay", "/inputSchema/type")
    assert done["exempt"] == {"pay": ["/inputSchema/type"]}
