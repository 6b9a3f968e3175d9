"""Moments to ask about, and the questions."""

from datetime import timedelta

from gateway import clock
from tests.harness.support import wait_for


def moment():
    """A time that lies after all that has happened, and before all that will."""
    time = clock.timestamp(clock.now() + timedelta(milliseconds=1))
    wait_until(time)
    return time


def wait_until(time):
    wait_for(lambda: clock.timestamp() > time, "the clock to move on")


def ask(gateway, sandbox, tool, at, **arguments):
    body = {"sandbox": sandbox, "tool": tool, "at": at, "arguments": arguments}
    return gateway.admin.post("/policy/explain", json=body)


def explained(gateway, sandbox, tool, at, **arguments):
    answer = ask(gateway, sandbox, tool, at, **arguments)
    assert answer.is_success, answer.text
    return answer.json()


def outcome(gateway, sandbox, tool, at, **arguments):
    return explained(gateway, sandbox, tool, at, **arguments)["decision"]["outcome"]


def refusal(gateway, sandbox, tool, at, **arguments):
    answer = ask(gateway, sandbox, tool, at, **arguments)
    assert answer.status_code == 404, answer.text
    return answer.json()["detail"]


def cells(matrix):
    return {row["tool"]: row["cells"]["default"] for row in matrix["rows"]}


def prune(gateway, archive):
    """Every record so far. Gives a moment that the log still covers."""
    gateway.export()  # It writes a checkpoint.
    gateway.cli("audit", "prune", "--before", moment(), "--archive", archive, "--force")
    return moment()
