"""A confined server's proxy: the hosts that it reaches, and the record of those it is refused."""

import asyncio
import os
import socket
from contextlib import asynccontextmanager

import httpx2
import pytest

from gateway.errors import InvalidInput
from gateway.upstream.confinement.hosts import parse_host
from gateway.upstream.confinement.proxy import EgressProxy
from tests.confinement.support import Probe, prober
from tests.harness.support import wait_for


def test_it_reaches_an_allowed_host_and_each_other_is_recorded(open_gateway, site, other_site):
    server = open_gateway.add_server(**prober(allowed_hosts=[site.host]))
    probe = Probe(open_gateway, server)
    assert probe.value("get", f"http://{site.host}/a?b") == "got /a?b"
    assert probe.value("tunnel", "127.0.0.1", site.server_port) == "got /tunnelled"

    for _ in range(5):
        assert "403" in probe.value("get", f"http://{other_site.host}/")
    assert "403" in probe.value("tunnel", "127.0.0.1", other_site.server_port)
    assert "403" in probe.value("get", f"http://localhost:{site.server_port}/")
    assert other_site.requests == []

    def counts():
        found = [one["host_refusal"] for one in probe.sandbox.records("host_refusal")]
        assert {one["server"] for one in found} == {server}
        return sum(one["count"] for one in found) == 7 and found

    found = wait_for(counts, "the repeats to be counted")
    assert len(found) < 7
    assert {one["host"] for one in found} == {other_site.host, f"localhost:{site.server_port}"}
    assert other_site.host in open_gateway.cli("audit", "log", "--server", server).stdout
    assert other_site.host in open_gateway.cli("audit", "export", "--format", "ocsf").stdout


def test_a_refused_name_is_masked_and_their_number_is_bounded(open_gateway):
    secret = "MadeUpToken0123456789"
    probe = Probe(open_gateway, open_gateway.add_server(**prober(confine=True, env={"T": secret})))
    for name in (secret, *(f"host-{number}" for number in range(110))):
        assert not probe.can("get", f"http://{name}.invalid/")

    def hosts():
        found = [one["host_refusal"]["host"] for one in probe.sandbox.records("host_refusal")]
        return "*" in found and found

    found = wait_for(hosts, "the records")
    assert (found[0], len(set(found))) == ("[masked].invalid:80", 101)
    assert secret.lower().encode() not in open_gateway.export().lower()


@pytest.mark.parametrize(
    ("allowed", "asked", "is_allowed"),
    [
        ("acme.test", "acme.test:443", True),
        ("ACME.test.", "acme.TEST:80", True),
        ("acme.test", "acme.test:22", False),
        ("acme.test", "api.acme.test:443", False),
        ("acme.test:8443", "acme.test:443", False),
        ("*.acme.test", "a.b.acme.test:443", True),
        ("*.acme.test", "acme.test:443", False),
        ("*.acme.test", "notacme.test:443", False),
        ("*.acme.test", "a.acme.test.example:443", False),
        ("bücher.test", "xn--bcher-kva.test:443", True),
        ("[0:0::1]:81", "[::1]:81", True),
    ],
)
def test_which_hosts_a_pattern_allows(allowed, asked, is_allowed):
    assert parse_host(asked, is_pattern=False).is_allowed_by([parse_host(allowed)]) is is_allowed


@pytest.mark.parametrize(
    "text",
    [
        *("", "*", "*.", "a.*.test", "https://acme.test", "acme.test/v1", "acme.test:0", "::1"),
        *("acme.test:70000", "a b.test", "127.1", "0x7f.1", "*.0.0.1", "user:password@acme.test"),
    ],
)
def test_what_is_no_host(text):
    with pytest.raises(InvalidInput, match="is not a host; write it like") as refusal:
        parse_host(text)
    assert "password" not in refusal.value.message


@asynccontextmanager
async def proxy(*allowed, addresses=("127.0.0.1",)):
    """Its URL, the hosts that it refused, and the names that it looked up."""
    refused, looked_up = [], []

    async def resolver(name):
        looked_up.append(name)
        return addresses

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        served = EgressProxy(list(map(parse_host, allowed)), refused.append, resolver)
        task = asyncio.create_task(served.serve(listener))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", refused, looked_up
        task.cancel()
        await asyncio.wait([task])


@pytest.fixture
def no_outer_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.anyio
async def test_a_wildcard_reaches_names_below_it_and_no_other_is_looked_up(site, no_outer_proxy):
    port, body = site.server_port, os.urandom(3 << 20)
    async with (
        proxy(f"*.acme.test:{port}") as (url, refused, looked_up),
        httpx2.AsyncClient(proxy=url) as client,
    ):
        other_host = {"Host": "elsewhere.test"}
        answer = await client.post(
            f"http://api.acme.test:{port}/", content=body, headers=other_host
        )
        assert answer.content == body
        assert site.requests[0][1]["Host"] == f"api.acme.test:{port}"
        assert (await client.get(f"http://acme.test:{port}/")).status_code == 403
    assert (list(map(str, refused)), looked_up) == ([f"acme.test:{port}"], ["api.acme.test"])


@pytest.mark.anyio
async def test_a_public_name_may_not_lead_to_this_machine_unless_that_is_allowed(
    site, no_outer_proxy
):
    name = f"api.acme.example:{site.server_port}"
    for allowed, status in (([name], 403), ([name, site.host], 200)):
        async with proxy(*allowed) as (url, _, _), httpx2.AsyncClient(proxy=url) as client:
            assert (await client.get(f"http://{name}/")).status_code == status
    assert len(site.requests) == 1


@pytest.mark.anyio
@pytest.mark.parametrize("address", ["169.254.0.9", "::ffff:127.0.0.1", "0.0.0.0", "fe80::1"])
async def test_which_addresses_count_as_this_machine(address, no_outer_proxy, monkeypatch):
    monkeypatch.setattr("gateway.upstream.confinement.proxy._open", None)  # It never connects.
    async with (
        proxy("acme.example", addresses=[address]) as (url, refused, _),
        httpx2.AsyncClient(proxy=url) as client,
    ):
        assert (await client.get("http://acme.example/")).status_code == 403
    assert len(refused) == 1


@pytest.mark.anyio
async def test_it_goes_through_the_gateways_own_proxy(site, no_outer_proxy, monkeypatch):
    name, asked = f"api.acme.test:{site.server_port}", []

    async def outer(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\nby the outer proxy")
        writer.close()

    async with await asyncio.start_server(outer, "127.0.0.1") as served:
        monkeypatch.setenv(
            "ALL_PROXY", f"http://u:p@127.0.0.1:{served.sockets[0].getsockname()[1]}"
        )
        async with proxy(name) as (url, _, looked_up), httpx2.AsyncClient(proxy=url) as client:
            assert (await client.get(f"http://{name}/")).text == "by the outer proxy"
    assert asked[0].startswith(f"CONNECT {name} ".encode()) and b"Basic dTpw" in asked[0]
    assert b"Basic" not in asked[1] and looked_up == []


@pytest.mark.anyio
@pytest.mark.parametrize(
    "sent",
    [
        b"\x16\x03\x01 not HTTP\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: acme.test\r\n\r\n",
        b"CONNECT *.acme.test:443 HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET http://acme.test:99999/ HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET http://acme.test/ HTTP/1.0\r\nA: " + b"a" * 30_000,
    ],
    ids=range(5),
)
async def test_what_is_no_proxy_request_gets_400(sent):
    async with proxy("*.acme.test", "acme.test", addresses=()) as (url, _, looked_up):
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx2.URL(url).port)
        writer.write(sent)
        assert await reader.readline() == b"HTTP/1.1 400 Bad Request\r\n"
        writer.close()
    assert looked_up == []
