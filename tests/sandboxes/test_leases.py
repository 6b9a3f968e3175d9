"""A leased token works for as long as its holder renews it, and no longer."""

import time
from contextlib import closing

from tests.cli.test_run import client_of, running, sandboxes
from tests.harness.client import http_client
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import unique, wait_for


def changes(gateway):
    return [one["sandbox_change"]["change"] for one in gateway.records("sandbox_change")]


def test_the_token_outlives_an_outage_and_the_operators_token_but_not_run(
    make_gateway, make_server
):
    gateway, server = make_gateway().start(), make_server(tool("wait", "sleep"))
    gateway.apply_policy(ALLOW_ALL)
    flags = "--lease", "3s", "--static-mcp", gateway.add_server(server)
    gateway.settings["token"] = gateway.api("POST", "/tokens", {"name": "ann", "role": "operator"})[
        "token"
    ]
    with running(gateway, *flags) as (process, environment), client_of(environment) as client:
        gateway.api("DELETE", "/tokens/ann")
        assert client.call("wait", {"seconds": 4}).text
        assert changes(gateway) == ["created"]
        assert gateway.records("sandbox_change")[0]["sandbox_change"]["lease_seconds"] == 3

        gateway.stop()
        assert any("lease has lapsed" in line for line in process.stderr)
        gateway.start()
        wait_for(lambda: client.request("ping").status == 200, "the lease to be resumed")
        assert changes(gateway) == ["created", "lease_resumed"]

        process.kill()
        assert client.call("wait", {"seconds": 50}).message["error"]["message"].endswith("revoked")
        assert client.request("ping").status == 401
    assert [one["is_expired"] for one in sandboxes(gateway)] == [True]


def test_by_default_a_lease_lasts_three_minutes(gateway):
    with running(gateway) as (process, _):
        assert [one["lease_seconds"] for one in sandboxes(gateway)] == [180]
        process.communicate(timeout=30)


def test_only_its_own_token_renews_a_lease_and_only_within_the_ttl(gateway):
    def create(**fields):
        return gateway.api("POST", "/sandboxes", {"name": unique("box"), "lease": "1h", **fields})

    def renew(token):
        with closing(http_client(token)) as http:
            return http.post(f"{gateway.url}/lease").status_code

    made, short = create(), create(ttl="0.1s")
    path, lease_token = f"/sandboxes/{made['name']}", made["lease_token"]
    assert [renew(one) for one in (None, made["token"], gateway.owner_token)] == [401] * 3
    assert gateway.api("GET", path)["expires_at"] == made["expires_at"]
    time.sleep(0.1)
    assert (renew(lease_token), renew(short["lease_token"])) == (204, 401)
    assert gateway.api("GET", path)["expires_at"] > made["expires_at"]

    assert gateway.client(lease_token).initialize().status == 401
    with closing(http_client(lease_token)) as http:
        assert http.get(f"{gateway.url}/api/v1/sandboxes").status_code == 401
    assert lease_token.encode() not in gateway.export()
    assert any("lease" in str(one) for one in gateway.records("authentication"))
    gateway.api("DELETE", path)
    assert renew(lease_token) == 401
