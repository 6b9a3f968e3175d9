"""OAuth through a running gateway's API and commands."""

import json
import os
import pty
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.harness.gateway import ALLOW_ALL
from tests.harness.support import free_port
from tests.oauth.provider import MARKER, consent

PORT = 4711  # Only named in redirects. Nothing listens or connects there.


@pytest.fixture(scope="module", autouse=True)
def _allow_all(gateway):
    gateway.apply_policy(ALLOW_ALL)


def begin(gateway, name, **body):
    return gateway.api("POST", f"/servers/{name}/auth", {"callback_port": PORT, **body})["url"]


def finish(gateway, name, callback_url):
    return gateway.admin.post(f"/servers/{name}/auth/finish", json={"callback_url": callback_url})


def authorize(gateway, name):
    response = finish(gateway, name, consent(begin(gateway, name)))
    assert response.is_success, response.text


def status(gateway, name):
    return gateway.api("GET", f"/servers/{name}")["status"]


def caller(gateway, name):
    """Calls one of the server's tools from a new sandbox, and gives the whole answer as text."""
    client = gateway.create_sandbox(name).client()
    tools = {one.rpartition("_")[2]: one for one in client.tools()}
    return lambda tool="whoami": client.call(tools[tool]).raw.decode()


def metadata(provider):
    paths = {"authorization": "authorize", "token": "token", "registration": "register"}
    endpoints = {f"{name}_endpoint": f"{provider.issuer}/{path}" for name, path in paths.items()}
    return {"issuer": provider.issuer, **endpoints}


def test_a_dynamic_client_from_registration_to_removal(gateway, provider):
    name = gateway.add_server(url=provider.url)
    assert status(gateway, name) == "needs-auth"
    [decision] = gateway.records("server_registration", server=name)
    assert '"requiresOAuth": true' in json.dumps(decision)
    url = begin(gateway, name)
    asked = httpx2.URL(url).params
    assert (asked["code_challenge_method"], asked["resource"]) == ("S256", provider.url)
    redirect = consent(url)
    assert finish(gateway, name, redirect).json()["status"] == "authorized"
    assert "already used" in finish(gateway, name, redirect).text
    assert status(gateway, name) == "ready"
    call = caller(gateway, name)
    assert "olga" in call()
    assert gateway.api("DELETE", f"/servers/{name}/auth")["removed"]
    assert "olga" not in call()
    assert status(gateway, name) == "needs-auth"
    changes = [json.dumps(one) for one in gateway.records("oauth_change", server=name)]
    assert ['"granted"' in changes[0], '"removed"' in changes[1], len(changes)] == [True, True, 2]


def test_a_confidential_client_and_no_secret_anywhere(gateway, provider, make_provider):
    secret = f"{MARKER}-client-secret"
    provider.add_client("ours", secret, f"http://127.0.0.1:{PORT}/callback")
    name = gateway.add_server(url=provider.url, client_id="ours")
    refused = finish(gateway, name, consent(begin(gateway, name)))
    assert f"secret set mcp:{name}:client_secret" in refused.text
    gateway.api("PUT", f"/secrets/mcp:{name}:client_secret", {"value": secret})
    authorize(gateway, name)
    gateway.api("POST", "/keys/master/rotate")
    provider.access.clear()
    leaked = caller(gateway, name)("leak")
    assert ("token " in leaked, provider.refreshes, list(provider.clients)) == (True, 1, ["ours"])
    shown = [leaked, refused.text, gateway.output(), gateway.export().decode()]
    for path in ("/servers", f"/servers/{name}", "/secrets", "/authorizations"):
        shown.append(gateway.admin.get(path).text)
    files = [path for path in gateway.home.path.rglob("*") if path.is_file()]
    assert not any(MARKER in text for text in shown)
    assert not any(MARKER.encode() in path.read_bytes() for path in files)
    assert gateway.api("DELETE", f"/servers/{name}/auth")["revoked"]

    elsewhere = make_provider()
    forged = metadata(elsewhere) | {"issuer": provider.issuer}
    for edit in ({"url": elsewhere.url}, {"oauth_authorization_server": json.dumps(forged)}):
        gateway.api("PATCH", f"/servers/{name}", edit)
        answer = gateway.admin.post(f"/servers/{name}/auth", json={"callback_port": PORT})
        assert "bound to another" in answer.text


def test_twenty_calls_at_expiry_cause_one_refresh(gateway, provider):
    name = gateway.add_server(url=provider.url)
    authorize(gateway, name)
    calls = [caller(gateway, name) for _ in range(4)] * 5
    provider.lifetime = 1
    provider.access.clear()
    assert "olga" in calls[0]()  # A 401 in mid-session brings a token that lasts a second.
    provider.lifetime, provider.refreshes = 3600, 0
    time.sleep(1.1)
    states = {one["server_name"]: one["status"] for one in gateway.api("GET", "/authorizations")}
    assert states[name] == "needs-refresh"
    with ThreadPoolExecutor(20) as pool:
        assert all("olga" in answer for answer in pool.map(lambda call: call(), calls))
    assert provider.refreshes == 1


@pytest.mark.parametrize("gives_refresh_tokens", [True, False])
def test_dead_tokens_need_authorization_again(gateway, provider, gives_refresh_tokens):
    provider.gives_refresh_tokens = gives_refresh_tokens
    name = gateway.add_server(url=provider.url)
    authorize(gateway, name)
    call = caller(gateway, name)
    provider.access.clear()
    provider.refresh.clear()
    assert f"cedargate mcp auth {name}" in call()
    assert status(gateway, name) == "needs-auth"
    authorize(gateway, name)
    assert ("olga" in call(), status(gateway, name)) == (True, "ready")


def test_an_edit_to_another_url_carries_no_tokens(gateway, provider, make_provider):
    name, other = gateway.add_server(url=provider.url), make_provider()
    authorize(gateway, name)
    redirect = consent(begin(gateway, name))
    assert gateway.api("PATCH", f"/servers/{name}", {"url": other.url})["status"] == "needs-auth"
    assert finish(gateway, name, redirect).status_code == 422
    assert b"authorization" not in dict(other.headers_seen)


@pytest.mark.parametrize(
    ("added", "asked", "required", "expected"),
    [
        (["write"], [], ["read"], None),
        ([], ["write"], ["read"], None),
        (["write"], ["email"], ["read"], "email"),
        (["write"], None, ["read"], "write offline_access"),
        (None, None, ["read"], "read offline_access"),
        (None, None, [], "openid email offline_access"),
    ],
)
def test_the_order_of_scopes(gateway, make_provider, added, asked, required, expected):
    name = gateway.add_server(url=make_provider(required=required).url, scopes=added)
    assert httpx2.URL(begin(gateway, name, scopes=asked)).params.get("scope") == expected


def test_a_servers_own_headers_may_be_its_credentials(gateway, provider, make_provider):
    hidden = make_provider(hide_metadata=True)
    for url, header, needed in (
        (provider.url, "Authorization", False),
        (hidden.url, "X-Key", False),
        (provider.url, "X-Key", True),
    ):
        name = gateway.add_server(url=url, headers={header: MARKER}, disabled=True)
        assert gateway.api("GET", f"/servers/{name}")["requires_oauth"] is needed
    assert MARKER not in repr(provider.headers_seen + hidden.headers_seen)


def test_a_plain_header_counts_like_a_sealed_one(gateway, provider, make_provider):
    for url, needed in ((make_provider(hide_metadata=True).url, False), (provider.url, True)):
        name = gateway.add_server(url=url, plain_headers={"X-Tenant": "acme"}, disabled=True)
        assert gateway.api("GET", f"/servers/{name}")["requires_oauth"] is needed


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"oauth_authorization_server": "{"}, "neither a URL nor a JSON object"),
        ({"oauth_authorization_server": '{"issuer": "x"}'}, "token_endpoint"),
        ({"scopes": ['a"b']}, "a scope may hold"),
        ({"resource": "urn:a#b"}, "fragment"),
    ],
)
def test_bad_options_name_their_cause(gateway, provider, fields, cause):
    answer = gateway.admin.post("/servers", json={"name": "bad", "url": provider.url, **fields})
    assert (answer.status_code, cause in answer.text) == (422, True)


def test_metadata_from_a_url(gateway, provider):
    url = f"{provider.issuer}/.well-known/oauth-authorization-server"
    name = gateway.add_server(url=provider.url, oauth_authorization_server=url)
    authorize(gateway, name)
    assert status(gateway, name) == "ready"


def start_command(gateway, *args, stdin):
    """The process, and the URL that it asks to open."""
    process = subprocess.Popen(
        [sys.executable, "-m", "gateway", "mcp", *map(str, args)],
        env=gateway.environment() | {"BROWSER": "true"},
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    return process, next(line.strip() for line in process.stderr if line.startswith("http"))


def test_add_on_a_terminal_authorizes_with_no_gateway_running(make_gateway, provider):
    port, (terminal, stdin) = free_port(), pty.openpty()
    add = ("add", "notes", "--url", provider.url, "--callback-port", port, "--json")
    process, url = start_command(make_gateway(), *add, stdin=stdin)
    with process, os.fdopen(terminal), os.fdopen(stdin):
        try:
            redirect = consent(url)
            assert httpx2.URL(redirect).port == port
            stray = httpx2.get(f"http://127.0.0.1:{port}/callback?state=x", trust_env=False)
            assert stray.status_code == 404
            assert httpx2.get(redirect, trust_env=False).is_success
            assert json.loads(process.communicate(timeout=30)[0])["status"] == "ready"
        finally:
            process.kill()


def test_metadata_from_a_file_and_a_pasted_redirect(gateway, make_provider, tmp_path):
    provider, file = make_provider(required=[], hide_metadata=True), tmp_path / "metadata.json"
    file.write_text(json.dumps(metadata(provider), indent=1), "utf-8-sig", newline="\r\n")
    gateway.cli("mcp", "add", "byhand", "--url", provider.url, "--oauth-authorization-server", file)
    process, url = start_command(gateway, "auth", "byhand", stdin=subprocess.PIPE)
    with process:
        try:
            assert "scope" not in httpx2.URL(url).params  # None is required or advertised.
            output, _ = process.communicate(f"oops\r\n {consent(url)} \r\n", timeout=30)
        finally:
            process.kill()
    assert output == 'MCP server "byhand" authorized\n'
    expected = [{"server_name": "byhand", "status": "authorized"}]
    assert gateway.cli_json("mcp", "auth", "status", "byhand") == expected
    assert "removed" in gateway.cli("mcp", "auth", "rm", "byhand").stdout
    assert status(gateway, "byhand") == "needs-auth"
