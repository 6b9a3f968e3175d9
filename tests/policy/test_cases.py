import json
from pathlib import Path

import pytest

from gateway.policy import vocabulary
from gateway.protocol import decode
from tests.policy.support import SERVER, call, is_listed, policy_of

GROUPS = json.loads((Path(__file__).parents[1] / "cases/decisions.json").read_bytes())["groups"]


@pytest.fixture(scope="module")
def all_rules():
    return policy_of(*(rule for group in GROUPS for rule in group["policy"]))


@pytest.mark.parametrize("loaded", ["alone", "together"])
@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group["tool"]["name"])
def test_case(group, loaded, all_rules):
    policy = policy_of(*group["policy"]) if loaded == "alone" else all_rules
    tool = vocabulary.tool(SERVER, group["tool"], reviewed=True)
    assert is_listed(policy, tool) == group["listed"]
    for case in group["calls"]:
        decision = call(policy, decode(case["arguments"]), group["tool"]["inputSchema"], tool)
        assert decision.outcome == case["outcome"], (case, decision)
