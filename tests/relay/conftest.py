from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.client import ERAS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool


@pytest.fixture(params=ERAS)
def era(request):
    return request.param


@pytest.fixture(scope="module")
def policy():
    return ALLOW_ALL


@pytest.fixture(scope="module")
def register(gateway, make_server, policy):
    """Makes and registers a server, and gives it a `name`."""
    gateway.apply_policy(policy)

    def register(*tools, shared=False, timeout=None, **script):
        server = make_server(*tools, **script)
        server.name = gateway.add_server(server, shared=shared, timeout=timeout)
        return server

    return register


@pytest.fixture(scope="module")
def bystander(gateway, register):
    """Checks that a sandbox which has no part in the test is served."""
    client = gateway.create_sandbox(register(tool("echo")).name).client()

    def is_served():
        return client.call("echo", {"a": 1}).text == '{"a": 1}'

    assert is_served()
    return is_served


@pytest.fixture
def threads():
    with ThreadPoolExecutor(50) as pool:
        yield pool
