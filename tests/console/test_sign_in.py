"""Sessions, and the three ways to get one."""

import httpx2
import pytest

from tests.console.support import new_token, sign_in_link
from tests.harness.client import http_client


@pytest.fixture(scope="module")
def provider(provider):
    provider.add_user("reviewer", groups=["secops"])
    provider.add_user("guest", groups=["sales"])
    return provider


@pytest.fixture(scope="module")
def gateway_settings(provider):
    return {
        "oidc_issuer": provider.issuer,
        "oidc_client_id": "console",
        "oidc_client_secret": "a secret",
        "oidc_roles": "secops=auditor",
    }


def callback_for(browser, user, **changes):
    """Where the provider sends the browser once this user has signed in."""
    asked = httpx2.URL(browser.get("/sign-in/oidc?next=/policy").headers["location"])
    with http_client() as http:
        return http.post(asked.copy_merge_params(changes), data={"sub": user}).headers["location"]


def test_a_token_gives_a_guarded_cookie(gateway, visitor):
    browser = visitor()
    refusal = browser.sign_in("cgo_mistyped")
    assert refusal.status_code == 401 and "cgo_mistyped" not in refusal.text
    assert not browser.is_signed_in

    cookie = browser.sign_in(f" {gateway.owner_token}\n").headers["set-cookie"]

    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and gateway.owner_token not in cookie
    assert browser.is_signed_in
    assert browser.get("/api/v1/servers").status_code == 401


def test_the_cookie_is_secure_behind_https(make_gateway):
    gateway = make_gateway(public_url="https://gate.example").start()
    with http_client() as http:
        signed_in = http.post(f"{gateway.url}/sign-in", data={"token": gateway.owner_token})
    assert "Secure" in signed_in.headers["set-cookie"]


def test_another_site_cannot_sign_a_browser_in(gateway, visitor):
    browser, origin = visitor(), {"Origin": "https://other.example"}
    refusal = browser.http.post("/sign-in", data={"token": gateway.owner_token}, headers=origin)
    assert refusal.status_code == 403 and not browser.is_signed_in


def test_the_printed_link_works_once(gateway, visitor):
    link, first, second = gateway.cli("console").stdout.strip(), visitor(), visitor()
    first.get(link)
    assert "was used" in second.get(link).text
    assert first.is_signed_in and not second.is_signed_in


def test_a_links_code_is_not_a_session(gateway, visitor):
    browser = visitor()
    browser.http.cookies["cedargate_session"] = httpx2.URL(sign_in_link(gateway)).params["code"]
    assert not browser.is_signed_in


def test_signing_out_ends_every_copy_of_the_session(visitor):
    browser, copy = visitor("auditor"), visitor()
    copy.http.cookies.update(browser.http.cookies)
    assert copy.is_signed_in
    browser.post("/sign-out")
    assert not browser.is_signed_in and not copy.is_signed_in


def test_removing_a_token_ends_its_session(gateway, visitor):
    browser, made = visitor(), new_token(gateway, "admin")
    browser.sign_in(made["token"])
    assert browser.is_signed_in
    gateway.api("DELETE", f"/tokens/{made['name']}")
    gateway.api("POST", "/tokens", {"name": made["name"], "role": "admin"})
    assert not browser.is_signed_in


def test_next_leads_only_to_a_page_of_the_gateway(gateway, visitor):
    def landing(back):
        return visitor().sign_in(gateway.owner_token, next=back).headers["location"]

    asked = httpx2.URL(visitor().get("/policy/matrix?tool=a&b=c").headers["location"])
    assert landing(asked.params["next"]) == "/policy/matrix?tool=a&b=c"
    for start in ("https://", "//", "/\\", "/\t/", "javascript:", ""):
        assert landing(f"{start}other.example") == "/", start


def test_oidc_gives_the_groups_role(visitor):
    browser = visitor()
    assert browser.get(callback_for(browser, "reviewer")).headers["location"] == "/policy"
    assert "reviewer" in browser.read("/policy")
    assert browser.get("/add-server").status_code == 403


@pytest.mark.parametrize(
    ("user", "changes", "cause"),
    [
        ("reviewer", {"state": "another"}, "began in another browser"),
        ("reviewer", {"nonce": "another"}, "belongs to another sign-in"),
        ("guest", {}, "no group that has a role"),
    ],
)
def test_oidc_refuses(visitor, user, changes, cause):
    browser = visitor()
    assert cause in browser.get(callback_for(browser, user, **changes)).text
    assert not browser.is_signed_in


def test_an_oidc_answer_works_only_in_the_browser_that_asked(visitor):
    other = visitor()
    assert other.get(callback_for(visitor(), "reviewer")).status_code == 401
    assert not other.is_signed_in
