"""Fixtures for every test. What a factory makes is closed when its test, or module, ends."""

import gc
import os
from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("tests.harness")

from tests.harness import databases  # noqa: E402
from tests.harness.gateway import Gateway  # noqa: E402
from tests.harness.oidc import running_provider  # noqa: E402
from tests.harness.scripted import ScriptedServer  # noqa: E402


def pytest_xdist_auto_num_workers():
    """One more than the cores, since tests also wait. Each costs seconds to start, so at most 8."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores + 1, 8)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays, so the garbage collector need not walk it, now or in any test."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _stop_postgres():
    with databases.started:
        yield


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def gateway_settings():
    """Override this in a module to give its shared gateway other settings."""
    return {}


@pytest.fixture(scope="module")
def cold_start():
    """Override this in a module whose shared gateway must start exactly as a user's does."""
    return False


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, gateway_settings, cold_start):
    """A running gateway that the module's tests share."""
    with closing(Gateway(tmp_path_factory.mktemp("gateway"), **gateway_settings)) as shared:
        yield shared.start(cold=cold_start)


@pytest.fixture(autouse=True)
def _blame_crashes_on_their_test(request):
    shared = request.getfixturevalue("gateway") if "gateway" in request.fixturenames else None
    yield
    if isinstance(shared, Gateway):
        shared.check_output()


@pytest.fixture
def make_gateway(tmp_path_factory):
    """`make_gateway(**settings).start()`, for a test that kills or damages its gateway."""
    yield from _factory(Gateway, tmp_path_factory)


@pytest.fixture(scope="module")
def make_server(tmp_path_factory):
    """`make_server(tool("a"), tool("b", "sleep"), http=False, **script)`."""
    yield from _factory(ScriptedServer, tmp_path_factory)


@pytest.fixture(scope="module")
def provider():
    """An OIDC provider. In tests/oauth, this name is an upstream server's OAuth provider."""
    with running_provider() as running:
        yield running


def _factory(kind, folders):
    with ExitStack() as made:

        def make(*args, **options):
            folder = folders.mktemp(kind.__name__)
            return made.enter_context(closing(kind(folder, *args, **options)))

        yield make
