from contextlib import closing

import pytest

from tests.identity.issuer import Issuer


@pytest.fixture
def issuer():
    with closing(Issuer()) as running:
        yield running
