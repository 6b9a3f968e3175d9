"""What trackers survive, when they are dropped, and how operators see and reset them."""

import shutil
import time
from contextlib import closing

import pytest

from tests.console.support import MARKUP, Visitor, new_token
from tests.harness.client import http_client
from tests.harness.databases import sql
from tests.harness.gateway import ALLOW_ALL
from tests.harness.support import unique, wait_for
from tests.policy.support import forbid, track
from tests.trackers.support import PAY, SPENT, budget, figures, pay

OWN = track('@track("own") @value("amount")')


@pytest.fixture
def user():
    return unique("user")


@pytest.fixture(scope="module")
def bank(gateway, make_server):
    return gateway.add_server(make_server(PAY))


@pytest.fixture
def sandbox(gateway, bank, user):
    """It has paid 900."""
    gateway.apply_policy(budget() + OWN)
    made = gateway.create_sandbox(bank, user=user)
    assert not pay(made.client(), 900).denial
    return made


def rows(gateway, owner):
    """Of both tables."""
    query = "SELECT COUNT(*) FROM tracker_{} WHERE owner LIKE ?"
    return [sql(gateway.database, query.format(one), owner)[0][0] for one in ("tallies", "values")]


def test_it_survives_a_kill_a_prune_and_a_backup(make_gateway, make_server, tmp_path):
    gateway, restored = make_gateway().start(), make_gateway()
    gateway.apply_policy(budget())
    sandbox = gateway.create_sandbox(gateway.add_server(make_server(PAY)), user="ann")
    pay(sandbox.client(), 900)
    gateway.kill()
    gateway.start().cli("audit", "prune", "--before", "0s", "--archive", tmp_path / "old.jsonl")
    gateway.cli("backup", tmp_path / "backup.jsonl")
    shutil.copytree(gateway.home.keys, restored.home.keys)
    shutil.copy(gateway.home.path / "owner-token", restored.home.path)
    restored.cli("restore", tmp_path / "backup.jsonl")

    for one in (gateway, restored.start()):
        client = one.client(sandbox.token).open()
        assert [bool(pay(client, amount).denial) for amount in (101, 50, 50)] == [
            True,
            False,
            False,
        ]
        assert figures(one, user="ann")["distinct"] == 2


@pytest.mark.parametrize(
    ("change", "spent"),
    [
        (("24h", "48h"), 900),
        (("24h", "1h"), 900),
        (("@within", '@on("call") @within'), 900),
        (("@within", '@on("success") @within'), 0),
        (('"user"', '"sandbox"'), 0),
        (('"amount"', '"amount, total"'), 0),
    ],
    ids=str,
)
def test_only_another_owner_value_or_moment_starts_it_afresh(gateway, sandbox, change, spent):
    gateway.apply_policy(budget(2000, SPENT.replace(*change)))
    assert figures(gateway, sandbox=sandbox.name)["sum"] == spent
    gateway.apply_policy(budget())
    assert figures(gateway, sandbox=sandbox.name)["sum"] == spent


def test_a_removed_tracker_is_kept_for_a_rollback_until_it_is_reset(gateway, sandbox, user):
    revision = gateway.api("GET", "/policy")["revision"]
    for spent in (900, 0):
        gateway.apply_policy(ALLOW_ALL)
        if not spent:
            gateway.cli("tracker", "reset", "spent", "--all", "--reason", "no longer used")
        gateway.cli("policy", "rollback", revision)
        assert figures(gateway, user=user)["sum"] == spent


def test_a_removed_sandbox_takes_only_its_own_trackers_along(gateway, bank, sandbox, user):
    before = rows(gateway, "sandbox:%")
    gateway.api("DELETE", f"/sandboxes/{sandbox.name}")
    assert rows(gateway, "sandbox:%") == [count - 1 for count in before]
    again = gateway.create_sandbox(bank, user=user, name=sandbox.name)
    assert figures(gateway, "own", sandbox=again.name)["count"] == 0
    assert pay(again.client(), 101).denial


def test_what_has_left_its_window_is_dropped_with_no_further_call(gateway, bank, user):
    gateway.apply_policy(budget(annotations=SPENT.replace("24h", "1s")))
    pay(gateway.create_sandbox(bank, user=user).client(), 5)
    assert rows(gateway, f"user:{user}") == [1, 1]
    time.sleep(1)
    gateway.restart()  # It sweeps as it starts, and then once a minute.
    wait_for(lambda: rows(gateway, f"user:{user}") == [0, 0], "the sweep")


def test_ls_shows_a_users_trackers_and_their_sandboxes(gateway, sandbox, user):
    _, *lines = gateway.cli("tracker", "ls", "--user", user).stdout.splitlines()
    assert [line.split()[:7] for line in lines] == [
        ["spent", "user", user, "24h", "1", "900", "1"],
        ["own", "sandbox", sandbox.name, "ever", "1", "900", "1"],
    ]
    assert figures(gateway, user=user)["oldest_leaves_at"] in lines[0]


def test_a_numeric_id_is_neither_stored_nor_shown(gateway, bank, user):
    ids = track('@track("ids") @per("user") @value("amount")')
    gateway.apply_policy(ALLOW_ALL + ids + forbid("context.past.ids.distinct > 5"))
    pay(gateway.create_sandbox(bank, user=user).client(), 987654321987)
    row = figures(gateway, "ids", user=user)
    assert (row["sum"], row["distinct"]) == (None, 1)
    assert "987654321987" not in str(sql(gateway.database, "SELECT * FROM tracker_tallies"))


def test_a_reset_is_for_one_owner_and_is_recorded(gateway, bank, sandbox, user):
    other = gateway.create_sandbox(bank, user=unique("user")).client()
    pay(other, 900)

    gateway.cli("tracker", "reset", "spent", "--user", user, "--reason", "agreed with finance")

    assert not pay(sandbox.client(), 1000).denial
    assert pay(other, 1000).denial
    assert figures(gateway, "own", sandbox=sandbox.name)["count"] == 2
    record = gateway.records("tracker_reset")[-1]
    assert (record["username"], record["resource_id"]) == ("owner", "spent")
    assert (
        record["tracker_reset"].items() >= {"user": user, "reason": "agreed with finance"}.items()
    )


@pytest.mark.parametrize(
    ("args", "wording"),
    [
        (["spent", "--reason", "x"], "exactly one of"),
        (["spent", "--all", "--user", "a", "--reason", "x"], "exactly one of"),
        (["spent", "--all"], "--reason"),
        (["spent", "--all", "--reason", " "], "give a reason"),
        (["spend", "--all", "--reason", "x"], 'did you mean "spent"?'),
        (["spent", "--sandbox", "SANDBOX", "--reason", "x"], "use --user or --all"),
        (["own", "--sandbox", "nobody", "--reason", "x"], "nobody"),
        (["own", "--user", "", "--reason", "x"], "not the name of a user"),
    ],
    ids=str,
)
def test_a_wrong_reset_names_its_cause_and_resets_nothing(gateway, sandbox, args, wording):
    args = [sandbox.name if one == "SANDBOX" else one for one in args]
    is_usage = wording in ("exactly one of", "--reason")
    assert wording in gateway.cli("tracker", "reset", *args, status=1 + is_usage).stderr
    assert figures(gateway, sandbox=sandbox.name)["sum"] == 900


def test_audit_show_and_explain_give_the_figures(gateway, bank, sandbox):
    refusal = pay(sandbox.client(), 101).denial
    asked = ("--sandbox", sandbox.name, f"{bank}/pay", "--args", '{"amount": 101}')
    for out in (
        gateway.cli("audit", "show", refusal["id"]),
        gateway.cli("policy", "explain", *asked),
    ):
        assert "spent.sum = 900" in out.stdout
    later = gateway.cli_json("policy", "explain", *asked, "--time", "2100-01-01")
    assert (later["decision"]["outcome"], later["past"]) == ("allow", {"spent": {"sum": 0}})
    assert figures(gateway, sandbox=sandbox.name)["count"] == 1


def test_figures_need_audit_read_and_a_reset_policies_manage(gateway, bank, sandbox):
    question = {"sandbox": sandbox.name, "tool": f"{bank}/pay", "arguments": {"amount": 101}}
    found = {}
    for role in ("operator", "auditor", "security"):
        token = new_token(gateway, role)["token"]
        with http_client(token, base_url=f"{gateway.url}/api/v1") as http:
            explained = http.post("/policy/explain", json=question)
            found[role] = (
                ("900" in str(explained.json()["past"]), explained.json()["decision"]["outcome"]),
                http.get("/trackers").status_code,
                http.post("/trackers/own/reset", json={"all": True, "reason": "x"}).status_code,
            )
    assert found == {
        "operator": ((False, "allow"), 403, 403),
        "auditor": ((True, "deny"), 200, 403),
        "security": ((True, "deny"), 200, 200),
    }


def test_the_console_shows_and_resets_them(gateway, sandbox, user):
    security, operator = Visitor(gateway), Visitor(gateway)
    with closing(security.http), closing(operator.http):
        security.sign_in(new_token(gateway, "security")["token"])
        operator.sign_in(new_token(gateway, "operator")["token"])
        for path in (f"/sandboxes/{sandbox.name}", f"/policy/trackers?user={user}"):
            page = security.read(path)
            assert 'data-label="Sum">900<' in page
            assert "The oldest call leaves in" in page
        assert 'data-label="Sum"' not in operator.read(f"/sandboxes/{sandbox.name}")
        assert MARKUP not in security.get("/policy/trackers", params={"user": MARKUP}).text

        assert security.get("/policy/trackers/spend/reset").status_code == 404
        path = "/policy/trackers/spent/reset"
        assert security.post(path, user=user, reason="").status_code == 422
        assert security.post(path, reason="no owner").status_code == 422
        assert figures(gateway, user=user)["sum"] == 900
        assert security.post(path, user=user, reason="agreed").status_code == 303
        assert figures(gateway, user=user)["sum"] == 0
