"""Access that lapses."""

import pytest

from tests.audit.test_schema import VALIDATOR
from tests.console.support import Visitor, new_token
from tests.harness.client import ERAS, http_client
from tests.harness.gateway import ALLOW_ALL
from tests.harness.support import unique, wait_for
from tests.on_call.support import grant
from tests.policy.support import forbid

IN_ONCALL = 'principal in MCP::Team::"oncall"'
POLICY = (
    ALLOW_ALL
    + forbid(f'resource.name == "pay" && !({IN_ONCALL})')
    + forbid(f'resource.name == "nap" && {IN_ONCALL}')
)


@pytest.fixture
def user():
    return unique("user")


@pytest.fixture
def sandbox(gateway, bank, user):
    gateway.apply_policy(POLICY)
    return gateway.create_sandbox(bank.name, user=user)


def changes(gateway, user):
    found = [one["grant_change"] for one in gateway.records("grant_change")]
    return [one["change"] for one in found if one["user"] == user]


@pytest.mark.parametrize("era", ERAS)
def test_the_user_is_in_the_team_until_it_runs_out(gateway, bank, sandbox, user, era):
    client, stranger = sandbox.client(era), gateway.create_sandbox(bank.name, user="bo").client()
    assert {"pay", "nap"} & client.tools().keys() == {"nap"}
    client.listen()

    made = grant(gateway, user, "oncall", "4s")

    assert (client.call("pay").denial, made["warnings"]) == (None, [])
    assert client.call("nap").denial
    assert stranger.call("pay").denial
    client.wait_for("notifications/tools/list_changed", 2)
    assert client.call("pay").denial
    assert {"pay", "nap"} & client.tools().keys() == {"nap"}
    assert changes(gateway, user) == ["created", "expired"]
    allowed = sandbox.records("tool_invocation")[0]
    VALIDATOR.validate(allowed)
    assert allowed["tool_invocation"]["grants"] == [made["id"]]


def test_it_runs_out_while_the_gateway_is_down(gateway, sandbox, user):
    grant(gateway, user, "oncall", "0.3s")
    gateway.kill()
    gateway.start()
    wait_for(lambda: changes(gateway, user) == ["created", "expired"], "its record")
    assert sandbox.client().call("pay").denial


@pytest.mark.parametrize("by_id", [True, False])
def test_it_is_listed_shown_and_taken_back(gateway, bank, sandbox, user, by_id):
    whom = "--user", user, "--team", "oncall"
    gateway.cli("grant", *whom, "--for", "1h", "--reason", "first")
    made = gateway.cli_json("grant", *whom, "--for", "2h", "--reason", "incident 7")
    explain = "policy", "explain", f"{bank.name}/pay", "--sandbox", sandbox.name
    visitor = Visitor(gateway)
    visitor.sign_in(gateway.owner_token)

    assert gateway.cli("grant", "ls").stdout.count(user) == 1
    for shown in (
        gateway.cli(*explain).stdout,
        gateway.cli("sandbox", "inspect", sandbox.name).stdout,
        gateway.admin.get("/audit/report").text,
        visitor.read("/policy/grants"),
        visitor.read(f"/sandboxes/{sandbox.name}"),
    ):
        assert "incident 7" in shown
    assert gateway.cli_json(*explain)["decision"]["outcome"] == "allow"
    assert gateway.cli_json(*explain, "--time", made["expires_at"])["decision"]["outcome"] == "deny"
    assert gateway.api("GET", f"/sandboxes/{sandbox.name}")["teams"] == []

    gateway.cli("grant", "rm", *([made["id"]] if by_id else whom))

    assert sandbox.client().call("pay").denial
    assert changes(gateway, user) == ["created", "created", "removed"]


def test_nobody_grants_to_themselves(gateway):
    security, visitor = new_token(gateway, "security"), Visitor(gateway)
    visitor.sign_in(security["token"])
    fields = {"team": "oncall", "for": "1h", "reason": "r"}
    for user, status in ((f" {security['name'].upper()}", 403), ("another", 303)):
        assert visitor.post("/policy/grants", user=user, **fields).status_code == status


def test_a_grant_gives_no_sandbox_that_would_outlast_it(gateway, make_server):
    only_oncall = forbid(f'resource.agent == "pager" && !({IN_ONCALL})', "createSandbox")
    not_oncall = forbid(f'resource.agent == "toy" && {IN_ONCALL}', "createSandbox")
    gateway.apply_policy(POLICY + only_oncall + not_oncall)
    developer = new_token(gateway, "developer")
    grant(gateway, developer["name"], "oncall")

    with http_client(developer["token"], base_url=f"{gateway.url}/api/v1") as http:
        for fields in ({"teams": ["oncall"]}, {"agent": "pager"}, {"agent": "toy"}):
            assert http.post("/sandboxes", json={"name": unique("s")} | fields).status_code == 403
        assert http.post("/sandboxes", json={"name": unique("s")}).json()["teams"] == []


def test_a_grant_gives_no_config_value_that_would_outlast_it(gateway, make_server, user):
    only_oncall = forbid(f'resource.args.contains("prod") && !({IN_ONCALL})', "register")
    gateway.apply_policy(POLICY + only_oncall)
    spec = make_server().spec()
    spec |= {"args": [*spec["args"], "${config:stage}"], "config_keys": {"stage": "dev"}}
    to_prod = {"server": gateway.add_server(**spec), "config": {"stage": "prod"}}
    granted = gateway.create_sandbox(user=user).client()
    member = gateway.create_sandbox(user="bo", teams=["oncall"]).client()
    grant(gateway, user, "oncall")

    assert "policy denied registering" in granted.call("mcp-config-set", to_prod).text
    assert '"prod"' in member.call("mcp-config-set", to_prod).text


def test_rules_on_register_see_it(gateway, make_server):
    gateway.apply_policy(POLICY + forbid(f"!({IN_ONCALL})", "register"))
    operator, spec = new_token(gateway, "admin"), make_server().spec() | {"name": unique("s")}
    with http_client(operator["token"], base_url=f"{gateway.url}/api/v1") as http:
        assert http.post("/servers", json=spec).status_code == 403
        grant(gateway, operator["name"], "oncall")
        assert http.post("/servers", json=spec).is_success


@pytest.mark.parametrize(
    ("changed", "status", "said"),
    [
        ({"--for": "2"}, 1, "not a duration"),
        ({"--for": "0s"}, 1, "more than zero"),
        ({"--reason": ""}, 1, "give a reason"),
        ({"--team": "a\nb"}, 1, "name the team"),
        ({"--for": None}, 2, "also give --for"),
        ({"--team": "Oncall"}, 0, 'does not name the team "Oncall"; did you mean "oncall"'),
        ({"--user": "nobody"}, 0, "no sandbox acts for"),
    ],
)
def test_a_slip_is_named(gateway, sandbox, user, changed, status, said):
    flags = {"--user": user, "--team": "oncall", "--for": "1h", "--reason": "r"} | changed
    arguments = [part for pair in flags.items() if pair[1] is not None for part in pair]
    assert said in gateway.cli("grant", *arguments, status=status).stderr


def test_a_second_team_is_not_dropped(gateway):
    flags = "--user", "a", "--team", "b", "--team", "c", "--for", "1h", "--reason", "r"
    assert "give it once" in gateway.cli("grant", *flags, status=2).stderr
