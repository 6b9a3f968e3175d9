from contextlib import closing

import pytest

from tests.harness.oidc import running_provider
from tests.identity.issuer import Issuer


@pytest.fixture
def issuer():
    with closing(Issuer()) as running:
        yield running


@pytest.fixture(scope="module")
def provider():
    with running_provider() as running:
        yield running
