from contextlib import ExitStack

import pytest

from tests.harness.client import http_client
from tests.harness.support import unique


@pytest.fixture
def sign_in(gateway):
    """`sign_in(role)` makes a token, and gives a client that sends it."""
    with ExitStack() as clients:

        def make(role):
            token = gateway.api("POST", "/tokens", {"name": unique(role), "role": role})["token"]
            return clients.enter_context(http_client(token, base_url=f"{gateway.url}/api/v1"))

        yield make
