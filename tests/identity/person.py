"""A person with a browser, and an agent that signs them in with plain HTTP requests."""

import base64
import hashlib
import secrets
from types import SimpleNamespace

import httpx2

from tests.console.support import value_of
from tests.harness.client import http_client
from tests.harness.support import unique

REDIRECT_URI = "http://127.0.0.1:7777/callback"  # Nothing is sent there.
PROFILES = {"entities/profiles.yaml": "staff: {mode: static}\nguest: {mode: static, servers: []}"}


def sign_in_settings(provider):
    return {
        "oidc_issuer": provider.issuer,
        "oidc_client_id": "cedargate",
        "oidc_client_secret": "dummy",
        "oidc_username_claim": "email",
        "oidc_profiles": "engineers=staff,Sales, EMEA=guest",
        "oidc_teams": "engineers=eng,on-call=sre",
    }


class Person:
    def __init__(self, provider, groups=("engineers",), **claims):
        self._provider = provider
        self.subject = unique("subject")
        self.name = f"{unique('ann')}@example.com"
        self.become(groups, **claims)

    def become(self, groups, **claims):
        claims = {"email": self.name, "email_verified": True, "groups": list(groups)} | claims
        self._provider.add_user(self.subject, **{k: v for k, v in claims.items() if v is not None})

    def open(self, browser, url):
        """Signs in at the provider. Gives the page that the browser ends on."""
        page = browser.get(url, follow_redirects=True)
        if not str(page.url).startswith(self._provider.issuer):
            return page
        return browser.post(page.url, data={"sub": self.subject}, follow_redirects=True)

    def answer(self, url, answer="allow", follow=False):
        """Gives the response to the consent form. With `follow`, the agent gets the redirect."""
        with http_client() as browser:
            page = self.open(browser, url)
            assert page.status_code == 200, page.text
            form = {"question": value_of("question", page.text), "answer": answer}
            return browser.post(page.url.join("/oauth/consent"), data=form, follow_redirects=follow)


class OAuthClient:
    def __init__(self, url, **metadata):
        self.url, self.verifier = url, secrets.token_urlsafe(40)
        metadata = {
            "client_name": "Test agent",
            "redirect_uris": [REDIRECT_URI],
            "token_endpoint_auth_method": "none",
        } | metadata
        self.registration = self.post("register", json=metadata)
        self.id = self.registration.json().get("client_id")

    def post(self, endpoint, **options):
        with http_client() as http:
            return http.post(f"{self.url}/oauth/{endpoint}", **options)

    def authorization_url(self, **changes):
        digest = hashlib.sha256(self.verifier.encode()).digest()
        query = {
            "response_type": "code",
            "client_id": self.id,
            "redirect_uri": REDIRECT_URI,
            "state": "the state",
            "resource": f"{self.url}/mcp",
            "code_challenge": base64.urlsafe_b64encode(digest).rstrip(b"=").decode(),
            "code_challenge_method": "S256",
        } | changes
        given = {name: value for name, value in query.items() if value is not None}
        return str(httpx2.URL(f"{self.url}/oauth/authorize", params=given))

    def code_for(self, person):
        answer = person.answer(self.authorization_url())
        return httpx2.URL(answer.headers["location"]).params["code"]

    def redeem(self, code, **changes):
        form = {"code": code, "code_verifier": self.verifier, "redirect_uri": REDIRECT_URI}
        return self._token("authorization_code", form | changes)

    def refresh(self, tokens, **changes):
        return self._token("refresh_token", {"refresh_token": tokens.refresh_token} | changes)

    def sign_in(self, person):
        return tokens_of(self.redeem(self.code_for(person)))

    def _token(self, grant_type, form):
        return self.post("token", data={"grant_type": grant_type, "client_id": self.id} | form)


def tokens_of(response):
    assert response.status_code == 200, response.text
    return SimpleNamespace(**response.json())
