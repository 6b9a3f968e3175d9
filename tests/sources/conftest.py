import os
import sys
from contextlib import closing

import pytest

from tests.harness.gateway import ALLOW_ALL, Gateway
from tests.harness.scripted import tool
from tests.sources.site import Site

_RUNNER = """#!{python} -IS
import json, os, sys
with open({journal!r}, "a") as journal:
    print(json.dumps({{"line": [{name!r}, *sys.argv[1:]], "env": dict(os.environ)}}), file=journal)
os.execv({server[0]!r}, {server!r})
"""


@pytest.fixture(scope="module")
def site():
    with closing(Site()) as running:
        yield running


@pytest.fixture(scope="module")
def remote(make_server):
    return make_server(tool("echo"), http=True)


@pytest.fixture(scope="module")
def runners(tmp_path_factory, make_server):
    """A folder with stand-ins for docker and uvx, which note each run and start a real server."""
    folder, spec = tmp_path_factory.mktemp("runners"), make_server(tool("echo")).spec()
    (journal := folder / "runs.jsonl").touch()
    server = [spec["command"], *spec["args"]]
    for name in ("docker", "uvx"):
        text = _RUNNER.format(python=sys.executable, journal=str(journal), name=name, server=server)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, site, runners):
    with closing(Gateway(tmp_path_factory.mktemp("gateway"), dhi_registry_url=site.url)) as shared:
        shared.extra_environment["PATH"] = f"{runners}{os.pathsep}{os.environ['PATH']}"
        shared.start().apply_policy(ALLOW_ALL)
        yield shared
