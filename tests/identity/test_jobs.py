"""Jobs that bring a JWT to /mcp."""

import json
from contextlib import closing

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from gateway.proxy.link import Link
from gateway.proxy.server import in_background
from tests.audit.test_schema import VALIDATOR
from tests.harness.client import ERAS, McpClient, http_client
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import unique, wait_for
from tests.identity.issuer import AUDIENCE, Issuer, github, gitlab, issuers_file, kubernetes
from tests.oauth.provider import Provider, consent
from tests.trackers.support import PAY, budget, pay

PROFILES = {"entities/profiles.yaml": "ci: {mode: static}\nrelease: {mode: static}"}
OWN_BUDGET = budget(100, '@track("spent") @per("sandbox") @value("amount")')


@pytest.fixture(scope="module")
def gateway_settings():
    return {"max_job_sandboxes": 3}


@pytest.fixture(scope="module")
def server(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL)
    made = make_server(tool("echo"), tool("nap", "sleep"), PAY)
    made.name = gateway.add_server(made)
    return made


@pytest.fixture
def admit(gateway, server):
    yield lambda *entries, policy=ALLOW_ALL: gateway.apply_policy(
        policy, PROFILES | issuers_file(*entries)
    )
    for record in gateway.records():
        VALIDATOR.validate(record)


def sandboxes_of(gateway, issuer):
    found = gateway.api("GET", "/sandboxes")["sandboxes"]
    return [one for one in found if one["created_by"] == issuer.url]


def changes_of(gateway, name):
    return [one["sandbox_change"] for one in gateway.records("sandbox_change", sandbox=name)]


def refusal(gateway, token, status=401):
    reply = gateway.client(token).initialize()
    assert reply.status == status, reply.raw
    return reply.error["message"]


@pytest.mark.parametrize("era", ERAS)
def test_a_github_job_gets_its_sandbox_and_comes_back_to_it(gateway, issuer, admit, era):
    admit(issuer.entry(profile="ci", user="{actor}", agent="{workflow}", tags={"ref": "{ref}"}))
    claims = github()

    for _ in range(2):
        assert not gateway.client(issuer.token(claims), era).open().call("echo").denial

    (made,) = sandboxes_of(gateway, issuer)
    assert made["name"].startswith(f"acme-shop-{claims['run_id']}--")
    assert (made["profile"], made["user"], made["repos"]) == ("ci", "ann", ["acme/shop"])
    assert (made["agent"], made["tags"]) == ("Review", {"ref": "refs/heads/main"})
    assert made["entry"] == f"{issuer.url} (repository_owner=acme)"
    (created,) = changes_of(gateway, made["name"])
    used = ("sub", "repository_owner", "repository", "run_id", "actor", "workflow", "ref")
    assert created["claims"] == {name: claims[name] for name in used}
    calls = gateway.records("tool_invocation", sandbox=made["name"])
    assert [one["username"] for one in calls] == ["ann", "ann"]

    gateway.client(issuer.token(github()), era).open()
    assert len(sandboxes_of(gateway, issuer)) == 2


def test_a_gitlab_job_gets_the_first_entry_that_matches(gateway, issuer, admit):
    sandbox = {"key": "{job_id}", "repos": ["{project_path}"], "teams": ["{groups_direct}"]}
    protected = {"namespace_path": "acme/*", "ref_protected": True, "ref": ["main", "v*"]}
    admit(
        issuer.entry(protected, profile="release", **sandbox),
        issuer.entry({"groups_direct": "acme/on-call"}, profile="ci", **sandbox),
    )

    for claims in (gitlab(), gitlab(ref="fix", ref_protected="false")):
        gateway.client(issuer.token(claims)).open()

    made = sandboxes_of(gateway, issuer)
    assert sorted(one["profile"] for one in made) == ["ci", "release"]  # Though the keys are equal.
    assert made[0]["repos"] == ["acme/platform/deploy"]
    assert made[0]["teams"] == ["acme/on-call", "acme/platform"]


@pytest.mark.parametrize("keys", ["discovery", "jwks_url", "jwks"])
def test_a_pod_gets_its_sandbox_by_nested_claims(gateway, issuer, admit, keys):
    entry = issuer.entry(
        {"kubernetes.io": {"namespace": "agents"}},
        key="{kubernetes.io.pod.name}",
        repos=[],
        agent="{kubernetes.io.serviceaccount.name}",
    )
    cluster = {"issuer": "https://kubernetes.default.svc.cluster.local"}
    source = {
        "discovery": {},
        "jwks_url": cluster | {"jwks_url": f"{issuer.url}/keys"},
        "jwks": cluster | {"jwks": issuer.jwks},
    }[keys]
    admit(entry := entry | source)
    named = {"iss": entry["issuer"]}

    gateway.client(issuer.token(kubernetes() | named)).open()

    (made,) = (one for one in gateway.api("GET", "/sandboxes")["sandboxes"] if one["agent"])
    assert (made["name"].partition("--")[0], made["agent"]) == ("triage-69cb", "triage")
    assert "kubernetes.io.namespace" in refusal(gateway, issuer.token(kubernetes("web") | named))
    assert issuer.fetches == {"discovery": 2, "jwks_url": 1, "jwks": 0}[keys]


def test_a_bad_jwt_creates_nothing_and_the_log_gives_the_cause(gateway, issuer, admit):
    admit(issuer.entry(user="{actor}", tags={"folder": "{workflow}"}))
    good, header = issuer.claims(github()), {"kid": issuer.key_id}
    other_key = rsa.generate_private_key(65537, 2048)
    cases = [
        (jwt.encode(good, other_key, "RS256", header), "signature"),
        (jwt.encode(good, other_key, "RS256", {"kid": "other"}), "does not publish"),
        (jwt.encode(good, None, "none", header), "unsigned"),
        (jwt.encode(good, "a shared secret of some 32 bytes", "HS256", header), "public key"),
        (issuer.token(github(), -1), "expired"),
        (issuer.token(github(exp=None)), 'no "exp" claim'),
        (issuer.token(github(exp=10**400)), "no time in seconds"),
        (issuer.token(github(nbf=good["exp"])), "not valid yet"),
        (issuer.token(github(aud="https://cloud.example.com")), "audience"),
        (issuer.token(github(iss="https://other.example.com")), "issuer is not in"),
        (issuer.token(github("rival/shop")), 'because of "repository_owner"'),
        (issuer.token(github(run_id=None)), 'no "run_id" claim'),
        (issuer.token(github(actor="")), '"actor" must be one value'),
        (issuer.token(github(actor=["ann", "bob"])), '"actor" must be one value'),
        (issuer.token(github("acme/a b")), "no valid sandbox"),
        *((issuer.token(github(workflow=w)), "fills a tag") for w in ("a/../b", "/etc", "-rf")),
        ("a.b.c", "not valid"),
    ]

    for token, cause in cases:
        assert cause in refusal(gateway, token)

    assert sandboxes_of(gateway, issuer) == []

    def is_all_logged():
        logged = [one["deny_reason"][0] for one in gateway.records("authentication")]
        return all(any(cause in reason for reason in logged) for _, cause in cases)

    wait_for(is_all_logged, "each cause's record")
    assert "has expired" in gateway.cli("audit", "log", "--type", "authentication").stdout
    written = gateway.export().decode() + gateway.output()
    assert not any(token.split(".")[1] in written for token, _ in cases[:-1])


def test_the_claims_of_a_key_are_kept_apart(gateway, issuer, admit):
    admit(issuer.entry(key="{actor} {workflow}"))
    for actor, workflow in (("a b", "c"), ("a", "b c")):
        gateway.client(issuer.token(github(actor=actor, workflow=workflow))).open()
    assert len(sandboxes_of(gateway, issuer)) == 2


def test_a_jwt_with_the_same_key_must_yield_the_same_sandbox(gateway, issuer, admit):
    admit(issuer.entry(key="{run_id}", user="{actor}", teams=["{ref_type}"], tags={"r": "{ref}"}))
    gateway.client(issuer.token(first := github())).open()

    others = {"actor": "user", "ref_type": "teams", "repository": "repositories", "ref": "tags"}
    for claim, what in others.items():
        assert f"other {what}" in refusal(gateway, issuer.token(first | {claim: "acme/other"}))


def test_a_renewed_jwt_keeps_its_session_and_trackers(gateway, issuer, admit):
    admit(issuer.entry(profile="ci"), policy=OWN_BUDGET)
    client = gateway.client(issuer.token(claims := github(), 2)).open()
    stream = client.listen()
    assert not pay(client, 60).denial

    wait_for(stream.ended.is_set, "the stream to end with its token")
    assert pay(client, 1).status == 401
    client.http.headers["Authorization"] = f"Bearer {issuer.token(claims)}"

    assert pay(client, 60).denial["rule"] == "budget"
    assert not pay(client, 40).denial


def test_an_unused_sandbox_is_removed_but_sheds_no_tracker(gateway, issuer, admit):
    admit(issuer.entry(profile="ci", ttl="1s"), policy=OWN_BUDGET)
    token = issuer.token(github())
    assert not pay(gateway.client(token).open(), 100).denial
    (made,) = sandboxes_of(gateway, issuer)

    wait_for(lambda: not sandboxes_of(gateway, issuer), "its removal")

    assert changes_of(gateway, made["name"])[-1]["cause"] == "unused"
    assert pay(gateway.client(token).open(), 1).denial["rule"] == "budget"

    wait_for(lambda: not sandboxes_of(gateway, issuer), "its next removal")
    assert made["id"] in gateway.cli("tracker", "ls", "--sandbox", made["id"]).stdout
    gateway.cli("tracker", "reset", "spent", "--sandbox", made["id"], "--reason", "a new try")
    assert not pay(gateway.client(token).open(), 1).denial


def test_a_long_call_counts_as_use(gateway, issuer, admit):
    admit(issuer.entry(profile="ci", ttl="1s"))
    assert not gateway.client(issuer.token(github())).open().call("nap", {"seconds": 3.5}).denial


def test_removing_an_entry_cuts_its_sandboxes_off(gateway, issuer, admit):
    staying = issuer.entry({"repository_owner": "partner"}, profile="ci")
    admit(issuer.entry(profile="ci"), staying)
    ours, theirs = (
        gateway.client(issuer.token(github(name))).open() for name in ("acme/a", "partner/a")
    )
    stream, name = ours.listen(), min(one["name"] for one in sandboxes_of(gateway, issuer))

    admit(staying)

    assert ours.call("echo").status == 401
    assert not theirs.call("echo").denial
    assert [one["repos"] for one in sandboxes_of(gateway, issuer)] == [["partner/a"]]
    wait_for(stream.ended.is_set, "the stream to end")
    wait_for(lambda: changes_of(gateway, name)[-1].get("cause") == "cut_off", "the record")


def test_a_changed_entry_makes_the_sandbox_anew_with_its_trackers(gateway, issuer, admit):
    admit(issuer.entry(profile="ci"), policy=OWN_BUDGET)
    token = issuer.token(github())
    assert not pay(gateway.client(token).open(), 100).denial

    admit(issuer.entry(profile="release"), policy=OWN_BUDGET)

    assert pay(gateway.client(token).open(), 1).denial["rule"] == "budget"
    assert [one["profile"] for one in sandboxes_of(gateway, issuer)] == ["release"]


def test_cached_keys_outlast_an_outage_and_a_new_revision(gateway, issuer, admit):
    admit(issuer.entry(profile="ci"))
    gateway.client(issuer.token(claims := github())).open()
    issuer.is_down = True

    admit(issuer.entry(profile="ci"), policy=f"// Changed.\n{ALLOW_ALL}")

    for one in (claims, github()):
        assert not gateway.client(issuer.token(one)).open().call("echo").denial


def test_an_issuer_that_was_never_reached_admits_nobody(gateway, issuer, admit):
    issuer.is_down = True
    admit(issuer.entry())
    assert "could not be fetched" in refusal(gateway, issuer.token(github()), 503)


def test_two_issuers_never_share_a_sandbox(gateway, issuer, admit):
    with closing(Issuer()) as other:
        admit(issuer.entry(), other.entry())
        claims = github()
        session = gateway.client(issuer.token(claims)).open().session_id
        intruder = gateway.client(other.token(claims)).open()
        intruder.session_id = session
        assert intruder.request("tools/list").status == 404
        forged = other.token(claims | {"iss": issuer.url})
        assert "does not publish" in refusal(gateway, forged)


def test_an_entry_has_a_bounded_number_of_sandboxes(gateway, issuer, admit):
    admit(issuer.entry())
    tokens = [issuer.token(github()) for _ in range(4)]
    for token in (*tokens[:3], tokens[0]):
        gateway.client(token).open()
    assert "CEDARGATE_MAX_JOB_SANDBOXES" in refusal(gateway, tokens[3], 429)


def test_a_forbid_on_new_sandboxes_binds_jobs(gateway, issuer, admit):
    forbid = """@reason("not that one") forbid (principal, action == MCP::Action::"createSandbox",
        resource in MCP::Repository::"acme/vault") when { resource.origin == "job" };"""
    admit(issuer.entry(), policy=ALLOW_ALL + forbid)

    assert "not that one" in refusal(gateway, issuer.token(github("acme/vault")), 403)
    gateway.client(issuer.token(github())).open()

    assert [one["repos"] for one in sandboxes_of(gateway, issuer)] == [["acme/shop"]]


def test_a_jobs_sandbox_has_no_token_and_its_jwt_is_no_operators(gateway, issuer, admit):
    admit(issuer.entry())
    gateway.client(token := issuer.token(github())).open()
    (made,) = sandboxes_of(gateway, issuer)

    assert "has no token" in gateway.cli("sandbox", "rotate-token", made["name"], status=1).stderr
    assert gateway.admin.post("/sandboxes", json={"name": made["name"]}).status_code == 422
    for digits in (12, 16):  # As a script names one after its commit.
        assert gateway.admin.post("/sandboxes", json={"name": f"shop--{'a' * digits}"}).is_success
    with http_client(token) as http:
        assert http.get(f"{gateway.url}/api/v1/sandboxes").status_code == 401
    assert "after 1h unused" in gateway.cli("sandbox", "ls").stdout
    (entry,) = gateway.cli_json("issuer", "ls")["issuers"]
    assert (entry["audience"], entry["sandboxes"]) == (AUDIENCE, 1)


def test_a_change_to_the_file_needs_the_permission_to_assign(gateway, issuer, admit):
    without = gateway.apply_policy(ALLOW_ALL, PROFILES)["revision"]
    admit(issuer.entry())
    files = {"policies/test.cedar": f"// Changed.\n{ALLOW_ALL}"} | PROFILES
    token = gateway.api("POST", "/tokens", {"name": unique("sec"), "role": "security"})["token"]

    with http_client(token, base_url=f"{gateway.url}/api/v1") as security:
        for refused in (
            security.put("/policy", json={"files": files | issuers_file(issuer.entry(user="ceo"))}),
            security.put("/policy", json={"files": files}),
            security.post("/policy/rollback", json={"to": without}),
        ):
            assert (refused.status_code, refused.json()["permission"]) == (403, "sandboxes.assign")
        same = files | issuers_file(issuer.entry())
        assert security.put("/policy", json={"files": same}).is_success


def test_a_job_does_not_get_its_users_oauth_tokens(gateway, issuer, admit):
    admit(issuer.entry(profile="ci", user="{actor}"))
    with closing(Provider()) as provider:
        name = gateway.add_server(url=provider.url)
        own = gateway.create_sandbox(name, user="ann").client()
        job = gateway.client(issuer.token(github(actor="ann"))).open()

        def authorize(client, account):
            provider.user = account
            url = client.call(f"{name}-authorize").result["structuredContent"]["url"]
            with http_client() as browser:
                browser.get(consent(url)).raise_for_status()

        authorize(own, "ann")
        assert "whoami" not in job.tools()
        authorize(job, "robot")
        assert [one.call("whoami").text for one in (own, job)] == ["ann", "robot"]
        gateway.api("DELETE", f"/servers/{name}")


def test_a_diff_counts_a_new_entry_as_wider(gateway, issuer, admit):
    admit(ours := issuer.entry())
    for entries, widens in (([ours, issuer.entry({"actor": "ann"})], True), ([], False)):
        files = {"policies/test.cedar": ALLOW_ALL} | PROFILES | issuers_file(*entries)
        assert gateway.api("POST", "/policy/diff", {"files": files})["widened"] is widens


def test_the_proxy_rereads_a_token_that_rotates(gateway, issuer, admit, tmp_path):

    admit(issuer.entry(profile="ci"))
    file, claims = tmp_path / "token", github()
    file.write_text(issuer.token(claims, -1))
    link = Link.from_environment({"MCP_GATEWAY_URL": f"{gateway.url}/mcp"}, file)

    with in_background(link) as address, closing(McpClient(address, None)) as client:
        assert client.initialize().status == 401
        file.write_text(f"\ufeff{issuer.token(claims)}\r\n")
        client.open()
        file.write_text("")  # As while it is being replaced.
        assert json.loads(client.call("echo", {"a": 1}).text) == {"a": 1}
