import os
from contextlib import closing

import pytest

from tests.npx.npm_registry import NpmRegistry


@pytest.fixture
def registry(monkeypatch, tmp_path):
    """The only registry that npm knows of during the test."""
    for name in list(os.environ):
        if name.lower().startswith("npm_config_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with closing(NpmRegistry()) as served:
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", served.url)
        monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(tmp_path / "no-user-npmrc"))
        monkeypatch.setenv("NPM_CONFIG_GLOBALCONFIG", str(tmp_path / "no-global-npmrc"))
        served.publish("@demo/tool", "1.0.0")
        yield served
