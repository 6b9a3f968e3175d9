"""`policy diff` on a one-rule change in a company's policy, against applying that revision."""

import json
import tempfile
import time
from pathlib import Path

from tests.benchmarks import rigs
from tests.benchmarks.rigs import Row
from tests.policy.generated import entity
from tests.policy.support import forbid, permit

RULES, USERS, TEAMS, SERVERS, TOOLS, SANDBOXES = 5000, 20_000, 1000, 5, 5000, 200

_CAP = 'resource.name == "filler0007" && context.args has n && context.args.n <= {}'
_OWN = {
    "keys": forbid('context.args has text && (context.args.text like "*.pem"{})'),
    "cap": permit(f'principal in MCP::Team::"team-5" && {_CAP}'),
    "team": forbid('principal in MCP::Team::"{}" && resource in MCP::Server::"echo-1"'),
}
_BASE = {"keys": "", "cap": "500", "team": "team-2"}
_CHANGES = (
    ("a forbid on every tool, tightened", "proved", {"keys": ' || context.args.text like "*.key"'}),
    ("a forbid on every tool, loosened", "widens", {"keys": " && resource.openWorld"}),
    ("a team's forbid, moved", "widens", {"team": "team-3"}),
    ("a team's cap on one tool, lowered", "proved", {"cap": "100"}),
)


def write(folder, values):
    own = [_OWN[name].replace("{}", value) for name, value in (_BASE | values).items()]
    users = [
        entity("User", f"user-{n}", [("Team", f"team-{n % TEAMS}"), ("Team", f"team-{n // 20}")])
        for n in range(USERS)
    ]
    files = {
        "policies/main.cedar": "\n".join([rigs.policy(RULES - len(own)), *own]),
        "entities/people.json": json.dumps(users),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def diff():
    with tempfile.TemporaryDirectory() as top, rigs.running_gateway() as gateway:

        def timed(*command):
            began = time.perf_counter()
            answer = gateway.cli_json("policy", *command)
            return time.perf_counter() - began, answer

        for n in range(SERVERS):
            rigs.add_echo(gateway, rigs.echo_command(TOOLS // SERVERS), name=f"echo-{n}")
        for n in range(SANDBOXES):
            gateway.create_sandbox(user=f"user-{n}")
        base = write(Path(top, "base"), {})
        for work, verdict, values in _CHANGES:
            folder = write(Path(top, "change"), values)
            timed("apply", base)
            (served, found), (alone, offline) = (
                timed("diff", folder),
                timed("diff", folder, "--base", base),
            )
            applied, _ = timed("apply", folder)
            assert (found["verdict"], offline["verdict"]) == (verdict, verdict), found["causes"]
            figures = (
                f"{verdict} in {served:.1f} s, with {len(found['cells']):,} rows; "
                f"with `--base` {alone:.1f} s; apply {applied:.1f} s"
            )
            yield Row(f"diff against apply: {work}", figures, max(served, alone) / applied, 2, True)
