from contextlib import ExitStack, closing

import pytest

from tests.oauth.provider import Provider


@pytest.fixture
def make_provider():
    with ExitStack() as made:
        yield lambda **options: made.enter_context(closing(Provider(**options)))


@pytest.fixture
def provider(make_provider):
    return make_provider()
