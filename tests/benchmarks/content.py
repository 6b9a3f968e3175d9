"""What scanning costs a call, and how often the detectors raise a false alarm."""

import json
import statistics
import sys
import sysconfig
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from gateway.policy.content.samples import scan_sample
from tests.benchmarks import rigs
from tests.benchmarks.rigs import Row, costs
from tests.benchmarks.scale import timed
from tests.benchmarks.trials import Trial, bystander
from tests.content.made_up import card
from tests.harness.gateway import ALLOW_ALL

_OWN = r"""
staff: '\bEMP-[0-9]{6}\b'
project: '(?i)project (falcon|heron)'
host: '[a-z0-9-]+\.corp\.test'
"""
_ROW = {"id": 48213, "name": "Ann Example", "note": "Called on 2026-11-03.\nWants a refund."}
_PROSE = "The order of 3 November, number 48213, was sent to Ann on Tuesday.\n"
_ROOT = Path(__file__).parents[2]
_CORPUS_BYTES = 50_000_000
_SOURCE = (".py", ".js", ".mjs", ".cjs", ".ts")
_LOCKS = ("*.lock", "*lock.json", "*lock.yaml", "npm-shrinkwrap.json")


def content():
    rows = json.dumps([_ROW] * 23)
    with _echo("") as plain, _echo(rigs.MASK) as scanning, _echo(rigs.MASK, _OWN) as with_own:
        for name, gate, text, limit in (
            ("prose", scanning, _PROSE * 30, 1.2),
            ("JSON in a text", scanning, rows, 1.2),
            ("JSON in a text, with 3 custom detectors too", with_own, rows, 1.35),
        ):
            both = [replace(one, flags={"prefix": text}) for one in (gate, plain)]
            work = f"a call that scans 2 KB of {name}, against no scan"
            yield costs(work, *rigs.in_turns(both, 16), limit)
    yield from _large("prose", lambda size: _PROSE * (size // len(_PROSE)))
    yield from _large("JSON in a text", lambda size: json.dumps([_ROW] * (size // 90)))


def _echo(rule, detectors=""):
    files = {"entities/detectors.yaml": detectors}
    return rigs.cedargate(rules=rigs.policy(10) + rule, files=files)


def _large(name, text_of):
    """Each result has a card number in the middle, so it is masked too."""

    def caller(size):
        text = text_of(size)
        at = text.index("Ann", len(text) // 2)
        result = {"content": [{"type": "text", "text": f"{text[:at]}{card()} {text[at:]}"}]}
        path = trial.file(f'{{"jsonrpc":"2.0","id":$ID,"result":{json.dumps(result)}}}')
        assert "[masked: card]" in client.call("send", {"path": path}).text
        return lambda: timed(client.call, "send", {"path": path}) * 1000

    with ExitStack() as running:
        gateway = running.enter_context(rigs.running_gateway())
        gateway.apply_policy(ALLOW_ALL + rigs.MASK)
        client = (trial := Trial(gateway)).sandbox().client()
        calls = [caller(10**6), caller(10**7)]
        turns = [[call() for call in calls] for _ in range(15)]
        calls_since = running.enter_context(bystander(gateway))
        for _ in range(5):
            calls[1]()
        waits = calls_since()
    small, large = map(statistics.median, zip(*turns, strict=True))
    figures = f"{small:,.1f} and {large:,.1f} ms"
    yield Row(f"10 MB of {name} scanned and masked, against 1 MB", figures, large / small, 12, True)
    figures = f"{len(waits)} calls; median {statistics.median(waits) * 1000:.0f} ms"
    yield Row("slowest other call meanwhile", figures, max(waits) * 1000, 500, True, " ms")


def false_alarms():
    """Prints where each match is, since only a reader can tell which are false."""
    files, size, found = _corpus(), 0, Counter()
    for path in files:
        size += path.stat().st_size
        for match in scan_sample(path.read_text(errors="replace"), ()).matches:
            found[match.detector] += 1
            print(f"{path}:{match.line}:{match.column}: {match.detector}", file=sys.stderr)
    figures = ", ".join(f"{name} {count}" for name, count in sorted(found.items()))
    work = f"matches in {size / 1e6:.1f} MB of installed packages, {len(files):,} files"
    yield Row(work, figures or "none", found.total() / (size / 1e6), 2, True, " a MB")


def _corpus():
    """Every lock file, and an even sample of the source files. A copy of a file counts once."""
    folders = (sysconfig.get_path("purelib"), _ROOT / ".tools/servers", _ROOT / "tests/node")
    found = sorted(path for top in folders for path in Path(top).rglob("*") if path.is_file())
    distinct = {(path.name, path.stat().st_size): path for path in found}
    locks = [path for path in distinct.values() if any(map(path.match, _LOCKS))]
    locks += _ROOT.glob("*.lock")
    sources = {path: size for (_, size), path in distinct.items() if path.suffix in _SOURCE}
    chosen, share, debt = [], _CORPUS_BYTES / sum(sources.values()), 1.0
    assert share <= 1, "too little is installed; run .ci/run first"
    for path, size in sources.items():
        if (debt := debt + size * share) > 0:
            chosen.append(path)
            debt -= size
    return locks + chosen
