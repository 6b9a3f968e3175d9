"""Client ID metadata documents. No request leaves the process."""

import json

import httpx2
import pytest

from gateway.identity.clients import BadClient, Clients
from gateway.keys import Keys
from gateway.settings import Settings

pytestmark = pytest.mark.anyio

URL = "https://agent.example.com/client.json"
DOCUMENT = {
    "client_id": URL,
    "client_name": "An agent",
    "redirect_uris": ["http://localhost/callback", "agent://callback"],
    "token_endpoint_auth_method": "none",
}
QUERY = {
    "client_id": URL,
    "response_type": "code",
    "redirect_uri": "http://localhost:50123/callback",
    "code_challenge": "a" * 43,
    "code_challenge_method": "S256",
}


@pytest.fixture
def keys(tmp_path):
    return Keys(tmp_path)


@pytest.fixture
def serve(monkeypatch):
    """Stands in for the public internet. Gives the requests that were made."""

    def serve(content, status=200, **headers):
        requests = []

        def answer(request):
            requests.append(request)
            body = content if isinstance(content, bytes) else json.dumps(content).encode()
            return httpx2.Response(status, headers=headers, stream=httpx2.ByteStream(body))

        monkeypatch.setattr(
            "gateway.identity.clients.guarded_client",
            lambda **_: httpx2.AsyncClient(transport=httpx2.MockTransport(answer)),
        )
        return requests

    return serve


async def test_a_document_describes_its_client_and_is_cached(keys, serve):
    requests, clients = serve(DOCUMENT), Clients(keys, Settings())
    for _ in range(2):
        asked = await clients.read_request(QUERY, "https://gateway.example.com")
    assert (asked.client.name, asked.client.host) == ("An agent", "agent.example.com")
    assert (asked.redirect_uri, len(requests)) == (QUERY["redirect_uri"], 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (DOCUMENT | {"client_id": "https://other.example.com/a"}, "another client_id"),
        (DOCUMENT | {"redirect_uris": "http://localhost/callback"}, "no redirect_uris"),
        (DOCUMENT | {"redirect_uris": ["http://localhost/other"]}, "not one that it has"),
        (DOCUMENT | {"token_endpoint_auth_method": "private_key_jwt"}, "auth_method none"),
        (DOCUMENT | {"logo": "x" * 20_000}, "larger than"),
        (b"<html>", "not JSON"),
    ],
)
async def test_a_wrong_document_is_refused(keys, serve, content, cause):
    serve(content)
    with pytest.raises(BadClient, match=cause):
        await Clients(keys, Settings()).read_request(QUERY, "https://gateway.example.com")


async def test_a_redirect_is_not_followed(keys, serve):
    requests = serve(b"", 302, location="https://other.example.com/a")
    with pytest.raises(BadClient, match="could not be fetched"):
        await Clients(keys, Settings()).read_request(QUERY, "https://gateway.example.com")
    assert len(requests) == 1


async def test_a_host_with_a_private_address_is_not_dialled(keys, monkeypatch):
    asked = []

    async def resolve(host):
        asked.append(host)
        return ["10.0.0.7"]

    monkeypatch.setattr(
        "gateway.upstream.transports.ssrf.Network.connect_tcp",
        lambda *_, **__: pytest.fail("it was dialled"),
    )
    with pytest.raises(BadClient, match="from a public address"):
        await Clients(keys, Settings(), resolve).read_request(QUERY, "https://gateway.example.com")
    assert asked == ["agent.example.com"]


async def test_documents_can_be_turned_off(keys, serve):
    requests, clients = serve(DOCUMENT), Clients(keys, Settings(client_documents=False))
    with pytest.raises(BadClient, match="not registered"):
        await clients.read_request(QUERY, "https://gateway.example.com")
    assert requests == []
