import os
import sys

import pytest

from gateway.cli.main import main
from tests.admin.conftest import sign_in  # noqa: F401


@pytest.fixture
def run(gateway, monkeypatch, capsys, tmp_path):
    """Runs a command against the shared gateway, without the cost of a process."""
    for name in [name for name in os.environ if name.startswith("CEDARGATE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CEDARGATE_HOME", str(gateway.home.path))
    monkeypatch.chdir(tmp_path)

    def run(*args, status=0):
        monkeypatch.setattr(sys, "argv", ["cedargate", *map(str, args)])
        with pytest.raises(SystemExit) as ended:
            main()
        output = capsys.readouterr()
        assert ended.value.code == status, output
        return output

    return run
