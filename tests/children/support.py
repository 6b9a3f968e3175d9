from contextlib import suppress

import psutil

from gateway.children import forkserver


def fork_server(parent=None):
    """That of this process, or of the gateway with this id. None if it has none."""
    for process in psutil.Process(parent).children():
        with suppress(psutil.NoSuchProcess):
            if forkserver.__name__ in " ".join(process.cmdline()):
                return process
    return None


def forks(parent=None):
    server = fork_server(parent)
    return server.children() if server else []
