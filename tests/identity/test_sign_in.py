"""People who sign an agent in."""

import html
import time

import httpx2
import pytest

from tests.audit.test_schema import VALIDATOR
from tests.console.support import MARKUP, value_of
from tests.harness.client import ERAS, http_client
from tests.harness.scripted import tool
from tests.harness.support import wait_for
from tests.identity.person import (
    PROFILES,
    REDIRECT_URI,
    OAuthClient,
    Person,
    sign_in_settings,
    tokens_of,
)
from tests.trackers.support import PAY, budget, pay

POLICY = budget(100, '@track("spent") @per("sandbox") @value("amount")') + (
    '@reason("not while on leave") forbid (principal in MCP::Team::"away",'
    ' action == MCP::Action::"createSandbox", resource);'
)


@pytest.fixture(scope="module")
def gateway_settings(provider):
    settings = sign_in_settings(provider)
    return settings | {"oidc_teams": f"{settings['oidc_teams']},on-leave=away"}


@pytest.fixture(scope="module", autouse=True)
def server(gateway, make_server):
    gateway.apply_policy(POLICY, PROFILES)
    gateway.add_server(made := make_server(tool("echo"), PAY))
    yield made
    for record in gateway.records():
        VALIDATOR.validate(record)


@pytest.fixture
def person(provider):
    return Person(provider)


@pytest.fixture
def agent(gateway):
    return OAuthClient(gateway.url)


def sandboxes_of(gateway, person):
    found = gateway.api("GET", "/sandboxes")["sandboxes"]
    return [one for one in found if one["user"] == person.name]


def works(gateway, tokens):
    return gateway.client(tokens.access_token).initialize().status == 200


def causes(gateway, person):
    changes = gateway.records("sandbox_change", user=person.name)
    return [cause for one in changes if (cause := one["sandbox_change"].get("cause"))]


def refusal_page(person, url):
    with http_client() as browser:
        page = person.open(browser, url)
    assert page.status_code >= 400
    assert "question" not in page.text
    return html.unescape(page.text)


def test_a_refusal_leads_to_the_metadata(gateway):
    challenge = gateway.client(None).initialize().headers["www-authenticate"]
    with http_client() as http:
        resource = http.get(challenge.partition('resource_metadata="')[2].rstrip('"')).json()
        (issuer,) = resource["authorization_servers"]
        server = http.get(f"{issuer}/.well-known/oauth-authorization-server").json()
    assert (resource["resource"], server["issuer"]) == (f"{gateway.url}/mcp", gateway.url)
    assert server["code_challenge_methods_supported"] == ["S256"]


def test_without_the_setting_nothing_offers_to_sign_in(make_gateway):
    plain = make_gateway().start()
    assert "resource_metadata" not in plain.client(None).initialize().headers["www-authenticate"]
    for path in ("/.well-known/oauth-protected-resource/mcp", "/oauth/authorize"):
        assert plain.admin.get(plain.url + path).status_code == 404


@pytest.mark.parametrize("era", ERAS)
def test_the_person_gets_one_sandbox_whatever_the_client(gateway, person, agent, era):
    other = OAuthClient(gateway.url, client_name="Another agent")
    both = [one.sign_in(person) for one in (agent, other)]

    first, second = (gateway.client(tokens.access_token, era).open() for tokens in both)
    assert not pay(first, 60).denial
    assert pay(second, 60).denial["rule"] == "budget"

    (made,) = sandboxes_of(gateway, person)
    assert (made["profile"], made["teams"], made["origin"]) == ("staff", ["eng"], "sign-in")
    assert sorted(one["client"] for one in made["sign_ins"]) == ["Another agent", "Test agent"]
    calls = gateway.records("tool_invocation", sandbox=made["name"])
    assert [one["username"] for one in calls] == [person.name] * 2
    signed = gateway.records("sign_in", sandbox=made["name"])[0]["sign_in"]
    assert (signed["client"], signed["redirect_host"]) == ("Test agent", "127.0.0.1:7777")
    written = gateway.export().decode() + gateway.output()
    assert not any(t in written for one in both for t in (one.access_token, one.refresh_token))


def test_each_sign_in_refreshes_the_teams_and_the_profile(gateway, person, agent):
    earlier = gateway.client(agent.sign_in(person).access_token).open()
    (before,) = sandboxes_of(gateway, person)
    person.name = f"renamed-{person.name}"
    person.become(["Sales, EMEA", "on-call"])

    agent.sign_in(person)

    (after,) = sandboxes_of(gateway, person)
    assert (after["id"], after["profile"], after["teams"]) == (before["id"], "guest", ["sre"])
    assert "echo" not in earlier.tools()


def test_removing_the_sandbox_signs_out_and_sheds_no_tracker(gateway, person, agent):
    tokens = agent.sign_in(person)
    assert not pay(gateway.client(tokens.access_token).open(), 100).denial

    gateway.api("DELETE", f"/sandboxes/{sandboxes_of(gateway, person)[0]['name']}")
    anew = agent.sign_in(person)

    assert not works(gateway, tokens)
    assert agent.refresh(tokens).json()["error"] == "invalid_grant"
    assert pay(gateway.client(anew.access_token).open(), 1).denial["rule"] == "budget"


@pytest.mark.parametrize(
    ("groups", "cause"), [([], "in no group"), (["engineers", "on-leave"], "not while on leave")]
)
def test_a_refused_sign_in_ends_the_earlier_ones(gateway, person, agent, groups, cause):
    tokens = agent.sign_in(person)
    person.become(groups)

    assert cause in refusal_page(person, agent.authorization_url())

    assert not works(gateway, tokens)
    assert causes(gateway, person) == ["refused"]


@pytest.mark.parametrize("how", ["removed", "refused"])
def test_an_open_consent_page_does_not_undo_a_cut_off(gateway, person, agent, how):
    agent.sign_in(person)
    with http_client() as browser:
        question = value_of("question", person.open(browser, agent.authorization_url()).text)
        if how == "removed":
            gateway.api("DELETE", f"/sandboxes/{sandboxes_of(gateway, person)[0]['name']}")
        else:
            person.become([])
            refusal_page(person, agent.authorization_url())

        form = {"question": question, "answer": "allow"}
        assert browser.post(f"{gateway.url}/oauth/consent", data=form).status_code == 401

    person.become(["engineers"])
    assert works(gateway, agent.sign_in(person))


def test_a_dead_token_cannot_use_up_its_owners_limit(gateway, person, agent):
    dead, live = agent.sign_in(person), agent.sign_in(person)
    agent.post("revoke", data={"client_id": agent.id, "token": dead.refresh_token})
    assert {agent.refresh(dead).status_code for _ in range(110)} == {400}
    assert works(gateway, tokens_of(agent.refresh(live)))


def test_an_address_that_is_not_verified_gets_no_sandbox(gateway, provider, agent):
    person = Person(provider, email_verified=False)
    assert "has not verified" in refusal_page(person, agent.authorization_url())
    assert sandboxes_of(gateway, person) == []


def test_the_consent_page_names_the_client_its_redirect_and_the_profile(gateway, person):
    elsewhere = "https://agent.example.com/back"
    agent = OAuthClient(gateway.url, client_name=MARKUP, redirect_uris=[elsewhere])
    with http_client() as browser:
        page = person.open(browser, agent.authorization_url(redirect_uri=elsewhere))

    assert MARKUP not in page.text
    for text in (MARKUP, "agent.example.com", "not to this computer", "staff", person.name):
        assert text in html.unescape(page.text)
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert sandboxes_of(gateway, person) == []


def test_a_denial_reaches_the_agent_and_makes_nothing(gateway, person, agent):
    back = httpx2.URL(person.answer(agent.authorization_url(), "deny").headers["location"])
    assert dict(back.params) == {"error": "access_denied", "iss": gateway.url, "state": "the state"}
    assert sandboxes_of(gateway, person) == []


def test_consent_cannot_be_given_from_another_browser_or_site(gateway, person, agent):
    with http_client() as browser, http_client() as other:
        page = person.open(browser, agent.authorization_url())
        form = {"question": value_of("question", page.text), "answer": "allow"}
        url, foreign = f"{gateway.url}/oauth/consent", {"Origin": "https://other.example.com"}
        assert other.post(url, data=form).status_code == 401
        assert browser.post(url, data=form, headers=foreign).status_code == 403
        assert browser.post(url, data=form).status_code == 303


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"code_challenge": None}, "must use PKCE"),
        ({"code_challenge_method": "plain"}, "must use PKCE"),
        ({"response_type": "token"}, "response_type=code"),
        ({"redirect_uri": "https://other.example.com/"}, "not one that it has registered"),
        ({"redirect_uri": f"{REDIRECT_URI}/more"}, "not one that it has registered"),
        ({"resource": "https://other.example.com/mcp"}, "another resource"),
        ({"client_id": "cgi_unknown"}, "not registered"),
        ({"state": "x" * 3000}, "longer than"),
    ],
)
def test_a_bad_request_gets_a_page_and_no_redirect(person, agent, changes, cause):
    assert cause in refusal_page(person, agent.authorization_url(**changes))


def test_a_loopback_redirect_may_use_any_port(person, agent):
    uri = REDIRECT_URI.replace("7777", "50123")
    back = httpx2.URL(person.answer(agent.authorization_url(redirect_uri=uri)).headers["location"])
    assert back.port == 50123
    assert agent.redeem(back.params["code"], redirect_uri=uri).is_success


def test_a_code_needs_its_verifier_client_and_redirect_and_works_once(gateway, person, agent):
    code = agent.code_for(person)
    for changes in (
        {"code_verifier": "x" * 43},
        {"client_id": OAuthClient(gateway.url).id},
        {"redirect_uri": "http://127.0.0.1:7777/other"},
        {"resource": "https://other.example.com/mcp"},
    ):
        assert agent.redeem(code, **changes).status_code == 400

    tokens = tokens_of(agent.redeem(code))
    assert works(gateway, tokens)

    assert agent.redeem(code).json()["error"] == "invalid_grant"
    assert not works(gateway, tokens)


def test_a_reused_refresh_token_revokes_its_family_alone(gateway, person, agent):
    first, unrelated = agent.sign_in(person), agent.sign_in(person)
    second = tokens_of(agent.refresh(first, scope="anything"))
    stream = gateway.client(second.access_token).open().listen()

    assert "used before" in agent.refresh(first).json()["error_description"]

    assert [works(gateway, one) for one in (first, second, unrelated)] == [False, False, True]
    assert agent.refresh(second).json()["error"] == "invalid_grant"
    assert causes(gateway, person) == ["reused"]
    wait_for(stream.ended.is_set, "the stream to end")


def test_requests_that_met_an_expired_token_may_each_refresh(make_gateway, provider, person):
    gateway = make_gateway(**sign_in_settings(provider), access_token_lifetime=2).start()
    gateway.apply_policy(POLICY, PROFILES)
    agent = OAuthClient(gateway.url)
    expired = agent.sign_in(person)
    wait_for(lambda: not works(gateway, expired), "the access token to expire")

    # Each sends the refresh token that the client holds by then: the old one, or the new.
    first = tokens_of(agent.refresh(expired))
    racing = [tokens_of(agent.refresh(one)) for one in (expired, first, first, expired)]
    assert works(gateway, racing[-1])
    assert causes(gateway, person) == []

    time.sleep(3)
    assert "used before" in agent.refresh(expired).json()["error_description"]
    assert causes(gateway, person) == ["reused"]


def test_each_token_is_good_for_one_thing(gateway, person, agent):
    code = agent.code_for(person)
    tokens = tokens_of(agent.redeem(code))
    for token in (code, tokens.refresh_token, tokens.refresh_token.replace("cgr_", "cga_", 1)):
        assert gateway.client(token).initialize().status == 401
    assert agent.refresh(tokens, refresh_token=tokens.access_token).status_code == 400
    assert OAuthClient(gateway.url).refresh(tokens).status_code == 400
    with http_client(tokens.access_token, base_url=gateway.url) as http:
        assert http.get("/api/v1/sandboxes").status_code == 401
    assert works(gateway, tokens_of(agent.refresh(tokens)))


def test_only_its_own_client_revokes_a_sign_in(gateway, person, agent):
    tokens = agent.sign_in(person)
    for client, remains in ((OAuthClient(gateway.url), True), (agent, False)):
        form = {"client_id": client.id, "token": tokens.access_token}
        assert client.post("revoke", data=form).status_code == 200
        assert works(gateway, tokens) is remains
    assert causes(gateway, person) == ["revoked"]


def test_a_client_with_a_secret_must_send_it(gateway, person):
    agent = OAuthClient(gateway.url, token_endpoint_auth_method="client_secret_post")
    code, secret = agent.code_for(person), agent.registration.json()["client_secret"]
    assert agent.redeem(code, client_secret="wrong").status_code == 401
    assert agent.redeem(code, client_secret=secret).is_success


@pytest.mark.parametrize(
    ("metadata", "status"),
    [
        ({"redirect_uris": ["http://agent.example.com/"]}, 400),
        ({"redirect_uris": ["javascript:alert(1)"]}, 400),
        ({"redirect_uris": [f"https://example.com/{'a' * 900}"]}, 400),
        ({"redirect_uris": None}, 400),
        ({"client_name": "x" * 20_000}, 413),
    ],
)
def test_a_bad_registration_is_refused(gateway, metadata, status):
    answer = OAuthClient(gateway.url, **metadata).registration
    assert answer.status_code == status
    assert answer.json()["error_description"]


@pytest.mark.parametrize("endpoint", ["register", "token", "revoke"])
@pytest.mark.parametrize("body", [b"", b"[]", b"\xff{", b"client_id=%ff&grant_type=x"])
@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "multipart/form-data"])
def test_a_malformed_body_gets_an_oauth_error(agent, endpoint, body, kind):
    answer = agent.post(endpoint, content=body, headers={"Content-Type": kind})
    assert answer.status_code in (400, 401)
    assert answer.json()["error"]


def test_the_oldest_of_too_many_sign_ins_ends(gateway, person, agent):
    oldest, *others = (agent.sign_in(person) for _ in range(21))
    assert [works(gateway, one) for one in (oldest, others[0])] == [False, True]
    assert causes(gateway, person) == ["too_many"]


def test_tokens_outlive_a_restart_but_not_their_time(make_gateway, provider, person):
    lifetimes = {"access_token_lifetime": 2, "sign_in_lifetime": 8}
    gateway = make_gateway(**sign_in_settings(provider), **lifetimes).start()
    gateway.apply_policy(POLICY, PROFILES)
    agent = OAuthClient(gateway.url)
    code = agent.code_for(person)
    assert 'names the profile "staff"' in gateway.output()  # It began with the starter policy.
    gateway.restart()
    tokens = tokens_of(agent.redeem(code))
    client = gateway.client(tokens.access_token).open()

    wait_for(lambda: client.request("ping").status == 401, "the access token to expire")
    tokens = tokens_of(agent.refresh(tokens))
    client.http.headers["Authorization"] = f"Bearer {tokens.access_token}"
    assert client.request("ping").result == {}  # In the same session.

    wait_for(lambda: sandboxes_of(gateway, person)[0]["is_expired"], "the sign-in to end")
    assert agent.refresh(tokens).json()["error"] == "invalid_grant"
    assert works(gateway, agent.sign_in(person))
