"""200 payments of 100 at once, against a budget of 1,000: exactly 10 reach the server."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.harness.client import ERAS
from tests.harness.postgres import Postgres
from tests.harness.support import unique, wait_for
from tests.replicas.cluster import running_cluster
from tests.trackers.support import PAY, budget, figures, paid, pay

EACH = 50  # Payments of each of four sandboxes.
SCRIPT = f"""
const all = Array.from({{length: {EACH}}}, () => tools["pay"]({{amount: 100}}));
return (await Promise.allSettled(all)).map((one) => one.reason?.message ?? "paid");
"""


@pytest.fixture(scope="module", params=["one gateway", "two replicas"])
def gateways(request, gateway, tmp_path_factory):
    if request.param == "one gateway":
        yield [gateway]
        return
    folder = tmp_path_factory.mktemp("cluster")
    with closing(Postgres()) as server, running_cluster(folder, server.new_database()) as cluster:
        yield cluster.replicas


def directly(client):
    return [lambda: [pay(client, 100).text]] * EACH


def by_mcp_exec(client):
    arguments = {"name": "pay", "arguments": {"amount": 100}}
    return [lambda: [client.call("mcp-exec", arguments).text]] * EACH


def by_code_mode(client):
    name = json.loads(client.call("code-mode", {"tools": ["pay"]}).text)["name"]
    return [lambda: json.loads(client.call(name, {"code": SCRIPT}).text)]


@pytest.mark.parametrize("payments_of", [directly, by_mcp_exec, by_code_mode])
def test_exactly_the_budget_is_spent(gateways, make_server, payments_of):
    bank, user, payments = make_server(PAY, http=True), unique("user"), []
    revision = gateways[0].apply_policy(budget())["revision"]
    name = gateways[0].add_server(bank)
    for number in range(4):
        gateway = gateways[number % len(gateways)]
        sandbox = gateway.create_sandbox(name, user=user)
        payments += payments_of(sandbox.client(ERAS[number // 2]))
    wait_for(lambda: gateways[-1].api("GET", "/policy")["revision"] == revision, "the revision")
    start = threading.Barrier(len(payments))

    def at_once(payment):
        start.wait()
        return payment()

    with ThreadPoolExecutor(len(payments)) as threads:
        answers = [answer for some in threads.map(at_once, payments) for answer in some]

    assert paid(bank) == [100] * 10
    assert (len(answers), sum('"spent" leaves its window' in one for one in answers)) == (200, 190)
    assert figures(gateways[-1], user=user)["sum"] == 1000
    records = gateways[0].records("tool_invocation", user=user)
    calls = [one["tool_invocation"] for one in records if one["resource_id"] == f"{name}:pay"]
    read = [(one["past"]["spent"]["sum"], "counted" in one) for one in calls]
    assert read == [(spent, True) for spent in range(0, 1000, 100)] + [(1000, False)] * 190
    assert gateways[0].verify()["ok"]
