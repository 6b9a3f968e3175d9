"""The address guard, and resolving in process. Names are answered by an injected resolver."""

import httpx2
import pytest

from gateway.registry.drafts import Draft
from gateway.registry.server import Definition
from gateway.registry.sources import inputs, packages
from gateway.registry.sources.configs import read_config
from gateway.registry.sources.manifest import Input, read_manifest
from gateway.registry.sources.service import Sources
from gateway.registry.spec import ServerFields
from gateway.secrets.masking import Masker
from gateway.settings import Settings
from gateway.upstream.failures import NotReached
from gateway.upstream.target import Remote
from gateway.upstream.transports.http_client import ServerHttp
from gateway.upstream.transports.ssrf import (
    PrivateAddress,
    PublicNetwork,
    guarded_client,
    is_public,
)
from tests.sources.site import package, remote_at

pytestmark = pytest.mark.anyio
PUBLIC = "93.184.216.34"  # Only ever classified: nothing connects to it.


def answering(*addresses):
    async def resolver(_host):
        return addresses

    return resolver


class RecordingNetwork:
    def __init__(self):
        self.dialled = []

    async def connect_tcp(self, host, *_):
        self.dialled.append(host)


async def resolved(given):
    draft = Draft(Definition(name="a", identity_url=""))
    await Sources(Settings(), answering(PUBLIC)).resolve(draft, given)
    return draft.definition


def as_public(url):
    """The resolver calls this name public, while the unguarded first request stays on loopback."""
    return url.replace("127.0.0.1", "localhost")


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "10.0.0.1", "169.254.0.1", "100.64.0.1", "0.0.0.0", "224.0.0.1"),
        *("::1", "fe80::1", "fd00::1", "fec0::1", "::ffff:10.0.0.1", "::10.0.0.1"),
        *("64:ff9b::10.0.0.1", "2002:a00:1::"),
    ],
)
async def test_one_private_answer_refuses_the_host(address):
    network = RecordingNetwork()
    with pytest.raises(PrivateAddress, match="--skip-ssrf-check"):
        await PublicNetwork(network, answering(PUBLIC, address)).connect_tcp("a.test", 443)
    assert network.dialled == []
    assert not await is_public("https://a.test", answering(address))


async def test_the_checked_address_is_the_one_dialled():
    network = RecordingNetwork()
    await PublicNetwork(network, answering(PUBLIC)).connect_tcp("a.test", 443)
    assert network.dialled == [PUBLIC]


async def test_a_name_that_does_not_resolve_is_not_trusted():
    assert await is_public("https://a.test", answering())


async def test_clients_are_guarded(site):
    url = site.put("")
    async with guarded_client(public_only=True, resolver=answering("127.0.0.1")) as client:
        with pytest.raises(PrivateAddress):
            await client.get(as_public(url))
    http = ServerHttp("a", Remote(url, public_only=True), Masker(()), Settings())
    with pytest.raises(NotReached, match="--skip-ssrf-check"):
        async with http.exchange("GET", {}):
            pass
    await http.close()
    assert httpx2.URL(url).path not in dict(site.requests)


@pytest.mark.parametrize("by", ["manifest", "redirect"])
async def test_a_public_server_cannot_name_a_private_address(site, by):
    url = site.put(remote_at(site.url))
    if by == "redirect":
        url = site.put("", status=302, headers={"Location": url})
    with pytest.raises(PrivateAddress):
        await resolved(ServerFields(url=as_public(url)))
    allowed = await resolved(ServerFields(url=as_public(url), skip_ssrf_check=True))
    assert (allowed.url, allowed.public_only) == (site.url, False)


async def test_what_a_public_manifest_names_stays_guarded(site):
    url = site.put(remote_at("https://a.test/mcp"))
    assert (await resolved(ServerFields(url=as_public(url)))).public_only
    assert not (await resolved(ServerFields(url=url))).public_only


async def test_a_public_config_cannot_name_a_private_address(site):
    url = as_public(site.put([{"name": "inside", "url": site.url}]))
    sources = Sources(Settings(), answering(PUBLIC))
    text, public_only = await sources.fetch_config(url, skip_check=False)
    with pytest.raises(PrivateAddress, match='entry "inside"'):
        await resolved(*read_config(text, None, public_only=public_only))


async def test_an_endless_stream_or_a_self_description_is_an_endpoint(site):
    stream = site.put(": hello\n\n", headers={"Content-Type": "text/event-stream"})
    for url in (stream, site.put({"name": "a", "version": "1"})):
        definition = await resolved(ServerFields(url=url))
        assert (definition.url, definition.source) == (url, None)


def test_an_npm_package_runs_by_npx():
    described = package("npm", "@a/b", version="1.0.2", packageArguments=[{"value": "serve"}])
    line = packages.command_line(read_manifest(described).package("npm"), [])
    assert line == ["npx", "-y", "@a/b@1.0.2", "serve"]


@pytest.mark.parametrize(
    ("declared", "template"),
    [
        ({"value": "${other}"}, "$${other}"),
        ({"value": "{a}{b}", "variables": {"a": {"value": "$"}, "b": {"value": "{x}"}}}, "$${x}"),
        ({"name": "client_secret"}, "${own_client_secret}"),
        ({"name": "header.Authorization"}, "${header_Authorization}"),
        ({"value": "Bearer {key}", "isSecret": True}, "Bearer ${key}"),
    ],
)
def test_a_manifest_names_only_its_own_secrets(declared, template):
    given = Input.model_validate({"name": "X", "isRequired": True} | declared)
    assert inputs.templates([given], "--env", []) == {given.name: template}
