"""Whatever is forwarded is counted, once, and nothing else is."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.gate.support import CAPABLE, FORM, SAMPLE, answers_to, call_to_end
from tests.harness.client import ERAS, STATELESS
from tests.harness.databases import sql
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import unique, wait_for
from tests.policy.support import approve, forbid, track
from tests.trackers.support import PAY, budget, figures, paid, pay

TOOLS = (
    *(PAY, tool("pay_and_fail", "fail"), tool("pay_and_ask", "question")),
    *(tool("pay_slowly", "sleep"), tool("read"), tool("get", "give"), tool("get_not", "refuse")),
)
TRIAL = {"entities/profiles.yaml": "trial: {enforcement: audit}"}
LOOK_UP = (
    ALLOW_ALL
    + track('@track("ids") @value("id") @on("success")', 'resource.name like "get*"')
    + forbid('resource.name == "read" && !context.past.ids.seen')
)


@pytest.fixture(scope="module")
def gateway_settings():
    return {"max_tracker_values": 3, "max_trackers": 4}


@pytest.fixture
def user():
    return unique("user")


@pytest.fixture
def bank(gateway, make_server):
    gateway.apply_policy(budget(), TRIAL)
    server = make_server(*TOOLS)
    server.name = gateway.add_server(server)
    return server


@pytest.mark.parametrize("era", ERAS)
def test_a_budget_holds_for_a_user_across_sandboxes(gateway, bank, user, era):
    first, second = (gateway.create_sandbox(bank.name, user=user) for _ in "ab")
    other = gateway.create_sandbox(bank.name, user=unique("user")).client(era)

    pay(first.client(era), 600.25)
    refusal = pay(client := second.client(era), 400)
    pay(client, 399)
    pay(other, 1000)

    assert paid(bank) == [600.25, 399, 1000]
    row = figures(gateway, user=user)
    assert (row["count"], row["sum"], refusal.denial["rule"]) == (2, 999.25, "budget")
    assert 'the oldest call in "spent" leaves its window at 20' in refusal.text
    assert "pay" in client.tools()
    denied, allowed = (one["tool_invocation"] for one in second.records("tool_invocation"))
    assert denied["past"] == allowed["past"] == {"spent": {"sum": 600.25}}
    assert (denied.get("counted"), allowed["counted"]) == (None, ["spent"])


@pytest.mark.parametrize(
    ("per", "shared_with"),
    [
        ("sandbox", set()),
        ("user", {"same user"}),
        ("profile", {"same profile"}),
        ("gateway", {"same user", "same profile", "stranger"}),
    ],
)
def test_whose_memory_it_is(gateway, bank, user, per, shared_with):
    profiles = {"entities/profiles.yaml": "{one: {}, two: {}, three: {}}"}
    gateway.apply_policy(budget(10, f'@track("spent") @per("{per}") @value("amount")'), profiles)

    def is_refused(amount, name, profile):
        sandbox = gateway.create_sandbox(bank.name, user=name, profile=profile)
        return pay(sandbox.client(), amount).denial

    assert not is_refused(1, user, "one")
    others = {"same user": (user, "two"), "same profile": ("b", "one"), "stranger": ("c", "three")}
    assert {key for key, who in others.items() if is_refused(10, *who)} == shared_with


def test_a_sandbox_with_no_user_counts_under_its_creator(gateway, bank):
    first, second = (gateway.create_sandbox(bank.name).client() for _ in "ab")
    assert not pay(first, 1000).denial
    assert pay(second, 1).denial
    assert figures(gateway, user="owner")["sum"] == 1000


def test_a_call_that_fails_at_the_server_is_counted(gateway, bank, user):
    client = gateway.create_sandbox(bank.name, user=user).client()
    assert pay(client, 700, "pay_and_fail").result["isError"]
    assert figures(gateway, user=user)["sum"] == 700


def test_a_call_to_a_server_that_cannot_be_reached_is_not(gateway, bank, make_server, user):
    name = gateway.add_server(gone := make_server(PAY, http=True))
    client = gateway.create_sandbox(name, user=user).client()
    gone.close()
    reply = pay(client, 700)
    assert "error" in reply.message or reply.result["isError"]
    assert figures(gateway, user=user)["count"] == 0


def test_a_call_that_is_sent_again_after_a_lost_session_is_counted_once(
    gateway, bank, make_server, user
):
    remote = make_server(PAY, http=True, session="first")
    client = gateway.create_sandbox(gateway.add_server(remote), user=user).client()
    pay(client, 400)
    remote.configure(session="second")
    assert json.loads(pay(client, 600).text) == {"amount": 600}
    assert figures(gateway, user=user)["sum"] == 1000
    calls = [one["tool_invocation"] for one in gateway.records("tool_invocation")[-3:]]
    assert ["continued" in one for one in calls] == [False, False, True]


def test_a_cancelled_call_stays_counted(gateway, bank, user):
    client = gateway.create_sandbox(bank.name, user=user).client()
    params = {"name": "pay_slowly", "arguments": {"amount": 800}}
    with ThreadPoolExecutor() as threads:
        threads.submit(client.request, "tools/call", params, id="slow")
        wait_for(bank.calls, "the call")
        client.notify("notifications/cancelled", {"requestId": "slow"})
    assert figures(gateway, user=user)["sum"] == 800


@pytest.mark.parametrize("server_era", ERAS)
@pytest.mark.parametrize("client_era", ERAS)
def test_a_call_of_several_rounds_is_counted_once(
    gateway, bank, make_server, user, client_era, server_era
):
    name = gateway.add_server(make_server(*TOOLS, versions=[server_era]))
    client = gateway.create_sandbox(name, user=user).client(client_era, **CAPABLE)
    reply = call_to_end(client, "pay_and_ask", {"amount": 1000, "questions": [FORM, FORM]})
    assert len(json.loads(reply.text)) == 2
    assert figures(gateway, user=user)["count"] == 1


def test_sending_a_later_round_again_does_not_pay_for_free(gateway, bank, make_server, user):
    server = make_server(*TOOLS, versions=[STATELESS])
    client = gateway.create_sandbox(gateway.add_server(server), user=user).client(
        STATELESS, **CAPABLE
    )
    arguments = {"amount": 1000, "questions": [FORM]}
    answers = answers_to(client, client.call("pay_and_ask", arguments))
    replies = [client.call("pay_and_ask", arguments, **answers) for _ in range(3)]
    assert ["result" in one.message for one in replies] == [True, False, False]
    assert len(server.calls()) == 2


def test_audit_mode_counts_what_it_lets_through(gateway, bank, user):
    client = gateway.create_sandbox(bank.name, user=user, profile="trial").client()
    for amount in (900, 900, -500, "x"):
        assert not pay(client, amount).denial
    row = figures(gateway, user=user)
    assert (row["count"], row["sum"]) == (4, 1800)


def test_an_approved_call_is_judged_again_on_the_figures_of_that_moment(gateway, bank, user):
    gateway.apply_policy(budget() + approve("context.args.amount > 500"))
    client = gateway.create_sandbox(bank.name, user=user).client()
    first, second = (pay(client, amount).denial["approval_id"] for amount in (600, 700))
    assert figures(gateway, user=user)["count"] == 0
    for approval in (first, second):
        gateway.api("POST", f"/approvals/{approval}/approve")

    assert not pay(client, 600).denial
    assert pay(client, 700).denial["rule"] == "budget"
    assert paid(bank) == [600]
    assert figures(gateway, user=user)["count"] == 1


@pytest.mark.parametrize("era", ERAS)
def test_the_budget_can_run_out_while_a_person_is_asked(gateway, bank, user, era):
    gateway.apply_policy(budget() + approve("context.args.amount > 500"))
    other = gateway.create_sandbox(bank.name, user=user).client()

    def accept(_):
        pay(other, 500)
        return {"action": "accept"}

    options = CAPABLE | {"answers": {"elicitation/create": accept}}
    client = gateway.create_sandbox(bank.name, user=user).client(era, **options)
    assert call_to_end(client, "pay", {"amount": 600}).denial["rule"] == "budget"
    assert paid(bank) == [500]


def test_only_a_success_meets_a_prerequisite(gateway, bank):
    gateway.apply_policy(LOOK_UP)
    client = gateway.create_sandbox(bank.name).client()
    client.call("get", {"id": ["a", "b"], "content": []})
    client.call("get", {"id": "failed", "content": [], "isError": True})
    client.call("get_not", {"id": "refused"})

    asked = ["a", ["a", "b"], ["a", "c"], "failed", "refused", [], None]
    assert [one for one in asked if not client.call("read", {"id": one}).denial] == asked[:2]


def test_reads_prompts_and_sampling(gateway, make_server):
    rules = [
        track('@track("n")', resource="resource is MCP::Resource"),
        track('@track("n")', resource="resource is MCP::Prompt"),
        *(forbid("context.past.n.count >= 2", one) for one in ("readResource", "sample")),
    ]
    gateway.apply_policy(ALLOW_ALL + "\n".join(rules))
    listed = {"prompts": [{"name": "p"}], "resources": [{"uri": "a://b", "name": "b"}]}
    sandbox = gateway.create_sandbox(gateway.add_server(make_server(*TOOLS, **listed)))
    client = sandbox.client(**CAPABLE)

    def sample():
        return client.call("pay_and_ask", {"questions": [SAMPLE]}).text

    assert "policy denied" not in sample()
    assert client.request("resources/read", {"uri": "a://b"}).result
    assert client.request("prompts/get", {"name": "p"}).result
    assert "policy denied" in client.request("resources/read", {"uri": "a://b"}).error["message"]
    assert "policy denied" in sample()
    assert figures(gateway, "n", sandbox=sandbox.name)["count"] == 2


def test_values_are_stored_only_as_keyed_digests(gateway, bank):
    gateway.apply_policy(LOOK_UP)
    sandboxes = [gateway.create_sandbox(bank.name) for _ in "ab"]
    before = set(sql(gateway.database, "SELECT digest FROM tracker_values"))
    for sandbox in sandboxes:
        sandbox.client().call("get", {"id": "customer-marker", "content": []})
    stored = [
        sql(gateway.database, f"SELECT * FROM tracker_{one}") for one in ("values", "tallies")
    ]
    assert "customer-marker" not in f"{stored}{gateway.export()}"
    assert len(set(sql(gateway.database, "SELECT digest FROM tracker_values")) - before) == 2


def test_past_the_limit_on_values_a_new_one_is_refused(gateway, bank):
    gateway.apply_policy(LOOK_UP, TRIAL)
    for profile in ("default", "trial"):
        client = gateway.create_sandbox(bank.name, profile=profile).client()
        ids = ("a", ["b", "c", "d"], ["b", "c"], "d", "a")
        replies = [client.call("get", {"id": one, "content": []}) for one in ids]
        assert [bool(one.denial) for one in replies] == [False, True, False, True, False]
        assert "CEDARGATE_MAX_TRACKER_VALUES" in replies[3].text
    assert len(bank.calls()) == 6


def test_a_budget_does_not_stop_for_seeing_many_amounts(gateway, bank, user):
    client = gateway.create_sandbox(bank.name, user=user).client()
    assert not any(pay(client, amount).denial for amount in range(10))
    assert figures(gateway, user=user)["sum"] == 45


def test_past_the_limit_on_trackers_a_revision_is_refused(gateway):
    def apply(count):
        rules = [track(f'@track("t{n}")') for n in range(count)] * 2
        return gateway.admin.put("/policy", json={"files": {"policies/a.cedar": "\n".join(rules)}})

    assert apply(4).is_success
    assert "CEDARGATE_MAX_TRACKERS" in apply(5).json()["detail"]


def test_a_damaged_tally_refuses_only_its_owners_calls_until_it_is_reset(gateway, bank, user):
    damaged = [
        gateway.create_sandbox(bank.name, user=user, profile=one) for one in ("default", "trial")
    ]
    client, trial = (sandbox.client() for sandbox in damaged)
    other = gateway.create_sandbox(bank.name, user=(name := unique("user"))).client()
    pay(client, 1)
    sql(
        gateway.database, "UPDATE tracker_tallies SET buckets = 'x' WHERE owner = ?", f"user:{user}"
    )

    with ThreadPoolExecutor(30) as threads:
        replies = list(threads.map(pay, [client, trial, other] * 10, [2, 2, 3] * 10))

    assert paid(bank) == [1] + [3] * 10
    assert all('tracker "spent" cannot be read or written' in one.text for one in replies[::3])
    assert not client.call("read").denial
    assert (figures(gateway, user=user)["count"], figures(gateway, user=name)["sum"]) == (None, 30)
    record = damaged[1].records("tool_invocation")[0]
    assert (record["decision"], record["enforcement_mode"]) == ("AUDIT_DECISION_DENY", "enforce")
    gateway.cli("tracker", "reset", "spent", "--user", user, "--reason", "damaged")
    assert not pay(client, 1).denial


@contextmanager
def without(gateway, table):
    sql(gateway.database, f"ALTER TABLE {table} RENAME TO hidden")
    try:
        yield
    finally:
        sql(gateway.database, f"ALTER TABLE hidden RENAME TO {table}")


@pytest.mark.parametrize("table", ["tracker_tallies", "tracker_values"])
def test_while_trackers_cannot_be_written_other_calls_go_on(gateway, bank, user, table):
    sandbox = gateway.create_sandbox(bank.name, user=user)
    client = sandbox.client()
    with without(gateway, table):
        assert "cannot be read or written" in pay(client, 1).text
        assert not client.call("read").denial
        gateway.api("DELETE", f"/sandboxes/{gateway.create_sandbox(bank.name).name}")
    pay(client, 2)
    assert paid(bank) == [2]
    assert figures(gateway, user=user)["count"] == 1
    assert gateway.verify()["ok"]


def test_a_success_that_cannot_be_counted_is_withheld(gateway, bank):
    gateway.apply_policy(LOOK_UP.replace("get*", "pay_slowly"))
    client = gateway.create_sandbox(bank.name).client()
    with ThreadPoolExecutor() as threads:
        call = threads.submit(client.call, "pay_slowly", {"id": "marker", "seconds": 1})
        wait_for(bank.calls, "the call")
        with without(gateway, "tracker_tallies"):
            answer = call.result().raw.decode()
    assert "its result is withheld" in answer
    assert "marker" not in answer
