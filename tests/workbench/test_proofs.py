"""The prover against the real engine, on random pairs of policies. PAIRS sets how many."""

import os
import random
from collections import Counter
from decimal import Decimal

from gateway import clock
from gateway.policy import vocabulary
from gateway.policy.content.payload import Payload
from gateway.policy.decide import Request, hidden_because
from gateway.policy.trackers.tally import Figures
from tests.policy.support import policy_from
from tests.workbench.pairs import is_looser, looser_calls, random_pair, strictness
from tests.workbench.support import diff_of

PAIRS, FIRST = int(os.environ.get("PAIRS", "120")), int(os.environ.get("FIRST_PAIR", "0"))


def is_real(example, old, new):
    """Makes the call anew from what the example shows."""
    box, (server, _, name) = example.sandbox, example.item.partition("/")
    if example.action == "createSandbox":
        return box["profile"] in new.profiles.keys() - old.profiles.keys()
    given = {key: box[key] for key in ("agent", "user", "teams", "tags")}
    sandbox = vocabulary.sandbox(
        box["name"], box["profile"], box["mode"], repositories=box["repos"], **given
    )
    if (
        example.action != "listTools" and "readOnly" not in example.attributes
    ):  # A resource or prompt.
        return example.before.level > example.after.level or example.before.masks
    hints = {f"{key}Hint": one for key, one in example.attributes.items()}
    tool = vocabulary.tool(
        vocabulary.server(server),
        {"name": name, "annotations": hints},
        reviewed=example.attributes["reviewed"],
    )
    if example.action == "listTools":
        return [bool(hidden_because(one, sandbox, "invokeTool", tool)) for one in (old, new)] == [
            True,
            False,
        ]

    def outcome(policy):
        shown = example.before.past.get("spent", {}) | example.after.past.get("spent", {})
        past = {"spent": Figures(shown.get("count", 0), Decimal(str(shown.get("sum", 0))))}
        call = (example.arguments, example.input_schema, clock.parse_time(example.time))
        payload = example.result and Payload(example.result)
        return strictness(
            policy, Request(sandbox, example.action, tool, *call, past=past, payload=payload)
        )

    return is_looser(outcome(old), outcome(new))


def test_no_proof_is_contradicted_and_every_example_is_real():
    verdicts = Counter()
    for seed in range(FIRST, FIRST + PAIRS):
        pair = random_pair(random.Random(seed))
        old, new = policy_from(pair.old), policy_from(pair.new)
        diff = diff_of(pair.old, pair.new)
        verdicts[diff.verdict if diff.changed else "no change"] += 1
        if diff.verdict == "proved":
            assert not next(looser_calls(old, new, pair.inputs), None), seed
        for example in diff.examples:
            assert is_real(example, old, new), seed
    print(dict(verdicts))
    changed = PAIRS - verdicts["no change"]
    assert verdicts["unknown"] < 0.05 * changed
    assert min(verdicts["proved"], verdicts["widens"]) > 0.25 * changed
