"""An issuer's keys, as they change."""

import math

import pytest

from gateway.errors import Unauthenticated
from gateway.identity.verifier import Verifier
from tests.identity.issuer import AUDIENCE, github

pytestmark = pytest.mark.anyio


@pytest.fixture
def verifier(issuer, monkeypatch):
    for name in ("_FRESH_SECONDS", "_RETRY_SECONDS"):  # As if minutes passed between requests.
        monkeypatch.setattr(f"gateway.identity.verifier.{name}", 0)
    monkeypatch.setattr("gateway.identity.verifier._WAIT_SECONDS", 30)
    return Verifier(issuer.url, None, math.inf)


@pytest.mark.parametrize("how", ["rotated", "moved", "withdrawn"])
async def test_a_key_that_is_no_longer_published_stops_working(issuer, verifier, how):
    old = issuer.token(github())
    assert await verifier.claims(old, AUDIENCE)

    issuer.rotate_key()
    if how == "moved":
        issuer.keys_path = "/other-keys"
    elif how == "withdrawn":
        issuer.jwks = {"keys": []}

    with pytest.raises(Unauthenticated, match="does not publish"):
        await verifier.claims(old, AUDIENCE)


async def test_old_keys_serve_while_the_issuer_is_down(issuer, verifier):
    await verifier.claims(issuer.token(github()), AUDIENCE)
    issuer.is_down, before = True, issuer.fetches
    assert await verifier.claims(issuer.token(github()), AUDIENCE)
    assert issuer.fetches > before
