"""An OpenID Connect provider on loopback: oidc-provider-mock."""

import os
from contextlib import contextmanager
from unittest import mock

import httpx2

from tests.harness.client import http_client


class Provider:
    def __init__(self, issuer):
        self.issuer = issuer

    def add_user(self, name, **claims):
        with http_client() as http:
            http.put(f"{self.issuer}/users/{name}", json=claims).raise_for_status()

    def id_token(self, name, audience):
        """Signs the user in, as a browser and a client would."""
        grant = {"client_id": audience, "redirect_uri": "http://127.0.0.1/done"}
        query = grant | {"response_type": "code", "scope": "openid profile email"}
        with http_client() as http:
            consent = http.post(f"{self.issuer}/oauth2/authorize", params=query, data={"sub": name})
            code = httpx2.URL(consent.headers["location"]).params["code"]
            form = grant | {"grant_type": "authorization_code", "code": code, "client_secret": "x"}
            return http.post(f"{self.issuer}/oauth2/token", data=form).json()["id_token"]


@contextmanager
def running_provider():
    from oidc_provider_mock import run_server_in_thread

    with (
        mock.patch.dict(os.environ, AUTHLIB_INSECURE_TRANSPORT="1"),
        run_server_in_thread() as server,
    ):
        yield Provider(f"http://localhost:{server.server_port}")
