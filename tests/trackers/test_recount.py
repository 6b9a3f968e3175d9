"""Compares a gateway's trackers with a plain recount of the calls that reached its server.

The gateway runs in this process, so that its clock can be set.
"""

import math
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from random import Random

import pytest

from gateway import clock
from gateway.home import Home
from gateway.serving import in_background
from gateway.settings import Settings
from tests.harness.client import STATELESS, McpClient, http_client
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.policy.support import forbid, track

STEPS = 250
BUDGET = 120
WINDOWS = (100, 100, 200, None)  # Seconds.
USERS = {"a": "ann", "b": "ann", "c": "bob"}  # By sandbox.
READS = (
    "context.past.T.count < 0 || context.past.T.sum < 0 || "
    "(context.past.T.distinct == 0 && context.past.T.seen)"
)


@dataclass
class Call:
    values: list
    time: float
    stamp: float  # Its time, or an earlier call's if the clock has jumped back since.
    may_be_gone: bool = False


class Recount:
    """Every call that one tracker has counted."""

    def __init__(self, random):
        self.per, self.on = random.choice(["sandbox", "user"]), random.choice(["call", "success"])
        self.window = self.longest = random.choice(WINDOWS) or math.inf
        self.calls = defaultdict(list)

    def rules(self, name):
        within = f'@within("{self.window}s")' if self.window < math.inf else ""
        annotations = f'@track("{name}") @per("{self.per}") @on("{self.on}") @value("v") {within}'
        return track(annotations) + forbid(READS.replace(".T.", f".{name}."))

    def change_window(self, window):
        self.window = window or math.inf
        self.longest = max(self.longest, self.window)

    def of(self, sandbox):
        return self.calls[sandbox if self.per == "sandbox" else USERS[sandbox]]

    def count(self, sandbox, values, now):
        calls = self.of(sandbox)
        calls.append(Call(values, now, max([now, *(one.stamp for one in calls[-1:])])))

    def note(self, now):
        """What has left its window once need not come back with the clock, or a longer window."""
        early = self.longest / 100 if self.on == "success" and self.window < math.inf else 0
        for call in (one for calls in self.calls.values() for one in calls):
            call.may_be_gone |= call.time + self.window - early <= now

    def check(self, sandbox, values, now, read):
        """The figures are exactly those of the latest calls. Only the window's edge has slack."""
        calls, late = self.of(sandbox), self.longest / 100 if self.on == "call" else 0
        gone = len(calls) - read["count"]
        assert gone >= 0
        assert all(one.may_be_gone for one in calls[:gone])
        assert all(one.stamp + self.window + late > now for one in calls[gone:])
        kept = [value for one in calls[gone:] for value in one.values]
        assert read == {
            "count": len(calls) - gone,
            "sum": float(total(kept)),
            "distinct": len(set(kept)),
            "seen": set(values) <= set(kept),
        }


def total(values):
    return sum(Fraction(str(one)) for one in values)


class Run(ExitStack):
    def __init__(self, folder, server, seed):
        super().__init__()
        self.random, self.server, self.home = Random(seed), server, folder
        self.start, self.now = clock.now().replace(microsecond=0), 0
        self.trackers = {name: Recount(self.random) for name in ("spent", "other")}
        self.refused = 0

    def clock(self):
        return self.start + timedelta(seconds=self.now)

    def begin(self):
        self.restart()
        self.apply()
        self.api("POST", "/servers", {"name": "bank"} | self.server.spec())
        bodies = ({"name": name, "user": USERS[name], "static_mcp": ["bank"]} for name in USERS)
        self.tokens = {one["name"]: self.api("POST", "/sandboxes", one)["token"] for one in bodies}

    def api(self, method, path, body=None, **query):
        return self.admin.request(method, path, json=body, params=query).raise_for_status().json()

    def apply(self):
        rules = [one.rules(name) for name, one in self.trackers.items()]
        rules.append(forbid(f"context.past.spent.sum >= {BUDGET}"))
        self.api("PUT", "/policy", {"files": {"policies/a.cedar": ALLOW_ALL + "\n".join(rules)}})

    def restart(self):
        self.close()
        self.url = self.enter_context(in_background(Settings.model_construct(home=self.home)))
        token = (Home(self.home).path / "owner-token").read_text().strip()
        self.admin = self.enter_context(http_client(token, base_url=f"{self.url}/api/v1"))

    def revise(self):
        name = self.random.choice(list(self.trackers))
        old, new = self.trackers[name], Recount(self.random)
        if self.random.random() < 0.5 or (old.per, old.on) == (new.per, new.on):
            old.change_window(self.random.choice(WINDOWS))
        else:
            self.trackers[name] = new
        self.apply()

    def wait(self):
        self.now += self.random.choice([1, 5, 25, 100, 500])

    def call_at_the_edge(self):
        """Just before or after an earlier call leaves its window."""
        recount, sandbox = (
            self.random.choice(one) for one in ([*self.trackers.values()], [*USERS])
        )
        calls = [one for one in recount.of(sandbox) if not one.may_be_gone]
        if calls and recount.window < math.inf:
            percent = self.random.choice([98.75, 99.875, 100, 101.25])
            self.now = self.random.choice(calls[:4]).time + recount.window * percent / 100
            self.note()
            self.call(sandbox)

    def note(self):
        for recount in self.trackers.values():
            recount.note(self.now)

    def jump_back(self):
        self.now -= self.random.choice([0.5, 20, 150, 2000])

    def call(self, sandbox=None):
        random, arrived = self.random, len(self.server.calls())
        sandbox, name = sandbox or random.choice(list(USERS)), random.choice(["ok", "ok", "fail"])
        values = random.choices([0, 0.1, 0.2, 1, 2, 7, 12.5, 30], k=random.randint(1, 3))
        with closing(McpClient(f"{self.url}/mcp", self.tokens[sandbox], STATELESS)) as client:
            denial = client.call(name, {"v": values}).denial
        records = self.api("GET", "/audit/records", sandbox=sandbox, limit=2)["records"]
        *_, past = (one["tool_invocation"]["past"] for one in records if "decision" in one)
        for tracker, recount in self.trackers.items():
            recount.check(sandbox, values, self.now, past[tracker])
        assert bool(denial) == (math.ceil(past["spent"]["sum"]) >= BUDGET)
        assert len(self.server.calls()) == arrived + (not denial)
        self.refused += bool(denial)
        for recount in self.trackers.values():
            if not denial and (name == "ok" or recount.on == "call"):
                recount.count(sandbox, values, self.now)
        self.now += random.choice([0, 0.25, 0.5])


@pytest.mark.parametrize("seed", range(3))
def test_trackers_agree_with_a_plain_recount(make_server, monkeypatch, tmp_path, seed):
    server = make_server(tool("ok"), tool("fail", "fail"), http=True)
    with Run(tmp_path, server, seed) as run:
        monkeypatch.setattr(clock, "now", run.clock)
        run.begin()
        weights = {run.call: 180, run.call_at_the_edge: 50, run.wait: 10, run.jump_back: 6}
        weights |= {run.revise: 5, run.restart: 2}
        for step in run.random.choices(list(weights), list(weights.values()), k=STEPS):
            step()
            run.note()
        assert run.refused > 0
        assert len(server.calls()) > 50
