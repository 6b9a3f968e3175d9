from contextlib import closing

import pytest

from tests.harness.postgres import Postgres


@pytest.fixture(scope="module")
def postgres():
    with closing(Postgres()) as server:
        yield server
