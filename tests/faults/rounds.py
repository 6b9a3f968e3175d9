"""Runs one round, and gathers the evidence that the checks judge."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from tests.faults.injections import FAULTS
from tests.faults.rig import Rig
from tests.faults.traffic import Call, Traffic
from tests.harness.support import is_running, wait_for

RECOVERY_SECONDS = 10


@dataclass
class Fault:
    kind: str
    began: float
    ended: float  # When every steady caller had been served again, or the wait was given up.
    disrupted: list[str]  # The servers whose calls may fail meanwhile.
    unserved: list[str]


@dataclass
class Evidence:
    faults: list[Fault]
    calls: list[Call]
    arrivals: list[dict]  # From the servers' own journals: `server`, `name` and `arguments`.
    bystanders: list[str]
    tracked: dict[str, int]  # By tracker, the sum that the gateway holds at the end.
    log: list[bytes]
    public_key: str
    stored_verdict: dict
    process_ids: set[int]
    escaped_children: int
    output: str
    exit_status: int

    def records(self, action_type):
        return [each for each in map(json.loads, self.log) if each["action_type"] == action_type]


def run_round(folder, seed, number, kinds=None):
    """The seed and number fix what is drawn. `kinds` names the faults instead."""
    random = Random(f"{seed}/{number}")
    kinds = kinds or random.sample(list(FAULTS), random.randint(1, 3))
    with Rig(folder) as rig:
        rig.start(random)
        gateway, traffic, faults = rig.gateway, Traffic(rig), []
        with traffic.steady(random):
            unserved = _unserved(traffic)
            assert not unserved, f"not served before any fault: {unserved}; {traffic.calls[-1]}"
            wait_for(lambda: traffic.spent_budgets, "a budget to run out")
            for kind in kinds:
                time.sleep(random.uniform(0, 0.1))
                began = time.monotonic()
                disrupted = FAULTS[kind](rig, traffic, Random(random.random()))
                unserved = _unserved(traffic)
                faults.append(Fault(kind, began, time.monotonic(), list(disrupted), unserved))
        if "kill_gateway" not in kinds:
            _allow_time(lambda: not _has_open_calls(gateway))
        log = gateway.export().splitlines(keepends=True)
        public_key, verdict = gateway.api("GET", "/audit/key")["pem"], gateway.verify()
        figures = gateway.api("GET", "/trackers", user="ann")["figures"]
        rig.children()
        exit_status = gateway.stop()
        escaped = rig.end_escaped_children() if "kill_gateway" in kinds else 0
        _allow_time(lambda: not any(map(is_running, rig.process_ids())))
        return Evidence(
            faults=faults,
            calls=traffic.calls,
            arrivals=[
                call | {"server": name}
                for name, server in rig.servers.items()
                for call in server.calls()
            ],
            bystanders=[sandbox.name for sandbox in rig.bystanders],
            tracked={one["tracker"]: one["sum"] for one in figures},
            log=log,
            public_key=public_key,
            stored_verdict=verdict,
            process_ids=rig.process_ids(),
            escaped_children=escaped,
            output=gateway.output(),
            exit_status=exit_status,
        )


def _unserved(traffic):
    now = time.monotonic()
    _allow_time(lambda: not traffic.waiting_since(now))
    return traffic.waiting_since(now)


def _has_open_calls(gateway):
    """Only the noisy sandbox walks away from calls, so only its calls can still be running."""
    found = gateway.api("GET", "/audit/records", sandbox="noisy", limit=10_000)
    return "unknown" in found["outcomes"].values()


def _allow_time(look):
    with suppress(AssertionError):  # The checks say what did not happen.
        wait_for(look, "the round to settle", RECOVERY_SECONDS)
