"""Forms, posted as a browser without scripts would."""

import html
import re
from contextlib import closing

import pytest

from tests.console.support import POLICY, Visitor, value_of
from tests.gate.support import CAPABLE
from tests.harness.scripted import tool
from tests.harness.support import unique
from tests.oauth.provider import MARKER, Provider, consent


@pytest.fixture
def admin(gateway, visitor):
    gateway.apply_policy(POLICY)
    return visitor("admin")


def status(gateway, name):
    return gateway.api("GET", f"/servers/{name}")["status"]


def marked(page):
    return set(re.findall(r'name="(\w+)"[^>]* aria-invalid', page.text))


def test_an_empty_gateway_shows_how_to_begin_and_a_followed_policy_is_read_only(
    make_gateway, tmp_path
):
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/main.cedar").write_text(POLICY)
    gateway = make_gateway().start("--config", tmp_path)
    revision = gateway.api("GET", "/policy")["revision"]
    admin = Visitor(gateway)
    with closing(admin.http):
        admin.sign_in(gateway.owner_token)
        assert "Get started" in admin.read("/")
        shown = admin.get("/policy/edit", follow_redirects=True).text
        assert "read-only here" in shown and "it moves money" in shown and "<textarea" not in shown
        for path in ("/policy/edit", f"/policy/revisions/{revision}"):
            refusal = admin.post(path, revision=revision, path="policies/a.cedar", text="")
            assert refusal.status_code == 409 and "follows" in refusal.text


@pytest.mark.parametrize(
    ("mistake", "field"),
    [
        ({"name": "two words"}, "name"),
        ({"url": ""}, "url"),
        ({"url": "ftp://127.0.0.1/"}, "url"),
        ({"scope": "selected", "repos": " "}, "repos"),
        ({"scope": "selected", "repos": "no-owner"}, "repos"),
        ({"headers_name": "a b", "headers_value": "x"}, "headers_name"),
        ({"headers_name": "Key", "headers_value": ""}, "headers_name"),
        ({"kind": "local", "command": ""}, "command"),
        ({"kind": "local", "command": "no-such-program"}, "command"),
        ({"kind": "local", "command": "true", "read_folders": "/no/such"}, "read_folders"),
        ({"kind": "local", "command": "true", "allowed_hosts": "http://a"}, "allowed_hosts"),
        ({"kind": "local", "command": "true", "tag_roots": "/srv"}, "tag_roots"),
    ],
)
def test_a_bad_server_form_marks_the_field(admin, make_server, mistake, field):
    url = make_server(tool("a"), http=True).url
    good = {"name": unique("s"), "kind": "remote", "url": url, "description": "typed"}
    page = admin.post("/add-server", **good | mistake)
    assert marked(page) == {field} and "\ntyped</textarea>" in page.text


def test_an_edit_keeps_replaces_and_removes_stored_headers(gateway, admin, make_server):
    script = make_server(tool("a"), http=True)
    stored = {"Kept": "one", "Replaced": "two", "Removed": "3"}
    name = gateway.add_server(script, headers=stored, timeout=7)
    rows = {"headers_name": ["Kept", "Replaced"], "headers_value": ["", "new"]}
    scope = {"scope": "selected", "repos": "acme/shop\r\n\r\nacme/site"}
    admin.post(f"/servers/{name}/edit", revision=1, kind="remote", url=script.url, **rows, **scope)

    gateway.create_sandbox(name, repos=["acme/site"]).client().call("a")
    sent = {key.lower(): value for key, value in dict(script.journal()[-1]["headers"]).items()}
    assert (sent["kept"], sent["replaced"], sent.get("removed")) == ("one", "new", None)
    saved = gateway.api("GET", f"/servers/{name}")
    assert (saved["repos"], saved["timeout"]) == (["acme/shop", "acme/site"], 7)


def test_a_credential_in_a_plain_header_is_refused_and_not_sent_back(admin, make_server):
    url = make_server(tool("a"), http=True).url
    names, values = ["X-Tenant", "Authorization"], ["acme", "Bearer marker"]
    rows = {"plain_headers_name": names, "plain_headers_value": values}
    page = admin.post("/add-server", name=unique("s"), kind="remote", url=url, **rows)
    assert marked(page) == {"plain_headers_name"}
    assert value_of("plain_headers_value", page.text) == "acme" and "marker" not in page.text


def test_set_a_missing_secret(gateway, admin, make_server):
    name = gateway.add_server(make_server(tool("a"), http=True), headers={"Key": "${key}"})
    assert f'href="/servers/{name}"' in admin.read("/")
    admin.post(f"/servers/{name}/secret", secret="key", value="marker-typed")
    page = admin.read(f"/servers/{name}")
    assert ">present<" in page and "marker-typed" not in page
    assert status(gateway, name) == "ready"


def test_authorize_a_server(gateway, admin):
    with closing(Provider()) as provider:
        name = gateway.add_server(url=provider.url)
        offer = admin.read(admin.post(f"/servers/{name}/authorize").headers["location"])
        callback = consent(html.unescape(re.search(r'href="(http[^"]+)"', offer)[1]))
        page = admin.get(callback, follow_redirects=True).text

        assert f"{name} is authorized" in page and "whoami" in page and MARKER not in page
        assert gateway.create_sandbox(name).client().call("whoami").text == provider.user
        assert admin.get(callback).is_client_error


def test_accept_covers_only_the_diff_that_was_shown(gateway, admin, make_server):
    def change_to(description):
        script.configure(tools=[tool("search", description=description)])
        gateway.api("GET", f"/servers/{name}/changes", fresh=True)
        return admin.read(f"/servers/{name}")

    script = make_server(tool("search", description="first"))
    name = gateway.add_server(script)
    shown, newer = change_to("second"), change_to("third")
    assert re.search(r'class="removed">[^<]*first.*class="added">[^<]*second', shown)

    assert (
        admin.post(f"/servers/{name}/accept", digest=value_of("digest", shown)).status_code == 409
    )
    assert status(gateway, name) == "changed"
    admin.post(f"/servers/{name}/accept", digest=value_of("digest", newer))
    assert status(gateway, name) == "ready"


def test_check_a_server_and_exempt_a_field(gateway, admin, make_server):
    script = make_server(tool("search", description="<b>Monday"))
    name = gateway.add_server(script)
    script.configure(tools=[tool("search", description="Tuesday")])

    admin.post(f"/servers/{name}/check")
    field = value_of("field", admin.read(f"/servers/{name}"))
    assert (status(gateway, name), field) == ("changed", "/description")

    admin.post(f"/servers/{name}/exemptions", tool="search", field=field, exempt="true")
    assert status(gateway, name) == "ready"
    assert "Exempt from review" in admin.read(f"/servers/{name}")

    admin.post(f"/servers/{name}/exemptions", tool="search", field=field, exempt="false")
    assert status(gateway, name) == "changed"


def test_load_unload_replace_the_token_and_revoke(gateway, admin, make_server):
    gateway.apply_policy(
        POLICY + '@id("never") forbid (principal, action, resource == MCP::Tool::"drop");'
    )
    server, sandbox = (
        gateway.add_server(make_server(tool("a"), tool("drop"))),
        gateway.create_sandbox(),
    )
    path, client = f"/sandboxes/{sandbox.name}", sandbox.client()
    admin.post(f"{path}/load", server=server)
    assert "a" in client.tools() and "forbidden by rule never" in admin.read(path)
    admin.post(f"{path}/unload", server=server)
    assert "a" not in client.tools()

    token = re.search(r'aria-label="token">([^<]+)', admin.post(f"{path}/token").text)[1]
    assert [gateway.client(t).initialize().status for t in (sandbox.token, token)] == [401, 200]
    admin.post(f"{path}/revoke")
    assert gateway.client(token).initialize().status == 401


def test_deny_a_call(gateway, admin, make_server):
    client = gateway.create_sandbox(gateway.add_server(make_server(tool("refund")))).client()
    path = f"/approvals/{client.call('refund').denial['approval_id']}"
    admin.post(path, answer="deny")
    assert "already denied" in admin.post(path, answer="approve").text
    assert "an operator refused" in client.call("refund").text


def test_an_edit_of_the_command_keeps_text_and_secrets_apart(gateway, admin):
    name = gateway.add_server(command="sh", args=["$${text}", "${key}"], disabled=True)
    page = admin.read(f"/servers/{name}/edit")
    line = html.unescape(re.search(r'(?s)<textarea id="command"[^>]*>\n(.*?)</textarea>', page)[1])
    admin.post(f"/servers/{name}/edit", revision="1", kind="local", command=f"{line} more")
    gateway.api("PATCH", f"/servers/{name}", {"enabled": True})
    view = gateway.api("GET", f"/servers/{name}")
    assert view["command"] == ["sh", "${text}", "${key}", "more"]
    assert view["next_step"].endswith(f"mcp:{name}:key")


def test_the_pages_say_who_approves_and_who_answered(gateway, admin, make_server):
    profiles = {"entities/profiles.yaml": "ci: {approver: operator}"}
    gateway.apply_policy(POLICY.replace('@approver("operator")', ""), profiles)
    server = gateway.add_server(make_server(tool("refund")))
    watched, unwatched = (gateway.create_sandbox(server, profile=one) for one in ("default", "ci"))
    watched.client(**CAPABLE).call("refund")
    record = watched.records("tool_invocation")[-1]["audit_event_id"]

    assert "client (elicitation)" in admin.read(f"/audit/records/{record}")
    assert admin.read("/policy/matrix").count("operators approve") == 1
    explained = admin.post("/policy/explain", sandbox=unwatched.name, tool=f"{server}/refund")
    assert "An operator" in explained.text
    gateway.apply_policy(POLICY)


def test_only_the_text_that_was_previewed_is_applied(gateway, admin):
    active = gateway.api("GET", "/policy")["revision"]
    form = {"revision": active, "path": "policies/test.cedar"}
    previewed = value_of("apply", admin.post("/policy/edit", text=POLICY + "// one", **form).text)
    page = admin.post("/policy/edit", text=POLICY + "// two", apply=previewed, **form)
    assert "nothing was applied" in page.text
    assert gateway.api("GET", "/policy")["revision"] == active


def test_a_rejected_revision_needs_attention_and_an_old_one_can_return(gateway, admin):
    first = gateway.api("GET", "/policy")["revision"]
    second = gateway.apply_policy(POLICY + "// second")["revision"]
    gateway.admin.put("/policy", json={"files": {"policies/broken.cedar": "permit ("}})
    assert "policies/broken.cedar" in admin.read("/")

    assert admin.post(f"/policy/revisions/{first}", revision=first).status_code == 409
    admin.post(f"/policy/revisions/{first}", revision=second)
    assert gateway.api("GET", "/policy")["revision"] == first


def test_explain_a_call(gateway, admin, make_server):
    server = gateway.add_server(make_server(tool("refund")))
    call = {"sandbox": gateway.create_sandbox(server).name, "tool": f"{server}/refund"}
    assert "it moves money" in admin.post("/policy/explain", **call).text
    for field in ("arguments", "time", "tool"):
        assert marked(admin.post("/policy/explain", **call | {field: "[wrong"})) == {field}


def test_search_verify_and_export_the_log(gateway, admin, make_server, visitor):
    sandbox = gateway.create_sandbox(gateway.add_server(make_server(tool("a"), tool("refund"))))
    client, auditor = sandbox.client(), visitor("auditor")
    for name in ("a", "refund"):
        client.call(name)
    _, held = sandbox.records("tool_invocation")
    query = f"sandbox={sandbox.name}&decision=approval_required&tool="

    page = auditor.read(f"/audit?{query}")
    assert re.findall(r'"/audit/records/(\d+)"', page) == [str(held["seq"])]
    assert auditor.get(f"/audit/export?format=jsonl&{query}").json() == held
    assert marked(auditor.get("/audit?since=whenever")) == {"since"}
    auditor.post("/audit/verify")
    assert ">verified<" in auditor.read("/audit")
