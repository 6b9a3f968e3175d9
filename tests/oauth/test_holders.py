"""Holders' tokens and the store, from a second process that shares a running gateway's home."""

import asyncio
import time

import httpx2
import pytest
from mcp.client.oauth import AuthorizationServerMetadata

from gateway.registry.oauth.discovery import Network
from gateway.registry.oauth.steps import require_public
from gateway.registry.oauth.store import Storage, VaultOAuthStore
from gateway.registry.server import Definition
from gateway.services import Services
from gateway.settings import Settings
from gateway.upstream.failures import NeedsAuth
from gateway.upstream.transports.ssrf import PrivateAddress
from tests.harness.gateway import ALLOW_ALL
from tests.oauth.provider import consent
from tests.oauth.test_flow import authorize, begin, caller, finish, status

pytestmark = pytest.mark.anyio


@pytest.fixture
def name(gateway, provider):
    gateway.apply_policy(ALLOW_ALL)
    return gateway.add_server(url=provider.url)


@pytest.fixture
async def services(gateway, name):
    services = Services(Settings(home=gateway.home.path))
    async with services.running():
        yield services


def browse(url):
    return httpx2.get(url, trust_env=False, verify=False)


async def test_a_holder_switches_to_their_own_tokens(gateway, provider, name, services):
    oauth, server = services.servers.oauth, services.servers.registry.get(name)
    ada, bob = [await oauth.bearer(server, holder) for holder in ("<b>ada", "bob")]

    async def users():
        await services.snapshot.refresh()
        return [provider.access[await bearer.token()].subject for bearer in (ada, bob)]

    with pytest.raises(NeedsAuth):
        await ada.token()
    authorize(gateway, name)
    assert await users() == ["olga", "olga"]
    provider.user = "ada"
    redirect = consent(await oauth.begin_for(server, "<b>ada", gateway.url))
    assert redirect.startswith(f"{gateway.url}/oauth/callback/")
    assert finish(gateway, name, redirect).status_code == 422
    page = browse(redirect)
    assert page.is_success
    assert page.headers["content-type"].startswith("text/plain")
    assert browse(redirect).status_code == 422
    assert await users() == ["ada", "olga"]
    assert await ada.token() not in services.servers.vault.masker().text(await ada.token())
    await services.log.change(lambda connection: oauth.forget_holder(connection, "<b>ada") or [])
    assert await users() == ["olga", "olga"]

    gateway.api("DELETE", f"/servers/{name}")
    await services.snapshot.refresh()
    assert not any(server.id in stored for stored in services.servers.vault.stored.current)


async def test_the_page_never_sets_the_fallback(gateway, name, services):
    query = consent(begin(gateway, name)).partition("?")[2]
    assert browse(f"{gateway.url}/oauth/callback?{query}").status_code == 422
    server = services.servers.registry.get(name)
    url = await services.servers.oauth.begin_for(server, "ada", gateway.url)
    assert browse(consent(url)).is_success
    assert status(gateway, name) == "needs-auth"
    assert len(gateway.api("GET", f"/servers/{name}")["tools"]) == 2


async def test_two_processes_refresh_once(gateway, provider, name, services):
    authorize(gateway, name)
    await services.snapshot.refresh()
    bearer = await services.servers.oauth.bearer(services.servers.registry.get(name), None)
    call, rejected = caller(gateway, name), await bearer.token()
    provider.access.clear()
    here = [bearer.replace(rejected, "") for _ in range(5)]
    answer, *tokens = await asyncio.gather(asyncio.to_thread(call), *here)
    assert ("olga" in answer, set(tokens), provider.refreshes) == (True, {*provider.access}, 1)


async def test_the_store_compares_and_cleans_up(name, services):
    parts = services.servers
    storage = Storage(parts.vault, parts.stored, services.database, services.log)
    shelf = VaultOAuthStore(storage, parts.registry.get(name), None)
    assert await shelf.swap("brief", None, "one", 0.3)
    assert not await shelf.swap("brief", "other", "two")
    time.sleep(0.3)
    assert await shelf.read("brief") is None
    assert await shelf.swap("another", None, "one", 60)
    assert not any(stored.endswith(":brief") for stored in parts.vault.stored.current)


async def test_a_public_server_may_not_name_private_addresses():
    async def resolver(host):
        return ["93.184.216.34" if host == "public.example" else "10.0.0.7"]

    async def check(url, **fields):
        definition = Definition(name="a", identity_url=url, url=url, **fields)
        network = await Network(resolver).towards_issuer(definition)
        named = AuthorizationServerMetadata(issuer=url, token_endpoint="https://inner.example/t")
        await require_public(network, named)
        return network.public_only

    with pytest.raises(PrivateAddress, match="inner"):
        await check("https://public.example/mcp")
    assert not await check("https://public.example/mcp", skip_ssrf_check=True)
    assert not await check("https://inner.example/mcp")
