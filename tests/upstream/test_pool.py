import asyncio

import pytest

from gateway.settings import Settings
from gateway.upstream.failures import ServerFailure
from gateway.upstream.pool import Key, Pool
from gateway.upstream.probe import NoClient
from tests.harness.scripted import tool
from tests.harness.support import is_running
from tests.upstream.calling import call, eventually, target_of, tool_names

pytestmark = pytest.mark.anyio
TOOLS = [tool(name, name) for name in ("pid", "crash", "sleep", "notify", "fork")]
KEY = Key("sandbox", "test", "handshake", 1)


class Observer:
    def __init__(self):
        self.health = []

    def peer_for(self, key):
        return NoClient()

    def subscriptions_of(self, key):
        return ()

    def listing_changed(self, key, connection):
        pass

    def health_changed(self, key, failure):
        self.health.append(failure and failure.problem)


@pytest.fixture
async def pool(processes):
    pool = Pool(processes, Settings(idle_timeout=0.1))
    pool.observer = Observer()
    yield pool
    await pool.close()


@pytest.fixture
def server(make_server):
    return make_server(*TOOLS)


async def connected(pool, server):
    async def target():
        return target_of(server.spec())

    return await pool.connect(KEY, target)


async def use(pool, server, name, **arguments):
    connection = await connected(pool, server)
    with connection.lease():
        return await call(connection, name, arguments)


async def test_fifty_first_calls_share_one_process(pool, server):
    pids = await asyncio.gather(*(use(pool, server, "pid") for _ in range(50)))
    assert [int(pid) for pid in set(pids)] == server.starts()


async def test_a_crash_fails_its_call_and_the_next_gets_a_fresh_process(pool, server):
    with pytest.raises(ServerFailure, match="exited with status 3"):
        await use(pool, server, "crash", status=3)
    assert int(await use(pool, server, "pid")) == server.starts()[1]
    assert [params["name"] for params in server.calls()] == ["crash", "pid"]
    assert pool.observer.health == [None, "exited with status 3", None]


async def test_an_announced_change_is_listed_before_the_next_call(pool, server):
    await use(pool, server, "pid")
    server.configure(tools=[*TOOLS, tool("new")])
    await use(pool, server, "notify", method="notifications/tools/list_changed")
    assert "new" in tool_names((await connected(pool, server)).listing)


@pytest.mark.parametrize("revoked", [False, True])
async def test_a_call_in_flight_outlives_an_edit_but_not_a_revocation(pool, server, revoked):
    calling = asyncio.create_task(use(pool, server, "sleep", seconds=60 if revoked else 0.3))
    await eventually(server.calls, "the call")
    pool.retire(lambda _: True, lambda _: revoked)
    if revoked:
        with pytest.raises(ServerFailure, match="no longer available"):
            await calling
    else:
        assert await calling == '{"seconds": 0.3}'
    await eventually(lambda: not is_running(server.starts()[0]), "the process to end")


async def test_an_idle_connection_is_closed(pool, server):
    pid = int(await use(pool, server, "pid"))
    sweeping = asyncio.create_task(pool.close_idle())
    await eventually(lambda: not is_running(pid), "the process to end")
    sweeping.cancel()
    assert pool.live(KEY) is None


@pytest.mark.parametrize("crashes", [False, True])
async def test_a_servers_children_end_with_it(pool, server, crashes):
    child = int(await use(pool, server, "fork"))
    assert is_running(child)
    if crashes:  # The child keeps the pipes open, so only the exit tells.
        with pytest.raises(ServerFailure, match="exited"):
            await use(pool, server, "crash")
    else:
        await pool.close()
    await eventually(lambda: not is_running(child), "the child to end")


async def test_a_start_that_an_edit_outdated_is_still_ended_by_a_revocation(pool, make_server):
    server = make_server(ignores=["initialize"])
    starting = asyncio.create_task(connected(pool, server))
    await eventually(server.starts, "the process to start")
    pool.retire(lambda _: True, lambda _: False)
    pool.retire(lambda _: True, lambda _: True)
    with pytest.raises(ServerFailure, match="no longer available"):
        await starting
    await eventually(lambda: not is_running(server.starts()[0]), "the process to end")
