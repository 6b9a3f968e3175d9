from contextlib import closing

import pytest

from tests.confinement.support import Site
from tests.harness.gateway import ALLOW_ALL


@pytest.fixture
def open_gateway(gateway):
    gateway.apply_policy(ALLOW_ALL)
    return gateway


@pytest.fixture
def site():
    with closing(Site()) as served:
        yield served


@pytest.fixture
def other_site():
    with closing(Site()) as served:
        yield served


@pytest.fixture
def work(tmp_path):
    """Two workspaces with a note each, and a private folder beside them."""
    top = tmp_path.resolve()
    for folder in ("work/ann", "work/bob", "private"):
        (top / folder).mkdir(parents=True)
        (top / folder / "note").write_text(folder)
    return top / "work"
