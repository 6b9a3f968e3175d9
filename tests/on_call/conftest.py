from contextlib import closing

import pytest

from tests.on_call.support import POLICY, PROFILES, TOOLS, Receiver, lift_all


@pytest.fixture
def bank(gateway, make_server):
    """A registered server. Its name is in `name`."""
    gateway.apply_policy(POLICY, PROFILES)
    server = make_server(*TOOLS)
    server.name = gateway.add_server(server)
    yield server
    lift_all(gateway)


@pytest.fixture
def receiver():
    with closing(Receiver()) as made:
        yield made
