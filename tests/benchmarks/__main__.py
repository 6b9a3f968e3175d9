"""`make bench [ARGS="stdio http ..."]`: prints a table for each part, and fails if a row misses."""

import sys

from tests.benchmarks import (
    content,
    diff,
    fairness,
    limits,
    long_log,
    postgres,
    scale,
    speed,
    trackers,
)

PARTS = {
    part.__name__: part
    for part in (
        *(speed.stdio, speed.http, speed.granian, speed.lists, speed.rules, speed.kinds),
        *(trackers.trackers, content.content, speed.all_rules, postgres.postgres),
        *(speed.start_up, scale.first_list, scale.large_results, scale.sandboxes, scale.soak),
        *(diff.diff, long_log.long_log, content.false_alarms, fairness.fairness, limits.limits),
    )
}


def main(names):
    if unknown := set(names) - PARTS.keys():
        return f"there is no part {', '.join(unknown)}; the parts are {', '.join(PARTS)}"
    missed = 0
    for name in names or PARTS:
        print(f"\n## {name}\n\n| Work | Measured | Result | Target |\n|---|---|---|---|")
        for row in PARTS[name]():
            missed += not row.holds
            print(row, flush=True)
    return f"{missed} missed" if missed else 0


sys.exit(main(sys.argv[1:]))
