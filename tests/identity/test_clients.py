"""The official clients and a browser, given only the gateway's URL."""

import asyncio
import json
import subprocess

import httpx2
import pytest
from playwright.sync_api import expect

from tests.console.support import running_browser
from tests.harness.gateway import ALLOW_ALL
from tests.harness.official import MODES
from tests.harness.scripted import tool
from tests.harness.support import NODE_FOLDER, needs
from tests.identity.person import PROFILES, OAuthClient, Person, sign_in_settings

TOKEN_SECONDS = 3


@pytest.fixture(scope="module")
def gateway_settings(provider):
    return sign_in_settings(provider) | {"access_token_lifetime": TOKEN_SECONDS}


@pytest.fixture(scope="module", autouse=True)
def _server(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL, PROFILES)
    gateway.add_server(make_server(tool("echo")))


def assert_two_calls_of_one_sign_in(gateway, person, client):
    records = gateway.records(user=person.name)
    signed = [one["sign_in"]["client"] for one in records if one["action_type"] == "sign_in"]
    assert signed == [client]
    calls = [one["decision"] for one in records if one["action_type"] == "tool_invocation"]
    assert calls == ["AUDIT_DECISION_ALLOW"] * 2


@pytest.mark.anyio
@pytest.mark.parametrize("mode", MODES)
async def test_the_python_client_signs_in_calls_and_refreshes(gateway, provider, mode):
    from mcp import Client
    from mcp.client.oauth import BrowserAuth
    from mcp.client.streamable_http import streamable_http_client

    person, browsing = Person(provider), []

    async def open_url(url):
        browsing.append(asyncio.create_task(asyncio.to_thread(person.answer, url, follow=True)))

    auth = BrowserAuth("python-client", open_url=open_url)
    async with (
        httpx2.AsyncClient(auth=auth, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(f"{gateway.url}/mcp", http_client=http), mode=mode) as client,
    ):
        assert not (await client.call_tool("echo", {"n": 1})).is_error
        await asyncio.sleep(TOKEN_SECONDS + 0.5)
        assert not (await client.call_tool("echo", {"n": 2})).is_error

    assert len(await asyncio.gather(*browsing)) == 1
    assert_two_calls_of_one_sign_in(gateway, person, "python-client")


def test_the_typescript_client_signs_in_calls_and_refreshes(gateway, provider):
    person, command = Person(provider), [needs("node"), NODE_FOLDER / "sign-in.js"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    with subprocess.Popen([*command, f"{gateway.url}/mcp"], **pipes) as process:
        back = person.answer(process.stdout.readline().strip()).headers["location"]
        seen = json.loads(process.communicate(httpx2.URL(back).params["code"], 60)[0])

    assert [json.loads(one["content"][0]["text"])["n"] for one in seen["results"]] == [1, 2]
    assert seen["issued"] >= 2
    assert_two_calls_of_one_sign_in(gateway, person, "typescript-client")


def test_a_browser_gets_from_the_provider_through_consent_to_the_agent(gateway, provider):
    person, back = Person(provider), f"{provider.issuer}/?from=gateway"  # Another origin's page.
    agent = OAuthClient(gateway.url, redirect_uris=[back])

    with running_browser() as browser:
        page = browser.new_page()
        page.route(lambda url: not url.startswith("http://"), lambda route: route.abort())
        page.goto(agent.authorization_url(redirect_uri=back))
        page.locator("input[name=sub]").first.fill(person.subject)
        page.keyboard.press("Enter")
        expect(page.get_by_role("main")).to_contain_text(person.name)
        page.get_by_role("button", name="Allow").click()
        page.wait_for_url(lambda url: url.startswith(back))
        code = httpx2.URL(page.url).params["code"]

    assert agent.redeem(code, redirect_uri=back).is_success
