"""The audit and approval pages, and the commands and exports that share their causes."""

import csv
import html
import json
import re
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from gateway.store.tables import audit_records
from tests.console.support import POLICY, value_of
from tests.harness.databases import ON_POSTGRES, sql
from tests.harness.scripted import tool
from tests.policy.support import forbid, track

RULES = (
    POLICY
    + forbid('resource.name == "drop"')
    + track('@track("calls") @per("user") @within("24h")')
    + forbid("context.past.calls.count > 9999")
    + forbid('context.found.contains("card")')
)
PROFILES = {
    "entities/profiles.yaml": """
default: {mode: dynamic, record_arguments: true}
trial: {enforcement: audit, record_arguments: true}"""
}
DAMAGE = {
    "cut": lambda line: line[:-1],
    "not an object": lambda line: "[1]",
    "a key is missing": lambda line: line.replace('"audit_event_id"', '"other"'),
    "a wrong type": lambda line: json.dumps(json.loads(line) | {"tool_invocation": 7}),
    "bad UTF-8": lambda line: line.encode().replace(b"drop", b"dr\xffp"),
}


@pytest.fixture(scope="module")
def shop(gateway, make_server):
    gateway.apply_policy(RULES, PROFILES)
    return gateway.add_server(make_server(tool("read"), tool("drop"), tool("refund")))


@pytest.fixture
def agent(gateway, shop):
    sandbox = gateway.create_sandbox(shop)
    return SimpleNamespace(
        name=sandbox.name,
        call=sandbox.client().call,
        calls=lambda: sandbox.records("tool_invocation"),
    )


@pytest.fixture
def admin(visitor):
    return visitor("admin")


def listed(page):
    return [int(seq) for seq in re.findall(r'"row"[^>]*><a href="/audit/records/(\d+)"', page)]


def link(page, label):
    found = re.search(rf'href="([^"]*)">{label}</a>', page)
    return found and html.unescape(found[1])


def words(page):
    """What a person reads, without opening the raw JSON."""
    shown = re.sub(r"(?s)<details.*?</details>|<style>.*?</style>", "", page)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", shown)).split())


@contextmanager
def damaged(gateway, seq, change=DAMAGE["cut"]):
    def store(line):
        value = "CAST(? AS TEXT)" if isinstance(line, bytes) else "?"
        sql(gateway.database, f"UPDATE audit_records SET line = {value} WHERE seq = ?", line, seq)

    ((line,),) = sql(gateway.database, "SELECT line FROM audit_records WHERE seq = ?", seq)
    store(change(line))
    try:
        yield
    finally:
        store(line)


def test_paging_shows_each_call_once_while_the_log_grows(admin, agent):
    for number in range(75):  # Uneven, so that a call and its outcome straddle a page's edge.
        agent.call("read" if number % 7 else "drop")
    expected = [one["seq"] for one in agent.calls()][::-1]

    pages = [admin.read(f"/audit?sandbox={agent.name}&since=1h")]
    while older := link(pages[-1], "Older"):
        assert re.search(r"since=\d{4}-", older)
        agent.call("drop")
        pages.append(admin.read(older))

    *calls, _created = (seq for page in pages for seq in listed(page))
    assert calls == expected
    assert pages[0].count("data-live") == 1
    assert listed(admin.read(link(pages[1], "Newer"))) == listed(pages[0])


@pytest.mark.parametrize("kind", DAMAGE)
def test_an_unreadable_record_is_named_and_spoils_no_other(gateway, admin, agent, kind):
    if kind == "bad UTF-8" and ON_POSTGRES:
        pytest.skip("PostgreSQL stores no such text")
    for name in ("drop", "drop"):
        agent.call(name)
    seq, other = (one["seq"] for one in agent.calls())
    said, own = f"record {seq} is unreadable", f"sandbox={agent.name}"

    with damaged(gateway, seq, DAMAGE[kind]):
        admin.post("/audit/verify")
        page = admin.read(f"/audit?{own}")
        assert ">Damaged<" in page and link(page, f"See record {seq}") == f"/audit/records/{seq}"
        assert said in page and listed(page)[:2] == [other, seq]
        assert said in admin.read(f"/audit/records/{seq}").lower()
        assert f"Record {seq} is unreadable" in admin.read(f"/audit/report?{own}")
        for form in ("csv", "ocsf", "jsonl"):
            *_, bad, good = admin.read(f"/audit/export?format={form}&{own}").splitlines()
            assert said in bad and str(other) in good
        assert f"record {seq} " in words(admin.read("/"))
    assert gateway.verify()["ok"]
    assert "The audit log" not in admin.read("/")


def test_an_edited_record_is_linked_to_and_warned_of(gateway, admin, agent):
    for name in ("drop", "drop", "drop"):
        agent.call(name)
    earlier, seq, later = (one["seq"] for one in agent.calls())
    warning = f"record {seq} may have been changed"

    with damaged(gateway, seq, lambda line: line.replace("forbidden by", "allowed by")):
        admin.post("/audit/verify")
        assert link(admin.read("/audit"), f"See record {seq}") == f"/audit/records/{seq}"
        assert warning in admin.read(f"/audit/records/{seq}")
        assert warning in gateway.cli("audit", "show", seq).stdout
        assert "last verification" in admin.read(f"/audit/records/{later}")
        assert "last verification" not in admin.read(f"/audit/records/{earlier}")
    assert gateway.verify()["ok"]
    assert "last verification" not in admin.read(f"/audit/records/{seq}")


def test_a_prompt_and_a_resource_are_found_as_their_rows_print_them(
    gateway, admin, shop, make_server
):
    items = {"resources": [{"uri": "docs://a", "name": "a"}], "prompts": [{"name": "greet"}]}
    server = gateway.add_server(make_server(tool("read"), **items))
    sandbox = gateway.create_sandbox(server)
    client = sandbox.client()
    client.request("prompts/get", {"name": "greet"})
    client.request("resources/read", {"uri": "docs://a"})

    for kind, name in (("prompt", f"{server}/greet"), ("resource_read", f"{server}/docs://a")):
        (record,) = sandbox.records(kind)
        page = admin.read(f"/audit?tool={name}")
        assert listed(page) == [record["seq"]] and name in words(page)
        assert [one["action_type"] for one in gateway.records(tool=name)] == [
            kind,
            "request_execution",
        ]


def test_a_deleted_record_gets_no_link(gateway, admin, agent):
    agent.call("drop")
    (seq,) = (one["seq"] for one in agent.calls())
    assert gateway.verify()["ok"]
    columns = ", ".join(one.name for one in audit_records.c if not one.computed)
    (row,) = sql(gateway.database, f"SELECT {columns} FROM audit_records WHERE seq = ?", seq)
    sql(gateway.database, "DELETE FROM audit_records WHERE seq = ?", seq)
    try:
        admin.post("/audit/verify")
        page = admin.read("/audit")
    finally:
        marks = ", ".join("?" * len(row))
        sql(gateway.database, f"INSERT INTO audit_records ({columns}) VALUES ({marks})", *row)
    assert gateway.verify()["ok"]
    assert f"record {seq} was expected" in page and "See record" not in page


def test_the_commands_name_an_unreadable_record(gateway, agent, tmp_path):
    agent.call("read")
    (call,) = agent.calls()
    seq = gateway.api("GET", f"/audit/records/{call['seq']}")["call"]["outcome"]["seq"]
    said, export, key = f"record {seq} is unreadable", tmp_path / "log", tmp_path / "key"
    key.write_text(gateway.api("GET", "/audit/key")["pem"])

    with damaged(gateway, seq):
        export.write_bytes(gateway.export())
        for more in ((), ("--file", export, "--key", key)):
            assert said in gateway.cli("audit", "verify", *more, status=1).stdout
        page = gateway.api("GET", "/audit/records", sandbox=agent.name)
        assert page["outcomes"] == {call["audit_event_id"]: said}
        assert said in gateway.cli("audit", "show", call["seq"]).stdout
    assert gateway.verify()["ok"]


@pytest.mark.parametrize("cause", ["an unload", "a revision"])
def test_a_voided_approval_is_marked_and_cannot_be_approved(gateway, admin, shop, cause):
    sandbox = gateway.create_sandbox()
    gateway.api("PUT", loaded := f"/sandboxes/{sandbox.name}/servers/{shop}")
    approval = sandbox.client().call("refund").denial["approval_id"]
    assert f"Id {approval}" in words(admin.read("/approvals"))
    if cause == "an unload":
        gateway.api("DELETE", loaded)
    else:
        gateway.apply_policy(RULES.replace("moves money", "pays"), PROFILES)

    answer = admin.post(f"/approvals/{approval}", answer="approve")
    page = admin.read(f"/approvals/{approval}")
    gateway.apply_policy(RULES, PROFILES)
    assert answer.status_code == 409 and "This approval is void:" in answer.text
    assert ">void<" in page and 'value="approve"' not in page


def test_deny_includes_an_operators_denial(gateway, admin, agent, shop):
    approval = agent.call("refund").denial["approval_id"]
    assert f"{shop}/refund" in gateway.cli("approval", "deny", approval).stdout
    agent.call("refund")
    agent.call("drop")
    agent.call("read")
    assert len(listed(admin.read(f"/audit?sandbox={agent.name}&decision=deny"))) == 3


def test_a_report_counts_what_audit_mode_let_run_as_not_enforced(gateway, admin, shop):
    for profile, decoy in (("trial", "enforce"), ("default", "audit")):
        client = gateway.create_sandbox(shop, profile=profile, user="tess").client()
        for name in ("read", "drop", "drop", "refund"):
            client.call(name, {"enforcement_mode": decoy})
    report = words(admin.read("/audit/report?user=tess"))
    assert "Calls 8 Denied 2 Needed approval 1 Not enforced 3" in report
    assert f"{shop}/drop 4 0 2 2" in report and f"{shop}:" not in report


def test_filters_take_what_the_rows_print(gateway, admin, agent, shop):
    agent.call("read")
    agent.call("drop")
    _, call = agent.calls()
    day, own = call["timestamp"][:10], f"sandbox={agent.name}"
    for query in (f"tool={shop}/drop", f"tool={shop}:drop", "tool=drop"):
        page = admin.read(f"/audit?{own}&{query}&type=tool+invocation&since={day}&until={day}")
        assert listed(page) == [call["seq"]] and f"{shop}/drop" in words(page)
    assert listed(admin.read(f"/audit?{own}&tool=other/drop")) == []
    assert "Calls 1 " in words(admin.read(f"/audit/report?{own}&tool=drop&since={day}&until={day}"))
    (row,) = csv.DictReader(admin.read(f"/audit/export?format=csv&{own}&tool=drop").splitlines())
    assert row["resource_id"] == call["resource_id"] == f"{shop}:drop"  # Programs read these.
    printed = gateway.cli("audit", "log", "--sandbox", agent.name, "--tool", f"{shop}/drop").stdout
    assert f"{shop}/drop" in printed


def test_a_date_does_not_prune_its_own_day(gateway):
    gateway.api("POST", "/audit/checkpoint")
    first_day = gateway.records(wait=False)[0]["timestamp"][:10]
    assert gateway.api("GET", "/audit/prune", before=first_day)["span"] is None


def test_a_record_is_found_by_its_number_and_shows_its_values(gateway, admin, shop):
    sandbox = gateway.create_sandbox(user="gus")
    gateway.api("POST", "/grants", {"user": "gus", "team": "ops", "for": "2h", "reason": "INC-7"})
    client = sandbox.client()
    client.call("mcp-add", {"name": shop})
    client.call("read", {"note": "pay 4242 4242 4242 4242", "city": "Oslo"})
    freeze = gateway.api("POST", "/freezes", {"sandbox": sandbox.name, "reason": "it loops"})
    client.call("read")
    gateway.api("DELETE", f"/freezes/{freeze['id']}")
    *_, found, frozen = sandbox.records("tool_invocation")
    load = sandbox.records("sandbox_change")[-1]

    def page_of(record):
        found = admin.get(f"/audit/records?record={record['seq']}")
        return words(admin.read(found.headers["location"]))

    assert f"loaded {shop}" in words(admin.read(f"/audit?sandbox={sandbox.name}"))
    assert f"Record {load['seq']} " in page_of(load) and f"Server {shop}" in page_of(load)
    facts = ("city: Oslo", "Found card (1)", "calls.count =", "Team ops", "INC-7")
    assert [fact for fact in facts if fact not in page_of(found)] == []
    assert "The freeze in force" in page_of(frozen)
    unknown = admin.get("/audit/records?record=99999999")
    assert unknown.status_code == 404 and "has no record" in unknown.text


def test_verifying_keeps_the_filters_and_an_empty_download_says_so(gateway, admin):
    page = admin.read("/audit?user=nobody&since=1h")
    form = re.search(r'(?s)action="/audit/verify".*?</form>', page)[0]
    kept = admin.post("/audit/verify", **{name: value_of(name, form) for name in ("user", "since")})
    assert kept.headers["location"] == "/audit?user=nobody&since=1h"
    for form in ("jsonl", "csv", "ocsf"):
        answer = admin.get(f"/audit/export?format={form}&user=nobody")
        assert "nothing to download" in admin.read(answer.headers["location"])
    refused = admin.get("/audit/report?user=nobody&since=whenever")
    assert refused.status_code == 422 and value_of("user", refused.text) == "nobody"
    assert "no record matches" in gateway.cli("audit", "export", "--user", "nobody").stderr


def test_a_call_that_was_not_allowed_links_to_explain_and_a_test_case(gateway, admin, agent, shop):
    for name in ("read", "drop", "refund"):
        agent.call(name)
    trial = gateway.create_sandbox(shop, profile="trial")
    trial.client().call("drop")
    allowed, *others = agent.calls() + trial.records("tool_invocation")
    assert link(admin.read(f"/audit/records/{allowed['seq']}"), "Explain") is None
    for call in others:
        page, query = (
            admin.read(f"/audit/records/{call['seq']}"),
            f"record={call['audit_event_id']}",
        )
        assert link(page, "Explain") == f"/policy/explain?{query}"
        assert link(page, "Test case") == f"/policy/test-case?{query}"
