"""What the home page tells each role."""

import re
from contextlib import closing
from datetime import timedelta

import pytest

from gateway.reporting import activity
from tests.audit.support import Store
from tests.console.support import POLICY, Visitor
from tests.console.test_audit import damaged, words
from tests.harness.databases import sql
from tests.harness.scripted import tool
from tests.harness.support import wait_for
from tests.identity.issuer import Issuer, github, issuers_file


def lists(page):
    """The paths that each list links to: what needs this operator, and what needs others."""
    sections = (re.search(rf'(?s)id="{name}".*?</section>', page) for name in ("mine", "others"))
    return [set(re.findall(r'href="([^"]*)"', found[0])) if found else set() for found in sections]


@pytest.fixture(scope="module")
def troubled(gateway, make_server):
    with closing(Issuer()) as issuer:
        files = issuers_file(issuer.entry()) | {"entities/profiles.yaml": "t: {enforcement: audit}"}
        gateway.apply_policy(POLICY, files)
        issuer.is_down = True
        gateway.client(issuer.token(github())).initialize()
    gateway.admin.put("/policy", json={"files": {"policies/broken.cedar": "permit ("}})
    shop = gateway.add_server(make_server(tool("refund")))
    gateway.create_sandbox(shop, name="short", ttl="2h").client().call("refund")
    gateway.create_sandbox(name="long", ttl="30d")
    gateway.add_server(make_server(http=True), name="keyless", headers={"X-Key": "${key}"})
    gateway.api("POST", "/freezes", {"user": "eve", "reason": "a drill"})
    for team, lasts in (("soon", "30m"), ("later", "1d")):
        gateway.api("POST", "/grants", {"user": "ann", "team": team, "for": lasts, "reason": "x"})
    gateway.api("POST", "/tokens", {"name": "brief", "role": "auditor", "ttl": "2d"})
    gateway.api("POST", "/webhooks", {"name": "pager", "url": gateway.url, "events": ["log"]})
    gateway.admin.post("/webhooks/pager/test")


def test_each_role_sees_what_it_can_act_on_first(visitor, troubled):
    server, sandbox, issuers = "/servers/keyless", "/sandboxes/short", "/policy/issuers"
    policy = {"/policy", "/freezes", "/policy/grants"}
    security = policy | {"/approvals", "/policy/edit"}
    expected = {
        "admin": [security | {server, sandbox, issuers, "/webhooks"}, set()],
        "security": [security, {server, sandbox, issuers}],
        "operator": [{server}, policy | {sandbox, issuers, "/policy/matrix"}],
        "auditor": [set(), policy | {server, sandbox, issuers, "/policy/matrix"}],
        "developer": [set(), {server}],
    }
    pages = {role: visitor(role).read("/") for role in expected}
    assert {role: lists(page) for role, page in pages.items()} == expected
    assert [role for role, page in pages.items() if "token brief" in page] == ["admin"]
    assert "grant of soon" in pages["admin"] and "grant of later" not in pages["admin"]


def test_the_chart_follows_the_calls(gateway, visitor, make_server, troubled):
    auditor, server = visitor("auditor"), gateway.add_server(make_server(tool("refund")))
    assert "not enforced" not in words(auditor.read("/").partition('id="chart"')[2])
    gateway.create_sandbox(server, profile="t").client().call("refund")
    wait_for(lambda: "1 not enforced" in auditor.read("/"), "the chart to count the call")


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_polls_share_one_count(tmp_path, monkeypatch, anyio_backend):
    monkeypatch.setattr(activity, "_REUSE_FACTOR", 1e9)
    with closing(Store(tmp_path).database) as database:
        recent = activity.RecentActivity(database, timedelta(hours=1))
        assert await recent.get() is await recent.get()


def test_damage_is_shown_after_a_restart(make_gateway):
    gateway = make_gateway().start()
    browser = Visitor(gateway)
    with closing(browser.http):
        browser.sign_in(gateway.owner_token)
        assert "Nothing needs attention" in browser.read("/")
        with damaged(gateway, 2):
            assert [gateway.verify()["bad_seq"] for _ in range(2)] == [2, 2]
            gateway.restart()
            assert "The audit log : record 2 is unreadable" in words(browser.read("/"))
        assert gateway.verify()["ok"]
        found = [one["log_verification"]["status"] for one in gateway.records("log_verification")]
        assert found == ["damaged", "intact"]

        gateway.stop()
        ((last,),) = sql(gateway.database, "SELECT max(seq) FROM audit_records")
        with damaged(gateway, last):  # Nothing can be recorded after this one.
            gateway.start()
            assert f"its last line, record {last}" in words(browser.read("/"))
            assert f"record {last} is unreadable" in browser.read("/audit/export?format=csv")
            assert gateway.admin.get("/audit/export").headers["Cedargate-Proof"] == "false"
            assert gateway.verify()["bad_seq"] == last


def test_checkpoints_of_another_log_raise_no_alarm(gateway, visitor):
    line = gateway.api("POST", "/audit/checkpoint")["line"]
    foreign = re.sub('"log_id":"[^"]*"', '"log_id":"another"', line)
    assert not gateway.api("POST", "/audit/verify", {"checkpoints": [foreign]})["ok"]
    assert "The audit log" not in visitor("auditor").read("/")
