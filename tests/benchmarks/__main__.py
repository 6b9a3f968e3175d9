"""`make bench [ARGS="stdio http ..."]`: prints each target as a row, and fails if one is missed."""

import sys

from tests.benchmarks import content, diff, fairness, limits, scale, speed, trackers

PARTS = {
    part.__name__: part
    for part in (
        *(speed.stdio, speed.http, speed.lists, speed.rules, speed.kinds, speed.start_up),
        *(scale.first_list, scale.large_results, scale.sandboxes, scale.soak),
        trackers.trackers,
        diff.diff,
        *(content.content, content.false_alarms),
        fairness.fairness,
        limits.limits,
    )
}


def main(names):
    if unknown := set(names) - PARTS.keys():
        return f"there is no part {', '.join(unknown)}; the parts are {', '.join(PARTS)}"
    print("| Work | Measured | Result | Target |\n|---|---|---|---|")
    missed = 0
    for row in (row for name in names or PARTS for row in PARTS[name]()):
        missed += not row.holds
        result = (
            f"{row.value:.{2 if row.value < 20 else 0}f}{row.unit}{'' if row.holds else ' MISSED'}"
        )
        target = f"at {'most' if row.at_most else 'least'} {row.limit:g}{row.unit}"
        print(f"| {row.work} | {row.figures} | {result} | {target} |", flush=True)
    return f"{missed} missed" if missed else 0


sys.exit(main(sys.argv[1:]))
