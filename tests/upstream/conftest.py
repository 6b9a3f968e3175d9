import logging

import pytest

from gateway.settings import Settings
from gateway.upstream.connection import Connection
from gateway.upstream.probe import NoClient
from gateway.upstream.process.supervisor import Processes


@pytest.fixture(scope="session")
def anyio_backend():
    """The loop that `serve` runs on. Its subprocess transport is not asyncio's."""
    return "asyncio", {"use_uvloop": True}


@pytest.fixture(autouse=True)
def _no_task_crashes(caplog):
    yield
    logged = caplog.get_records("call")
    assert [entry.getMessage() for entry in logged if entry.levelno >= logging.ERROR] == []


@pytest.fixture
def processes():
    yield (processes := Processes(Settings()))
    processes.close()


@pytest.fixture
async def connect(processes):
    opened = []

    async def connect(target, era="handshake", **settings):
        opened.append(connection := Connection(target, NoClient(), processes, Settings(**settings)))
        await connection.open(era)
        await connection.watch_lists()
        return connection

    yield connect
    for connection in opened:
        await connection.close()
