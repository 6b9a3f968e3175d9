"""Jobs and people behind nginx, whose tokens are renewed."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.harness.client import McpClient
from tests.harness.postgres import Postgres
from tests.harness.support import wait_for
from tests.identity.issuer import Issuer, github, issuers_file
from tests.identity.person import PROFILES, OAuthClient, Person, sign_in_settings, tokens_of
from tests.replicas.cluster import running_cluster
from tests.trackers.support import PAY, budget, pay

POLICY = budget(10, '@track("spent") @per("sandbox") @value("amount")')


@pytest.fixture(scope="module")
def issuer():
    with closing(Issuer()) as running:
        yield running


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, provider, issuer):
    folder, settings = tmp_path_factory.mktemp("cluster"), sign_in_settings(provider)
    with (
        closing(Postgres()) as postgres,
        running_cluster(folder, postgres.new_database(), **settings) as running,
    ):
        entries = issuers_file(
            issuer.entry({"repository_owner": "brief"}, ttl="2s"), issuer.entry(profile="staff")
        )
        running.replicas[0].apply_policy(POLICY, PROFILES | entries)
        yield running
        assert running.replicas[1].verify()["ok"]


@pytest.fixture(scope="module")
def bank(cluster, make_server):
    cluster.replicas[0].add_server(server := make_server(PAY))
    for replica in cluster.replicas:
        wait_for(lambda replica=replica: replica.api("GET", "/servers")["servers"], "the server")
    return server


def changes(gateway, run_id):
    found = (one for one in gateway.records("sandbox_change") if run_id in one["sandbox"])
    return [one["sandbox_change"]["change"] for one in found]


def test_twenty_first_requests_at_once_make_one_sandbox(cluster, issuer):
    claims, start = github(), threading.Barrier(20)
    clients = [cluster.replicas[n % 2].client(issuer.token(claims)) for n in range(20)]

    def begin(client):
        start.wait()
        return client.initialize().status

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(begin, clients)) == [200] * 20
    assert changes(cluster.replicas[0], claims["run_id"]) == ["created"]


def test_a_sandbox_in_use_on_one_replica_is_not_removed_by_the_other(cluster, issuer):
    one, two = cluster.replicas
    client = one.client(issuer.token(claims := github("brief/shop"))).open()
    stream = client.listen()

    assert not stream.ended.wait(6)
    assert changes(two, claims["run_id"]) == ["created"]

    stream.close()
    wait_for(lambda: changes(two, claims["run_id"]) == ["created", "removed"], "one removal")


def job_tokens(issuer):
    claims = github()
    while True:
        yield issuer.token(claims)


def person_tokens(cluster, provider):
    agent = OAuthClient(cluster.url)
    tokens = agent.sign_in(Person(provider))
    while True:
        yield tokens.access_token
        tokens = tokens_of(agent.refresh(tokens))


@pytest.mark.parametrize("who", ["job", "person"])
def test_a_renewed_token_keeps_its_session_trackers_and_replica(
    cluster, issuer, provider, bank, who
):
    tokens = job_tokens(issuer) if who == "job" else person_tokens(cluster, provider)
    earlier = len(cluster.requests())

    def replicas():
        return [one["replica"] for one in cluster.requests()[earlier:] if one["path"] == "/mcp"]

    with closing(McpClient(f"{cluster.url}/mcp", next(tokens))) as client:
        client.open()
        denials = []
        for _ in range(12):
            client.http.headers["Authorization"] = f"Bearer {next(tokens)}"
            denials.append(bool(pay(client, 1).denial))

    assert denials == [False] * 10 + [True] * 2
    wait_for(lambda: len(replicas()) == 14, "nginx's log")
    assert len(set(replicas())) == 1


def test_sandboxes_still_spread_over_the_replicas(cluster, issuer):
    earlier = len(cluster.requests())
    for _ in range(24):
        with closing(McpClient(f"{cluster.url}/mcp", issuer.token(github()))) as client:
            assert client.initialize().status == 200
    assert len({one["replica"] for one in cluster.requests()[earlier:]}) == 2


def test_a_refused_jwt_gets_the_gateways_own_answer(cluster, issuer):
    with closing(McpClient(f"{cluster.url}/mcp", issuer.token(github(), -1))) as client:
        reply = client.initialize()
    assert (reply.status, reply.error["message"]) == (401, "the JWT has expired")
    assert "resource_metadata" in reply.headers["www-authenticate"]


def test_a_refresh_token_works_once_among_replicas(cluster, provider):
    agent = OAuthClient(cluster.url)
    first = agent.sign_in(Person(provider))
    direct = [copy.copy(agent) for _ in cluster.replicas]
    for one, replica in zip(direct, cluster.replicas, strict=True):
        one.url = replica.url

    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda one: one.refresh(first), direct)
        won, lost = sorted(answers, key=lambda answer: answer.status_code)

    assert "used before" in lost.json()["error_description"]
    assert direct[0].refresh(tokens_of(won)).json()["error"] == "invalid_grant"
