"""`make faults [ROUNDS=n SEED=s FIRST=n]`: rounds of random faults, until one fails a check."""

import argparse
import secrets
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from tests.faults.checks import problems
from tests.faults.rounds import run_round

_PROBLEMS_SHOWN = 20


def main(args=None):
    parser = argparse.ArgumentParser(prog="make faults", description=__doc__)
    parser.add_argument("--rounds", type=positive_number, default=20)
    parser.add_argument("--first", type=positive_number, default=1)
    parser.add_argument("--seed", default=str(secrets.randbelow(1_000_000)))
    options = parser.parse_args(args)
    seed, totals = options.seed, Counter()
    print(f"seed {seed}", flush=True)
    for number in range(options.first, options.first + options.rounds):
        folder, began = Path(tempfile.mkdtemp(prefix="cedargate-faults-")), time.monotonic()
        try:
            evidence = run_round(folder, seed, number)
            found = problems(evidence)
        except Exception:
            found = [traceback.format_exc()]
        if found:
            print(*found[:_PROBLEMS_SHOWN], sep="\n")
            print(f"FAILED: seed {seed}, round {number}. Problems: {len(found)}")
            print(f"The home, the servers' journals and the gateway's output are in {folder}")
            print(f"Again: make faults SEED={seed} FIRST={number} ROUNDS=1")
            return 1
        shutil.rmtree(folder)
        totals.update(_counts(evidence))
        kinds = ", ".join(fault.kind for fault in evidence.faults)
        took = time.monotonic() - began
        print(f"round {number}: {len(evidence.calls)} calls, {took:.1f} s, {kinds}", flush=True)
    print(f"Every check held in {options.rounds} rounds of seed {seed}.")
    for name, count in totals.items():
        print(f"{count:>9,} {name}")
    return 0


def positive_number(text):
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def _counts(evidence):
    calls = evidence.calls
    return {
        "calls": len(calls),
        "arrivals at a server": len(evidence.arrivals),
        "results": sum(call.has_succeeded for call in calls),
        "denials": sum(bool(call.denial) for call in calls),
        "refused, cut off or unread": sum(not call.was_served for call in calls),
        "budgets that ran out": len({c.tool for c in calls if c.denial and c.is_allowed is None}),
        "records": len(evidence.log),
        "processes": len(evidence.process_ids),
        "children that escaped a kill during their server's start": evidence.escaped_children,
    } | Counter(fault.kind for fault in evidence.faults)


if __name__ == "__main__":
    sys.exit(main())
