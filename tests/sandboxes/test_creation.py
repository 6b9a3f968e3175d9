"""Who may make which sandbox: `createSandbox`, the role `developer`, and a sandbox with no user."""

import json
from collections import ChainMap
from contextlib import ExitStack, closing

import pytest

from gateway import clock
from gateway.revisions.folder import read_folder
from gateway.settings import Settings
from tests.audit.support import ROOT
from tests.console.support import Visitor
from tests.harness.client import http_client
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import unique
from tests.policy.support import approve, forbid, permit


@pytest.fixture(scope="module")
def gateway_settings(provider):
    return {
        "oidc_issuer": provider.issuer,
        "oidc_audience": "cedargate",
        "oidc_roles": "dev=developer,lead=operator,lead=security",
        "oidc_teams": "payments=payments",
    }


@pytest.fixture
def member(gateway, provider):
    """`member("dev")` is an API client of a new user in those groups, whose name is in `name`."""
    with ExitStack() as clients:

        def make(*groups):
            provider.add_user(name := unique("user"), groups=list(groups))
            token = provider.id_token(name, "cedargate")
            client = clients.enter_context(http_client(token, base_url=f"{gateway.url}/api/v1"))
            client.name, client.token = name, token
            return client

        yield make


def create(client, **fields):
    return client.post("/sandboxes", json={"name": unique("box")} | fields)


def apply_recipe(gateway, *names):
    folders = (read_folder(ROOT / "policies/examples" / name, Settings()) for name in names)
    gateway.apply_policy(ALLOW_ALL, dict(ChainMap(*folders)))


def test_leaving_the_user_out_dodges_no_rule_and_approves_nothing(gateway, member, make_server):
    lead = member("lead")
    banned = forbid(f'resource.name == "wipe" && principal in MCP::User::"{lead.name}"')
    gateway.apply_policy(ALLOW_ALL + approve('resource.name == "pay"') + banned)
    server = gateway.add_server(make_server(tool("pay"), tool("wipe")))

    made = create(lead, static_mcp=[server]).json()

    client = gateway.client(made["token"]).open()
    assert made["user"] == lead.name
    assert "wipe" not in client.tools()
    asked = client.call("pay").denial["approval_id"]
    assert lead.post(f"/approvals/{asked}/approve").status_code == 403
    assert create(gateway.admin).json()["user"] is None  # An admin may assign, and so may not.


def test_a_developer_sees_and_manages_only_their_own(gateway, member):
    gateway.apply_policy(ALLOW_ALL)
    developer, others = member("dev"), gateway.create_sandbox().name
    own = create(developer).json()["name"]

    assert [one["name"] for one in developer.get("/sandboxes").json()["sandboxes"]] == [own]
    for path in ("", "/tools", "/config?agent=claude"):
        assert developer.get(f"/sandboxes/{own}{path}").status_code == 200
        assert developer.get(f"/sandboxes/{others}{path}").status_code == 403
    assert developer.delete(f"/sandboxes/{others}").status_code == 403
    assert f'"{others}"' not in developer.get(f"/sandboxes/{others}x").json()["detail"]
    assert create(developer, user="ceo").status_code == 403

    with closing((visitor := Visitor(gateway)).http):
        visitor.sign_in(developer.token)
        assert others not in visitor.read("/sandboxes") + visitor.read("/")
        assert own in visitor.read(f"/sandboxes/{own}")
        assert visitor.get(f"/sandboxes/{others}").status_code == 403
        assert visitor.post("/sign-out").status_code == 303
    assert developer.delete(f"/sandboxes/{own}").status_code == 204


def test_a_sandbox_may_name_only_its_teams_repositories(gateway, member):
    apply_recipe(gateway, "team-repositories")
    developer = member("dev", "payments")

    assert create(developer, repos=["Acme/Billing"]).status_code == 201
    refused = create(developer, repos=["acme/billing", "acme/shop"])

    assert (refused.status_code, refused.json()["rule"]) == (403, "team-repositories")
    assert create(member("dev"), repos=["acme/billing"]).status_code == 403
    assert create(gateway.admin, user="bob", repos=["acme/billing"]).status_code == 403
    decided = gateway.records("sandbox_creation", user=developer.name)
    assert [one["decision"] for one in decided] == ["AUDIT_DECISION_ALLOW", "AUDIT_DECISION_DENY"]
    assert [one["policy_rule"] for one in decided] == ["default-allow", "team-repositories"]
    assert gateway.records("sandbox_creation", sandbox=decided[1]["resource_id"]) == decided[1:]
    assert len(developer.get("/sandboxes").json()["sandboxes"]) == 1


def test_tokens_must_expire_also_after_a_rotation(gateway):
    gateway.apply_policy(ALLOW_ALL)
    earlier = gateway.create_sandbox()
    apply_recipe(gateway, "tokens-expire", "team-repositories")  # As the rollout guide does.

    assert "give --ttl" in gateway.cli("sandbox", "create", "endless", status=1).stderr
    brief = gateway.create_sandbox(ttl="7d")

    for sandbox, body, status in (
        (brief, {}, 200),
        (brief, {"ttl": "8d"}, 403),
        (earlier, {}, 403),
    ):
        assert (
            gateway.admin.post(f"/sandboxes/{sandbox.name}/token", json=body).status_code == status
        )
    assert earlier.client().request("ping").result == {}


def test_only_a_rule_that_names_the_action_decides_it(gateway):
    gateway.apply_policy('forbid (principal == MCP::User::"owner", action, resource);')
    assert create(gateway.admin).status_code == 201


def test_an_error_in_a_rule_refuses_the_sandbox(gateway):
    gateway.apply_policy(ALLOW_ALL + forbid('resource.getTag("tier") == "gold"', "createSandbox"))
    assert create(gateway.admin).status_code == 403
    assert create(gateway.admin, tags={"tier": "free"}).status_code == 201


def test_a_profiles_rules_bind_only_its_new_sandboxes(gateway):
    more = {
        "entities/profiles.yaml": "closed: {}",
        "policies/profiles/closed/new.cedar": forbid(action="createSandbox"),
    }
    gateway.apply_policy(ALLOW_ALL, more)
    assert [create(gateway.admin, profile=p).status_code for p in ("closed", "default")] == [
        403,
        201,
    ]


def test_a_change_to_these_rules_is_diffed_and_replayed(gateway):
    rule = forbid("!(resource has lifetime)", "createSandbox")
    gateway.apply_policy(permit() + rule)
    since = clock.timestamp()
    create(gateway.admin), create(gateway.admin, ttl="1h")
    looser = {"files": {"policies/test.cedar": permit()}}

    lines = gateway.admin.post("/policy/replay", json=looser | {"since": since}).text.splitlines()
    replayed = json.loads(lines[-1])["result"]

    assert [(one["tool"], one["after"]) for one in replayed["groups"]] == [
        ("createSandbox", "allow")
    ]
    assert gateway.api("POST", "/policy/diff", looser)["widened"]
