"""An old name does not just import: it works, in each way that a program may use it."""

import importlib
import inspect
import pickle
import subprocess
import sys
from contextlib import closing
from unittest import mock

import pytest

from gateway.audit import records, refusals
from gateway.gate.approvals.queue import Approval, ApprovalQueue
from gateway.gate.context import RequestContext
from gateway.old_names import OLD_NAMES
from gateway.policy.engine.policy import PolicySlice
from gateway.settings import Settings
from tests.audit.support import Store

PROGRAM = """
import gateway.policy.revision
from gateway.policy import vocabulary
from gateway.policy.decide import *
from gateway.policy.listing import *
from gateway.primordials import service
from gateway.primordials.scripts.runner import Processes

text = "permit (principal, action, resource) when { context.args.n < 5 };"
compiled = gateway.policy.revision.compile_revision({"policies/a.cedar": text})
assert gateway.policy.revision.__file__.endswith("revision.py")
policy = gateway.policy.selection.Policy("1", compiled, kept=8)
box = vocabulary.sandbox("a")
tool = vocabulary.tool(vocabulary.server("s"), {"name": "t"}, reviewed=True)
posed = [pose(policy, Request(box, "invokeTool", tool, {"n": n})) for n in (1, 9)]
print(*(one.outcome for one in answer(questions=posed)), len(posed[0].selection.rules))
print(hidden_because(policy, box, "invokeTool", tool), service.Primordials.__name__)
"""


def test_a_program_written_for_the_first_release_runs(tmp_path):
    command = [sys.executable, "-W", "error", "-c", PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.stderr, done.stdout) == ("", "allow deny 1\nNone BuiltInTools\n")


def test_the_command_itself_runs_without_wrappers():
    program = """
import contextlib, inspect, runpy
with contextlib.suppress(SystemExit):
    runpy.run_module("gateway", run_name="__main__")
from gateway.gate.pipeline import Gate
print(inspect.unwrap(Gate.call) is Gate.call)
"""
    command = [sys.executable, "-c", program, "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "True"


def test_every_entry_leads_somewhere():
    for old, new in OLD_NAMES.items():
        module, _, name = old.partition(":")
        found = importlib.import_module(f"gateway.{module}")
        if ":" in new:
            place, _, new_name = new.partition(":")
            assert getattr(found, name) is getattr(sys.modules[f"gateway.{place}"], new_name)
        elif not name:
            assert set(dir(importlib.import_module(f"gateway.{new}"))) <= set(dir(found))


def test_a_name_that_never_was_is_still_an_error():
    with pytest.raises(ImportError):
        from gateway.audit.floods import Nothing  # noqa: F401
    with pytest.raises(ImportError):
        from gateway.policy.decide import nothing  # noqa: F401


def test_old_keywords_and_attributes_reach_the_new_ones():
    context = RequestContext(None, "handshake", {}, line="old")
    assert (context.stream, context.line) == ("old", "old")
    context.line = "newer"
    assert context.stream == "newer"
    assert RequestContext(None, "handshake", {}, stream="new").line == "new"
    assert "line" in inspect.signature(RequestContext).parameters


def test_a_pickle_that_names_an_old_class_loads():
    assert pickle.loads(b"cgateway.policy.selection\nSelection\n.") is PolicySlice


def test_patching_an_old_place_patches_the_new_one_and_is_undone():
    before = refusals.RefusalAggregator
    with mock.patch("gateway.audit.floods.FloodRecorder", "fake"):
        assert refusals.RefusalAggregator == "fake"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gateway.audit.floods.FloodRecorder", "fake")
        assert refusals.RefusalAggregator == "fake"
    assert refusals.RefusalAggregator is before


@pytest.mark.anyio
async def test_a_program_can_still_queue_an_approval_by_itself(tmp_path):
    store = Store(tmp_path)
    queue = ApprovalQueue(store.database, store.log, store.keys, Settings())
    texts = ("binding", "sandbox_id", "sandbox", "username", "user", "server", "tool", "reason")
    fields = dict.fromkeys(
        [*texts, "resource_id", "rule", "arguments", "event_id", "created_at"], "x"
    )
    with closing(store.database):
        for approval_id in ("a1", "a2"):
            new = Approval(id=approval_id, expires_at=queue.deadline(), **fields)
            assert (await queue.request(new, records.management("note", "ann", "x"))).id == "a1"
        assert [one["approval"]["approval_request_id"] for one in store.records("note")] == [
            "a1"
        ] * 2
