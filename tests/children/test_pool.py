"""Child processes: their limits, their number, and that each one ends."""

import asyncio
import os
import signal
import time

import psutil
import pytest

from gateway.children import child, pool
from gateway.children.child import ChildFailed, Crashed, as_json
from gateway.children.pool import ChildPool
from gateway.errors import LimitExceeded, Unavailable
from gateway.revisions import child as revision_jobs
from gateway.settings import MIB, Settings
from tests.children.support import fork_server, forks
from tests.harness.support import is_running, wait_for

pytestmark = pytest.mark.anyio


def analyses(**settings):
    return ChildPool.for_analysis(Settings(**settings))


async def sleeping(children):
    """A job that would not end by itself, and its process."""
    before = forks()
    job = asyncio.create_task(children.run(time.sleep, 600))
    (fork,) = await asyncio.to_thread(wait_for, lambda: set(forks()) - set(before), "a fork")
    return job, fork


async def test_each_job_gets_a_new_fork_of_one_server_which_is_gone_with_the_answer():
    children = analyses()
    first, second = [await children.run(os.getpid) for _ in range(2)]
    assert len({first, second, os.getpid()}) == 3
    assert not psutil.pid_exists(first) and not psutil.pid_exists(second)
    assert await children.run(os.getppid) == fork_server().pid


async def test_an_analysis_gives_way_and_a_change_of_policy_does_not():
    assert await analyses().run(os.nice, 0) == min(os.nice(0) + 10, 19)
    assert await ChildPool.for_compiling(Settings()).run(os.nice, 0) == os.nice(0)


async def test_a_child_has_none_of_the_gateways_variables_or_open_files(monkeypatch):
    monkeypatch.setenv("CEDARGATE_DATABASE_URL", "postgresql://ann:secret@db/gateway")
    monkeypatch.setenv("PGPASSWORD", "secret")
    child._keeper.close_if_idle()
    children = analyses()
    others, _ = await sleeping(children)
    job, fork = await sleeping(children)
    assert "secret" not in str(fork.environ())
    wait_for(lambda: fork.num_fds() <= 6, "only its standard streams, channel and pipe to be open")
    job.cancel(), others.cancel()


async def test_the_memory_cap_names_its_setting():
    children = analyses(max_analysis_memory_bytes=200 * MIB)
    assert len(await children.run(bytes, MIB)) == MIB
    with pytest.raises(LimitExceeded, match=r"memory: .*CEDARGATE_MAX_ANALYSIS_MEMORY_BYTES"):
        await children.run(bytes, 300 * MIB)


async def test_the_memory_cap_holds_inside_cedar():
    text = f'permit (principal, action, resource) when {{ resource.name like "{"a" * 4 * MIB}" }};'
    with pytest.raises(LimitExceeded, match="CEDARGATE_MAX_ANALYSIS_MEMORY_BYTES"):
        children = analyses(max_analysis_memory_bytes=150 * MIB)
        await children.run(revision_jobs.compile_files, {"policies/a.cedar": text})


async def test_the_deadline_says_when_the_job_hardly_ran():
    await analyses().run(time.time)
    with pytest.raises(Unavailable, match=r"0\.3 s \(CEDARGATE_ANALYSIS_TIMEOUT\), and got only"):
        await analyses(analysis_timeout=0.3).run(time.sleep, 600)
    assert not forks()


async def test_cancelling_kills_the_child_even_if_it_is_stopped():
    job, fork = await sleeping(analyses())
    fork.suspend()
    job.cancel()
    await asyncio.to_thread(wait_for, lambda: not is_running(fork.pid), "the fork to end")


async def test_past_the_limit_a_job_waits_briefly_and_is_then_refused(monkeypatch):
    monkeypatch.setattr(pool, "_ANALYSIS_WAIT_SECONDS", 0.1)
    children = analyses(max_analyses=1)
    job, _ = await sleeping(children)
    with pytest.raises(LimitExceeded, match=r"limit is 1 \(CEDARGATE_MAX_ANALYSES"):
        await children.run(abs, -1)
    waiting = asyncio.create_task(children.run(abs, -1))
    job.cancel()
    assert await waiting == 1


async def test_closing_ends_what_runs_and_starts_no_more():
    children = analyses()
    job, fork = await sleeping(children)
    children.close()
    for work in (job, children.run(abs, -1)):
        with pytest.raises(Unavailable, match="the gateway is stopping"):
            await work
    assert not is_running(fork.pid)


async def test_a_killed_fork_server_takes_its_forks_along_and_is_replaced():
    children = analyses()
    job, fork = await sleeping(children)
    (server := fork_server()).kill()
    await asyncio.to_thread(wait_for, lambda: not is_running(server.pid), "the server to end")
    assert await children.run(abs, -1) == 1
    with pytest.raises(Unavailable, match="was killed"):
        await job
    wait_for(lambda: not is_running(fork.pid), "the fork to end")


async def test_an_idle_fork_server_is_ended(monkeypatch):
    monkeypatch.setattr(child, "_IDLE_SECONDS", 0.01)
    server = await analyses().run(os.getppid)
    wait_for(lambda: not psutil.pid_exists(server), "the process to end and be reaped")


async def test_a_crash_or_a_bug_costs_one_job_and_quotes_nothing(caplog):
    children = analyses()
    with pytest.raises(Crashed):
        await children.run(signal.raise_signal, signal.SIGSEGV)
    with pytest.raises(ChildFailed, match="see its log"):
        await children.run(int, "a secret")
    assert "ValueError" in caplog.text and "a secret" not in caplog.text
    assert await children.run(abs, -1) == 1


async def test_a_jobs_own_error_arrives_whole():
    limits = revision_jobs.RevisionLimits(1, 1, 1, 1)
    submission = revision_jobs.Submission({"policies/a.cedar": "//"}, limits, None)
    with pytest.raises(LimitExceeded, match=r"bytes: the limit is 1 \(CEDARGATE_MAX_REVISION_B"):
        await analyses().run(revision_jobs.check, submission)


async def test_a_deeply_nested_argument_arrives():
    deep = []
    for _ in range(700):
        deep = [deep]
    assert await analyses().run(len, as_json(deep)) == 1
