import pytest

from tests.audit.support import Store


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path, timeout=0.1)
    yield store
    store.database.close()
