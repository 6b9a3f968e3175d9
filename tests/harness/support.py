"""Names, waiting, and the outside programs that some tests need."""

import itertools
import os
import shutil
import socket
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

NODE_FOLDER = Path(__file__).parents[1] / "node"
_numbers = itertools.count(1)


def unique(prefix):
    return f"{prefix}-{next(_numbers)}"


def wait_for(look, what, timeout=20):
    """The first true value that `look` returns."""
    deadline = time.monotonic() + timeout
    while not (found := look()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.02)
    return found


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def needs(program, *more_folders):
    """The program's path. Without it the test is skipped, or fails under CI=true."""
    path = shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), *more_folders]))
    if path is None:
        reason = f"{program} is not installed"
    elif program == "node" and not (NODE_FOLDER / "node_modules").is_dir():
        reason = "the Node packages are not installed: run `npm ci` in tests/node"
    else:
        return path
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def node_server(package, *args):
    """The `command` and `args` that start one of the reference servers, such as "filesystem"."""
    script = NODE_FOLDER / f"node_modules/@modelcontextprotocol/server-{package}/dist/index.js"
    return {"command": needs("node"), "args": [str(script), *map(str, args)]}
