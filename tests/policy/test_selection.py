"""The selected rules decide as the whole set does. The oracle uses none of the gateway's code."""

import json
import math
import os
import re
from itertools import product

import cedarpy
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from gateway.policy import vocabulary
from gateway.policy.compile.revision import compile_revision
from gateway.policy.decide import Request, decide, hidden_because
from gateway.policy.engine.policy import Policy
from tests.policy import generated, support
from tests.policy.generated import DECLARED, SANDBOXES, TIMES, TOOLS, Generated, entity, uid

EXAMPLES = int(os.environ.get("POLICY_EXAMPLES", "150"))
STRICTNESS = ["allow", "approval", "operator", "deny"]
PERMIT_ALL = Generated("permit", None, "(principal, action, resource);")


class Oracle:
    """Hands Cedar the whole text, every entity and every argument."""

    def __init__(self, rules, sandbox, tool):
        self.rules = [(n, r) for n, r in rules.items() if r.profile in (None, sandbox["profile"])]
        self.policies = cedarpy.PolicySet.from_str("\n".join(r.text(n) for n, r in self.rules))
        server, name, read_only, reviewed = tool
        parents = [("Profile", sandbox["profile"])]
        parents += [("User", sandbox["user"])] if sandbox["user"] else []
        parents += [("Team", team) for team in sandbox["teams"]]
        parents += [("Repository", repository) for repository in sandbox["repositories"]]
        principal, resource = (
            entity("Sandbox", sandbox["name"], parents),
            entity("Tool", name, [("Server", server)]),
        )
        principal["attrs"] = {"name": sandbox["name"], "profile": sandbox["profile"]}
        resource["attrs"] = {
            "name": name,
            "server": server,
            "readOnly": read_only,
            "reviewed": reviewed,
        }
        self.entities = cedarpy.Entities.from_json_str(json.dumps([*DECLARED, principal, resource]))
        self.request = {"principal": principal["uid"], "resource": resource["uid"]}

    def readings(self, action, arguments, time):
        """The outcome and its rules, for each way to round the arguments."""
        args = {key: value for key, value in arguments.items() if value is not None}
        if "rate" in args:
            args["rate"] = extension("decimal", f"{args['rate']:.2f}")
        n = args.get("n")
        roundings = [{}] if n is None else [{"n": math.floor(n)}, {"n": math.ceil(n)}]
        when = extension("datetime", time.strftime("%Y-%m-%dT%H:%M:%SZ"))
        return [self._ask(action, {"args": args | n, "request_time": when}) for n in roundings]

    def _ask(self, action, context):
        request = self.request | {"action": uid("Action", action), "context": context}
        result = cedarpy.is_authorized(request, self.policies, self.entities)
        assert result.decision is not cedarpy.Decision.NoDecision, result.diagnostics.errors
        matched = self._kinds(result.diagnostics.reasons)
        failed = self._kinds(result.diagnostics.errors)
        for found in (matched, failed):
            if forbids := {name for name, kind in found.items() if kind == "forbid"}:
                return "deny", forbids
        if not matched:
            return "deny", set()
        if asking := {name: kind for name, kind in (matched | failed).items() if kind != "permit"}:
            return max(asking.values(), key=STRICTNESS.index), set(asking)
        return "allow", set(matched)

    def _kinds(self, texts):
        rules = [self.rules[int(re.search(r"policy(\d+)", text)[1])] for text in texts]
        return {name: rule.kind for name, rule in rules}


def extension(function, text):
    return {"__extn": {"fn": function, "arg": text}}


def compiled(rules):
    files = {"entities/all.json": json.dumps(DECLARED), "entities/profiles.yaml": "ci:"}
    for name, rule in rules.items():
        folder = f"policies/profiles/{rule.profile}" if rule.profile else "policies"
        files[f"{folder}/{name}.cedar"] = rule.text(name)
    return support.policy_from(files)


@seed(2)
@settings(max_examples=EXAMPLES, deadline=None, database=None, suppress_health_check=[*HealthCheck])
@given(
    st.lists(generated.rules, min_size=2, max_size=8),
    st.booleans(),
    st.lists(generated.arguments, min_size=3, max_size=3),
)
def test_selection_and_listing_agree_with_the_whole_set(rule_list, permit_all, calls):
    # With a permit for everything, each forbid and approval rule shows in the outcome.
    check_against_oracle(rule_list + [PERMIT_ALL] * permit_all, calls)


@pytest.mark.parametrize(
    "form", ["A", "!(A)", "(A) || (B)", "(B) || (A)", "(A) && (B)", "(B) && (A)"]
)
def test_every_test_in_every_position(form):
    """Random sets reach some forms too seldom. An approval names each rule that matches or errs."""
    conditions = [
        form.replace("B", 'resource.name == "write"').replace("A", test) for test in generated.TESTS
    ]
    bodies = [f"(principal, action, resource) when {{ {one} }};" for one in conditions]
    rules = [Generated("approval", None, body) for body in bodies]
    check_against_oracle([PERMIT_ALL, *rules], [{}, {"n": 6, "text": "read", "tags": ["x"]}])


def check_against_oracle(rule_list, calls):
    rules = {f"r{n}": rule for n, rule in enumerate(rule_list)}
    policy = compiled(rules)
    for sandbox, tool in product(SANDBOXES, TOOLS):
        oracle = Oracle(rules, sandbox, tool)
        server, name, read_only, reviewed = tool
        principal = vocabulary.sandbox(**sandbox)
        resource = support.tool(name, vocabulary.server(server), reviewed, readOnlyHint=read_only)
        hidden = hidden_because(policy, principal, "invokeTool", resource)
        for arguments, time in zip(calls, TIMES * 2, strict=False):
            readings = oracle.readings("invokeTool", arguments, time)
            expected = max((outcome for outcome, _ in readings), key=STRICTNESS.index)
            decision = decide(
                policy, Request(principal, "invokeTool", resource, arguments, {}, time)
            )
            outcome = "operator" if decision.operator_only else decision.outcome
            assert outcome == expected
            assert (outcome, set(decision.rules)) in readings
            if hidden and expected != "deny":
                for verdict, forbids in oracle.readings("listTools", arguments, time):
                    assert verdict == "deny" and forbids, hidden


def test_selections_are_kept_until_their_sandbox_goes_or_room_is_needed():
    compiled = compile_revision({"policies/main.cedar": "permit (principal, action, resource);"})
    policy, item = Policy("revision", compiled, cache_size=2), vocabulary.server("srv")
    ann, bob, cat = map(vocabulary.sandbox, ("ann", "bob", "cat"))

    def select(principal):
        return policy.select(principal, "sample", item)

    of_ann, of_bob = select(ann), select(bob)
    assert select(ann) is of_ann
    of_cat = select(cat)
    assert select(ann) is of_ann
    policy.forget(ann)
    assert select(cat) is of_cat
    assert (select(ann) is of_ann, select(bob) is of_bob) == (False, False)
