"""Operators' tokens, and an OIDC provider's JWTs."""

from contextlib import nullcontext

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from gateway.errors import InvalidInput, Unauthenticated
from gateway.operators.oidc import Oidc
from gateway.settings import Settings
from tests.harness.support import wait_for


@pytest.fixture(scope="module")
def gateway_settings(provider):
    return {
        "oidc_issuer": provider.issuer,
        "oidc_audience": "cedargate",
        "oidc_roles": "platform=operator, secops=security,secops=auditor",
        "oidc_teams": "platform=infra",
    }


def send(gateway, token, method="GET", path="/servers", body=None):
    headers = {"Authorization": f"Bearer {token}"}
    return gateway.admin.request(method, path, json=body, headers=headers)


def test_a_token_is_stored_as_a_hash_and_can_be_removed(gateway):
    made = gateway.cli_json("token", "create", "reviewer", "--role", "Auditor")
    assert (made["name"], made["role"]) == ("reviewer", "auditor")
    assert send(gateway, made["token"]).is_success
    assert made["token"] not in gateway.cli("token", "ls").stdout
    files = gateway.home.path.glob("cedargate.db*")
    assert not any(made["token"].encode() in file.read_bytes() for file in files)
    for name in ("Reviewer", "cedargate"):
        assert (
            gateway.admin.post("/tokens", json={"name": name, "role": "admin"}).status_code == 409
        )
    assert gateway.admin.delete("/tokens/owner").status_code == 409

    gateway.cli("token", "rm", "reviewer")

    assert send(gateway, made["token"]).status_code == 401
    changes = [record["operator_change"]["change"] for record in gateway.records("operator_change")]
    assert changes[-2:] == ["created", "removed"]


def test_a_token_expires(gateway):
    token = gateway.api("POST", "/tokens", {"name": "brief", "role": "admin", "ttl": "1s"})["token"]
    assert send(gateway, token).is_success
    wait_for(lambda: send(gateway, token).status_code == 401, "the token to expire")


def test_groups_give_roles_and_teams(gateway, provider):
    provider.add_user("ada", groups=["platform", "secops", "other"])
    provider.add_user("bob", groups=["other"])
    ada, bob = (provider.id_token(name, "cedargate") for name in ("ada", "bob"))

    assert send(gateway, ada).json()["gateway"]["signed_in_as"] == "ada"
    assert send(gateway, ada, path="/audit/records").is_success
    assert send(gateway, ada, path="/tokens").status_code == 403
    own = send(
        gateway, ada, "POST", "/sandboxes", {"name": "own", "user": "ada", "teams": ["infra"]}
    )
    assert own.json()["created_by"] == "ada"
    foreign = send(gateway, ada, "POST", "/sandboxes", {"name": "foreign", "teams": ["other"]})
    assert foreign.status_code == 403
    assert "a user with no role" in send(gateway, bob).json()["detail"]
    assert gateway.client(ada).initialize().status == 401


def test_jwts_that_are_not_ours_are_refused_and_recorded(gateway, provider):
    provider.add_user("eve", groups=["platform"])
    provider.add_user("owner", groups=["platform"])
    good = provider.id_token("eve", "cedargate")
    claims = jwt.decode(good, options={"verify_signature": False})
    header = {"kid": jwt.get_unverified_header(good).get("kid") or "any"}
    other_key = rsa.generate_private_key(65537, 2048)
    bad = [
        provider.id_token("eve", "another-app"),
        provider.id_token("owner", "cedargate"),
        jwt.encode(claims, other_key, "RS256", header),
        jwt.encode(claims, other_key, "RS256", {"kid": "unknown"}),
        jwt.encode(claims, "a shared secret of some 32 bytes", "HS256", header),
        jwt.encode(claims, None, "none", header),
        good[:-6],
        "a.b.c",
    ]

    assert send(gateway, good).is_success
    assert [send(gateway, token).status_code for token in bad] == [401] * len(bad)
    wait_for(lambda: "another audience" in str(gateway.records("authentication")), "the record")
    assert good[:40] not in gateway.export().decode() + gateway.output()


@pytest.mark.anyio
async def test_an_expired_jwt_is_refused(provider, monkeypatch):
    oidc = Oidc(Settings(oidc_issuer=provider.issuer, oidc_audience="cedargate"))
    token = provider.id_token("eve", "cedargate")
    assert (await oidc.claims(token, "cedargate"))["sub"] == "eve"
    monkeypatch.setattr("gateway.identity.verifier._LEEWAY_SECONDS", -7200)  # As if two hours on.
    with pytest.raises(Unauthenticated):
        await oidc.claims(token, "cedargate")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"oidc_issuer": "http://id.example.com"}, "must be an https URL"),
        ({"oidc_audience": None}, "set CEDARGATE_OIDC_AUDIENCE"),
        ({"oidc_roles": "staff=root"}, '"root" is not one of'),
        ({"oidc_teams": "staff"}, "GROUP=NAME"),
    ],
)
def test_wrong_settings_are_named(settings, cause):
    with pytest.raises(InvalidInput, match=cause):
        Oidc(Settings(**{"oidc_issuer": "https://id.example.com", "oidc_audience": "a"} | settings))


def oidc_with(**settings):
    return Oidc(Settings(oidc_issuer="https://id.example.com", oidc_audience="a", **settings))


@pytest.mark.parametrize(
    ("claims", "is_verified"),
    [
        ({"email_verified": True}, True),
        ({"xms_edov": True}, True),
        ({"xms_edov": "1"}, True),
        ({"xms_edov": False}, False),
        ({"xms_edov": "0"}, False),
        ({"email_verified": False, "xms_edov": True}, False),
        ({}, False),
    ],
)
def test_an_address_must_be_verified(claims, is_verified):
    oidc, claims = oidc_with(oidc_username_claim="email"), claims | {"email": "ann@example.com"}
    with nullcontext() if is_verified else pytest.raises(Unauthenticated, match="xms_edov"):
        assert oidc.operator(claims).name == "ann@example.com"


@pytest.mark.parametrize("sign", [{"_claim_names": {"groups": "src1"}}, {"hasgroups": True}])
def test_groups_that_entra_id_left_out_are_named_as_the_cause(sign):
    with pytest.raises(Unauthenticated, match="since there are too many"):
        oidc_with().operator({"sub": "ann"} | sign)


@pytest.mark.parametrize(
    ("written", "group"),
    [
        ("Sales, EMEA", "Sales, EMEA"),
        ('"a=b,c=d"', "a=b,c=d"),
        ("CN=ops,OU=Groups,DC=example,DC=com", "CN=ops,OU=Groups,DC=example,DC=com"),
        ("/eng/web", "/eng/web"),
    ],
)
def test_a_groups_name_may_hold_commas(written, group):
    oidc = oidc_with(oidc_teams=f"first=one,{written}=two, last=three,")
    assert oidc.operator({"sub": "ann", "groups": [group, "last"]}).teams == ("two", "three")
    assert oidc.operator({"sub": "ann", "groups": ["Sales", "EMEA", "OU"]}).teams == ()


def test_a_comma_that_may_be_a_forgotten_pair_gets_a_warning(caplog):
    oidc_with(oidc_roles='"Sales, EMEA"=auditor,secops,devs=developer')
    assert [one.args[1] for one in caplog.records] == ["secops,devs"]


@pytest.mark.parametrize(
    ("sub", "warnings"),
    [
        ("AAAAAAAAAAAAAAAAAAAAAIkzqFVrSaSaFHy782bbtaQ", 1),
        ("f81d4fae-7dec-11d0-a765-00a0c91e6bf6", 1),
        ("00u1a2b3c4d5e6f7g8h9", 1),
        ("ann@example.com", 0),
        ("ann.lee", 0),
    ],
)
def test_an_opaque_name_gets_one_warning(caplog, sub, warnings):
    oidc = oidc_with()
    for _ in range(2):
        oidc.operator({"sub": sub})
    assert caplog.text.count("CEDARGATE_OIDC_USERNAME_CLAIM") == warnings
