"""The compiler process: it is kept between jobs, and a failure costs only one job."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from gateway.revisions import child, compiler
from gateway.revisions.compiler import compile_in_child, format_in_child
from tests.harness.gateway import ALLOW_ALL
from tests.harness.support import is_running, wait_for

FILES = {"policies/a.cedar": ALLOW_ALL}
TOO_DEEP = f"permit (principal, action, resource) when {{ {'||'.join(['true'] * 50_000)} }};"


def compilers(parent=None):
    found = []
    for process in psutil.Process(parent).children():
        with suppress(psutil.NoSuchProcess):
            found += [process] if child.__name__ in process.cmdline() else []
    return found


def waiting_fork(process):
    """The fork that will take the next job. The last job's may still be on its way out."""

    def look():
        with suppress(psutil.NoSuchProcess):
            return [fork for fork in process.children() if fork.status() == psutil.STATUS_SLEEPING]

    return wait_for(look, "a fork")[0]


def only_error(result):
    (finding,) = result.findings
    return str(finding).partition(";")[0]


def compiles():
    compiled = compile_in_child(FILES, check=True)
    return len(compiled.rules) == 1 and not compiled.errors


@pytest.fixture
def warm():
    assert compiles()
    (process,) = compilers()
    return process


def test_the_process_is_kept_and_each_job_gets_a_new_fork(warm):
    fork = waiting_fork(warm)
    assert format_in_child(FILES).files.keys() == FILES.keys()
    wait_for(lambda: not is_running(fork.pid), "the fork to end")
    assert compiles()
    assert compilers() == [warm]


@pytest.mark.parametrize("job", [compile_in_child, format_in_child])
def test_a_crash_costs_only_its_job(job):
    crashed = job({"policies/a.cedar": ALLOW_ALL + TOO_DEEP})
    assert only_error(crashed) == "policies/a.cedar:2: Cedar's parser crashed"
    assert compiles()


def test_an_exception_costs_only_its_job():
    failed = compile_in_child(FILES, check=True, known={"server": 1})
    assert "compiling failed (TypeError: 'int' object is not iterable)" in only_error(failed)
    assert compiles()


@pytest.mark.parametrize("padding", [0, 5_000_000], ids=["receiving", "sending"])
def test_a_job_that_hangs_is_killed(warm, monkeypatch, padding):
    (fork := waiting_fork(warm)).suspend()
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "_TIMEOUT_SECONDS", 0.1)
        hung = compile_in_child({"policies/a.cedar": ALLOW_ALL + " " * padding})
    assert only_error(hung) == "policies/a.cedar:1: Cedar did not finish within 0.1 s"
    assert not is_running(fork.pid) and not is_running(warm.pid)
    assert compiles()


def test_a_job_does_not_wait_for_another_and_one_process_stays(warm):
    (fork := waiting_fork(warm)).suspend()
    with ThreadPoolExecutor(2) as threads:
        jobs = [threads.submit(compiles) for _ in range(2)]
        try:
            wait_for(lambda: sum(job.done() for job in jobs) == 1, "one job to pass the other")
        finally:
            fork.resume()
    assert [job.result() for job in jobs] == [True, True]
    assert len(compilers()) == 1


def test_a_process_that_was_killed_while_idle_is_replaced(warm):
    fork = waiting_fork(warm)
    warm.kill()
    wait_for(lambda: not is_running(warm.pid), "the process to end")
    assert compiles()
    wait_for(lambda: not is_running(fork.pid), "its fork to end")


def test_an_idle_process_is_ended(warm, monkeypatch):
    monkeypatch.setattr(compiler, "_IDLE_SECONDS", 0.01)
    assert compiles()
    wait_for(lambda: not psutil.pid_exists(warm.pid), "the process to end and be reaped")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_gateway(make_gateway, how):
    gateway = make_gateway().start()
    (process,) = compilers(gateway.process.pid)
    (fork := waiting_fork(process)).suspend()  # Like one that is busy, it cannot end itself.
    gateway.stop(how)
    wait_for(lambda: not is_running(process.pid) and not is_running(fork.pid), "both to end")


def test_a_program_that_forks_can_compile_on_both_sides_and_exit():
    program = f"""
import multiprocessing
from {compiler.__name__} import compile_in_child
def count(files):
    return len(compile_in_child(files).rules)
first = count({FILES})
pool = multiprocessing.get_context("fork").Pool(2)
print(first, pool.apply(count, [{FILES}]), count({FILES}))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 1 1\n"


def test_a_programs_default_socket_timeout_does_not_reach_the_child():
    program = f"""
import socket
from gateway.revisions.compiler import compile_in_child
socket.setdefaulttimeout(30)
compiled = compile_in_child({{"policies/a.cedar": {ALLOW_ALL!r} * 3000}})
print(len(compiled.rules), compiled.errors)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert done.stdout == b"3000 []\n"
