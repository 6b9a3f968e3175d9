"""Real agents that are given only the gateway's URL."""

import time

import pytest

from tests.agents.installed import only
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.identity.person import PROFILES, Person, sign_in_settings

TOKEN_SECONDS = 5


@pytest.fixture(scope="module")
def gateway_settings(provider):
    # Their metadata documents are on the internet, so they must register instead.
    offline = {"client_documents": False}
    return sign_in_settings(provider) | offline | {"access_token_lifetime": TOKEN_SECONDS}


@pytest.fixture(scope="module")
def server(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL, PROFILES)
    made = make_server(tool("look", read_only=True), tool("nap", "sleep", read_only=True))
    gateway.add_server(made)
    return made


@only("claude", "codex", "opencode")
def test_an_agent_signs_in_calls_and_refreshes(agent, gateway, provider, server):
    person = Person(provider)
    agent.sign_in(f"{gateway.url}/mcp", person)
    time.sleep(TOKEN_SECONDS)  # So that it starts with a token that has expired.

    nap = "nap", {"seconds": TOKEN_SECONDS + 1}  # And so that one expires while it runs.
    steps = ("look", {"item": "tea"}), nap, ("look", {"item": "coffee"})
    wait = ("-c", "mcp_servers.cedargate.required=true") if agent.name == "codex" else ()
    before, _, after = agent.run(*steps, arguments=wait)

    assert ("tea" in before, "coffee" in after) == (True, True), (before, after)
    assert len(gateway.records("sign_in", user=person.name)) == 1
    calls = gateway.records("tool_invocation", user=person.name)
    assert [one["decision"] for one in calls] == ["AUDIT_DECISION_ALLOW"] * 3
    changes = gateway.records("sandbox_change", user=person.name)
    assert [one["sandbox_change"]["change"] for one in changes] == ["created"]
