"""The habits of hosted providers, each played by the loopback provider."""

import html
import re
import socket
from contextlib import closing

import httpx2
import pytest

from tests.console.support import value_of
from tests.harness.gateway import ALLOW_ALL
from tests.harness.support import free_port, unique
from tests.oauth.flows import FLOWS, advised, browse, by_user, run_auth, signed_in
from tests.oauth.provider import MARKER, consent
from tests.oauth.test_flow import PORT, authorize, begin, finish, status


@pytest.fixture(scope="module", autouse=True)
def _allow_all(gateway):
    gateway.apply_policy(ALLOW_ALL)


def add(gateway, provider, *flags):
    gateway.cli("mcp", "add", name := unique("server"), "--url", provider.url, *flags)
    return name


def options_of(gateway, name):
    return next(one for one in gateway.api("GET", "/authorizations") if one["server_name"] == name)


def refusal(gateway, name):
    """Why an authorization fails, at its start or at its end."""
    answer = gateway.admin.post(f"/servers/{name}/auth", json={"callback_port": PORT})
    if answer.is_success:
        answer = finish(gateway, name, consent(answer.json()["url"]))
    return answer.json()["detail"]


@pytest.mark.parametrize("flow", FLOWS)
def test_parameters_and_no_resource_reach_every_flow(gateway, make_provider, flow):
    provider = make_provider(checks_resource=False)
    provider.resource_metadata = {"resource": "api://app", "scopes_supported": ["read"]}
    params = ["access_type=offline", "prompt=", "login_hint=a&state=b c"]
    name = add(gateway, provider, "--no-resource", *(f"--oauth-param={one}" for one in params))
    client = flow(gateway, name)
    provider.access.clear()
    assert client.call("whoami").text == "olga"

    [asked] = provider.sent("/authorize")
    assert (asked["access_type"], asked["login_hint"]) == ("offline", "a&state=b c")
    assert "offline_access" in asked["scope"] and not {"prompt", "resource"} & asked.keys()
    exchange, refresh = provider.sent("/token")
    assert not {"resource", "access_type"} & (exchange | refresh).keys()
    granted = gateway.records("oauth_change", server=name)[0]["oauth_change"]
    assert (granted["resource"], granted["params"]) == (
        None,
        ["access_type", "login_hint", "prompt"],
    )


def test_an_edit_changes_one_option_and_keeps_the_others(gateway, provider):
    def asked():
        params = httpx2.URL(begin(gateway, name)).params
        return [params.get(key) for key in ("prompt", "hd", "resource")]

    name = add(gateway, provider)
    assert asked() == ["consent", None, provider.url]
    gateway.cli("mcp", "edit", name, "--oauth-param", "hd=a=b", "--no-resource")
    gateway.cli("mcp", "edit", name, "--oauth-param", "prompt=login")
    assert asked() == ["login", "a=b", None]
    gateway.cli("mcp", "edit", name, "--resource", "")
    gateway.api("PATCH", f"/servers/{name}", {"oauth_params": {"prompt": None}})
    assert asked() == ["consent", "a=b", provider.url]
    both = gateway.cli("mcp", "edit", name, "--resource", "urn:a", "--no-resource", status=2)
    assert "not both" in both.stderr
    assert '"hd": "a=b"' in gateway.cli("mcp", "inspect", name).stdout
    gateway.cli("mcp", "edit", name, "--unset-oauth-param", "hd")
    assert asked()[1] is None


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"state": "x"}, "anew for each"),
        ({"State": "x"}, "anew for each"),
        ({"code_challenge": ""}, "cannot be set or left out"),
        ({"code_challenge_method": "plain"}, "cannot be set"),
        ({"redirect_uri": "x"}, "--callback-host"),
        ({"response_type": "token"}, "only a code"),
        ({"response_mode": "fragment"}, "only a code"),
        ({"request_uri": "x"}, "would replace"),
        ({"client_id": "x"}, "--client-id"),
        ({"client_secret": MARKER}, "secret set"),
        ({"scope": "x"}, "--scope"),
        ({"resource": ""}, "--no-resource"),
        ({"": "x"}, "needs a name"),
        ({"a&state": "x"}, "needs a name"),
        ({"a": "x\ny"}, "one line"),
        ({"a": "x" * 2001}, "at most 2000"),
    ],
)
def test_parameters_that_are_refused(gateway, provider, params, cause):
    spec = {"name": "bad", "url": provider.url, "oauth_params": params}
    answer = gateway.admin.post("/servers", json=spec)
    assert answer.status_code == 422 and cause in answer.text and MARKER not in answer.text


def test_options_that_a_header_overrides_are_noted(gateway, provider):
    spec = {"name": unique("both"), "url": provider.url, "client_id": "ours"}
    added = gateway.api("POST", "/servers", spec | {"headers": {"Authorization": "Bearer ${a}"}})
    assert not added["requires_oauth"] and "OAuth options are dropped" in added["notes"][0]


def test_a_missing_refresh_token_is_noted(gateway, provider):
    provider.gives_refresh_tokens = False
    name = add(gateway, provider)
    assert "--oauth-param access_type=offline" in run_auth(gateway, "auth", name)
    provider.gives_refresh_tokens = True
    assert "refresh token" not in run_auth(gateway, "auth", name)


def listen_on_ipv6(port):
    try:
        return socket.create_server(("::1", port), family=socket.AF_INET6)
    except OSError:
        pytest.skip("this host has no ::1")


@pytest.mark.parametrize("address", ["127.0.0.1", "[::1]"])
def test_localhost_is_heard_on_both_addresses(gateway, provider, address):
    if address == "[::1]":
        listen_on_ipv6(0).close()
    port = free_port()
    provider.add_client("ours", "secret", f"http://localhost:{port}/callback")
    flags = "--client-id", "ours", "--callback-host", "localhost", "--callback-port", port
    name = add(gateway, provider, *flags)
    gateway.api("PUT", f"/secrets/mcp:{name}:client_secret", {"value": "secret"})
    run_auth(gateway, "auth", name, visit=lambda url: browse(url.replace("localhost", address)))
    assert status(gateway, name) == "ready"


def test_localhost_is_refused_if_another_program_would_get_the_code(gateway, provider):
    name, port = add(gateway, provider), free_port()
    with listen_on_ipv6(port):
        flags = "--callback-host", "localhost", "--callback-port", port
        assert f"[::1]:{port}" in gateway.cli("mcp", "auth", name, *flags, status=1).stderr


def test_localhost_for_one_command_and_for_a_user(gateway, provider):
    name = add(gateway, provider)
    run_auth(gateway, "auth", name, "--callback-host", "localhost")
    gateway.cli("mcp", "edit", name, "--callback-host", "localhost")
    by_user(gateway, name)
    hosts = [httpx2.URL(one["redirect_uri"]).host for one in provider.sent("/authorize")]
    assert hosts == ["localhost", "localhost"]


NO_PKCE = {"code_challenge_methods_supported": None}


@pytest.mark.parametrize(
    ("listed", "metadata", "form"),
    [
        pytest.param("{own}", NO_PKCE, "http", id="no PKCE"),
        pytest.param("{own}", {"code_challenge_methods_supported": ["plain"]}, "{", id="plain"),
        pytest.param("{own}/tenant", {"issuer": "{own}"}, "http", id="issuer without the path"),
        pytest.param("{own}/common", NO_PKCE | {"issuer": "{own}/{tenantid}"}, "http", id="both"),
        pytest.param("{other}", {"issuer": "{own}/oauth"}, "http", id="issuer on another host"),
        pytest.param("{own}", {"issuer": "{other}/it's"}, "{", id="endpoints off the issuer"),
    ],
)
def test_the_advised_authorization_server_works(gateway, make_provider, listed, metadata, form):
    provider, other = make_provider(), make_provider()

    def filled(value):
        is_text = isinstance(value, str)
        return (
            value.replace("{own}", provider.issuer).replace("{other}", other.issuer)
            if is_text
            else value
        )

    provider.resource_metadata = {
        "authorization_servers": [filled(listed)],
        "scopes_supported": ["read"],
    }
    provider.metadata = {key: filled(value) for key, value in metadata.items()}
    paths = {
        "authorization": "authorize",
        "token": "token",
        "registration": "register",
        "revocation": "revoke",
    }
    endpoints = {f"{key}_endpoint": f"{provider.issuer}/{path}" for key, path in paths.items()}
    other.metadata = provider.metadata | endpoints
    name = add(gateway, provider)

    command = advised(gateway.cli("mcp", "auth", name, status=3).stderr)
    assert command[:4] == ["mcp", "edit", name, "--oauth-authorization-server"]
    assert command[4].startswith(form) and not provider.requests
    gateway.cli(*command)
    authorize(gateway, name)
    assert gateway.create_sandbox(name).client().call("whoami").text == "olga"
    [asked] = provider.sent("/authorize")
    assert (asked["code_challenge_method"], asked["scope"]) == ("S256", "read offline_access")


@pytest.mark.parametrize(
    ("named", "sent"), [("{own}", "{own}"), ("{own}/mcp/", "{own}/mcp/"), ("urn:a", "{own}/mcp")]
)
def test_given_metadata_keeps_the_servers_own_resource(gateway, provider, named, sent):
    provider.resource_metadata = {"resource": named.format(own=provider.issuer)}
    name = gateway.add_server(url=provider.url, oauth_authorization_server=provider.issuer)
    assert httpx2.URL(begin(gateway, name)).params["resource"] == sent.format(own=provider.issuer)


def test_a_url_cannot_claim_another_issuer_for_its_own_endpoints(gateway, provider, make_provider):
    provider.metadata = {"issuer": make_provider().issuer}
    spec = {"name": "bad", "url": provider.url, "oauth_authorization_server": provider.issuer}
    assert "another host" in gateway.admin.post("/servers", json=spec).text


@pytest.mark.parametrize(
    ("path", "error", "description", "advice"),
    [
        ("/authorize", "invalid_target", "", "--no-resource"),
        ("/authorize", "invalid_request", "AADSTS901002: no", "(AADSTS901002); if it takes no"),
        ("/authorize", "invalid_request", "", "--oauth-param prompt="),
        ("/authorize", "consent_required", "", "--oauth-param prompt="),
        ("/authorize", "access_denied", "", "again, and agree"),
        ("/authorize", "invalid_scope", "", "--scope SCOPE"),
        ("/authorize", "unauthorized_client", "", "--client-id ID"),
        ("/token", "invalid_target", "", "--no-resource"),
        ("/token", "invalid_grant", "", "again"),
        ("/token", "temporarily_unavailable", "", "try again"),
        ("/register", "invalid_redirect_uri", "", "--callback-host localhost"),
        ("/register", "invalid_client_metadata", "", "--client-id ID"),
    ],
)
def test_a_providers_error_has_a_way_out(gateway, provider, path, error, description, advice):
    answer = {"error": error, "error_description": f"{description} {MARKER}"}
    provider.refuse = lambda asked, params: answer if asked == path else None
    message = refusal(gateway, gateway.add_server(url=provider.url))
    assert error in message and advice in message and MARKER not in message


@pytest.mark.parametrize(
    ("metadata", "resource_metadata", "advice"),
    [
        ({"registration_endpoint": None}, {}, f"redirect http://127.0.0.1:{PORT}/callback, and"),
        ({"authorization_endpoint": None}, {}, "--oauth-authorization-server"),
        ({"token_endpoint": None}, {}, "--oauth-authorization-server"),
        ({"token_endpoint": "nowhere"}, {}, "--oauth-authorization-server"),
        ({"authorization_response_iss_parameter_supported": True}, {}, "known to send none"),
        ({}, {"resource": "api://app"}, "--resource URI"),
    ],
)
def test_odd_metadata_has_a_way_out(gateway, provider, metadata, resource_metadata, advice):
    provider.metadata, provider.resource_metadata = metadata, resource_metadata
    message = refusal(gateway, gateway.add_server(url=provider.url))
    assert advice in message and "ServerSettings" not in message


def form_of(page):
    """What a browser would post from the server form's OAuth fields."""
    texts = ("revision", "url", "client_id", "scopes", "resource", "callback_port")
    form = {"kind": "remote"} | {name: value_of(name, page) for name in texts}
    form |= dict.fromkeys(re.findall(r'type="checkbox" name="(\w+)" checked', page), "on")
    for name, text in re.findall(r'(?s)<textarea id="(oauth\w+)"[^>]*>\n(.*?)</textarea>', page):
        form[name] = html.unescape(text).replace("\n", "\r\n")
    for name, options in re.findall(r'(?s)<select id="(\w+)"(.*?)</select>', page):
        form[name] = "".join(re.findall(r'value="([^"]*)" selected', options))
    return form


def test_the_consoles_form_sets_keeps_and_clears_the_options(gateway, provider):
    name, typed = (
        unique("server"),
        {
            "oauth_params": "access_type = offline\r\n\r\nprompt=\r\n",
            "no_resource": "on",
            "scopes": "read, write",
            "callback_host": "localhost",
            "callback_port": "3118",
            "client_registration": "dynamic",
        },
    )
    with closing((admin := signed_in(gateway)).http):

        def edit(**changes):
            form = form_of(admin.read(f"/servers/{name}/edit")) | changes
            return admin.post(f"/servers/{name}/edit", **form)

        admin.post("/add-server", name=name, kind="remote", url=provider.url, **typed)
        stored = options_of(gateway, name)
        assert stored["oauth_params"] == {"access_type": "offline", "prompt": ""}
        assert (stored["resource"], stored["client_registration"]) == ("", "dynamic")
        assert (stored["callback_host"], stored["callback_port"]) == ("localhost", 3118)
        assert httpx2.URL(begin(gateway, name)).params["scope"] == "read write offline_access"

        edit(description="new")
        edited = gateway.records("server_change", server=name)[-1]["server_change"]
        assert edited["fields"] == ["description"]
        for field, text in (
            ("oauth_params", "state=1"),
            ("oauth_params", "a"),
            ("resource", "urn:a"),
            ("callback_port", "many"),
        ):
            assert re.search(f'name="{field}"[^>]* aria-invalid', edit(**{field: text}).text)
        assert options_of(gateway, name) == stored

        edit(**dict.fromkeys(typed, "") | {"oauth_params": "prompt=login", "transport": "sse"})
    cleared = options_of(gateway, name)
    assert cleared["oauth_params"] == {"prompt": "login"}
    assert [cleared[key] for key in ("resource", "callback_host", "callback_port")] == [None] * 3
    assert (
        "transport" in gateway.records("server_change", server=name)[-1]["server_change"]["fields"]
    )
