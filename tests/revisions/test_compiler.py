"""Compiling in a child process: a failure is a finding, and costs only one job."""

import subprocess
import sys

import pytest

from gateway.policy.compile import source
from gateway.revisions import compiler
from gateway.revisions.compiler import compile_in_child, format_in_child
from tests.harness.gateway import ALLOW_ALL

FILES = {"policies/a.cedar": ALLOW_ALL}
TOO_DEEP = f"permit (principal, action, resource) when {{ {'||'.join(['true'] * 50_000)} }};"


def only_error(result):
    (finding,) = result.findings
    return str(finding).partition(";")[0]


def compiles():
    compiled = compile_in_child(FILES, check=True)
    return len(compiled.rules) == 1 and not compiled.errors


@pytest.mark.parametrize("job", [compile_in_child, format_in_child])
def test_a_crash_costs_only_its_job(job):
    crashed = job({"policies/a.cedar": ALLOW_ALL + TOO_DEEP})
    assert only_error(crashed) == "policies/a.cedar:2: Cedar's parser crashed"
    assert compiles()


def test_an_exception_costs_only_its_job():
    failed = compile_in_child(FILES, check=True, known={"server": 1})
    assert "compiling failed (TypeError: 'int' object is not iterable)" in only_error(failed)
    assert compiles()


def test_a_deadline_is_a_finding_that_names_its_setting_and_no_rule(monkeypatch):
    monkeypatch.setenv("CEDARGATE_COMPILE_TIMEOUT", "0.01")
    (finding,) = compile_in_child({"policies/a.cedar": ALLOW_ALL * 5000}).errors
    assert "(CEDARGATE_COMPILE_TIMEOUT)" in finding.message
    assert "longest rule" not in finding.message


@pytest.mark.parametrize(
    ("text", "characters"),
    [
        ('a like "ab*" || b like"c"', 4),
        ('a like // "no"\n ( "abc")', 3),
        ('// like "abc"\n"like" "abc" unlike "abc" context.like == "abc"', 0),
        ('"\\"" like "a\\"b"', 4),
        ('"never closed like ' + '\\"' * 100_000, 0),
    ],
    ids=["plain", "spaced", "no pattern", "escapes", "open string"],
)
def test_patterns_are_measured_as_cedar_reads_them(text, characters):
    assert source.pattern_characters(text) == characters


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
