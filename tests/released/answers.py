"""Real answers of a gateway on a released home, since the OpenAPI document leaves some untyped."""

import json
from urllib.parse import quote

NOT_JSON = {"/api/v1/audit/export", "/api/v1/audit/report", "/metrics"}


def collect(gateway, command, data, facts, work):
    """Maps a name for each request to its JSON answer. This changes the gateway's state."""
    found = _from_api(gateway, facts) | _from_mcp(gateway, facts)
    places = {
        "DATA": data,
        "WORK": work,
        "APPROVAL": facts["approval"],
        "OTHER": _second_approval(gateway, facts),
        "RECORD": facts["refusal"]["id"],
        "REVISION": facts["revisions"][0],
    }
    servers = {"mcpServers": {"imported": {"command": "/usr/bin/env", "args": ["released-server"]}}}
    (work / "servers.json").write_text(json.dumps(servers))
    for line in COMMANDS.strip().splitlines():
        words = [word.format(**places) for word in line.split()]
        is_restore = words[0] == "restore"
        settings = {"home": work / "new", "keys_dir": gateway.home.keys} if is_restore else {}
        output = command(gateway, *words, "--json", stdin="dummy", **settings)
        found[f"cedargate {line}"] = json.loads(output)
    for form in ("jsonl", "ocsf"):
        lines = gateway.export(format=form).splitlines()
        found[f"export as {form}"] = list(map(json.loads, lines))
    columns = gateway.export(format="csv").decode("utf-8-sig").splitlines()[0]
    found["export as csv"] = dict.fromkeys(columns.split(","))
    found["backup heading"] = json.loads((work / "backup.jsonl").read_text().partition("\n")[0])
    prune = ("audit", "prune", "--before", "0s", "--archive", work / "archive.jsonl", "--force")
    found["cedargate audit prune"] = json.loads(command(gateway, *prune, "--json"))
    return found


def _from_api(gateway, facts):
    found = {}
    for path, operations in (
        gateway.admin.get(f"{gateway.url}/openapi.json").json()["paths"].items()
    ):
        if "get" not in operations or path in NOT_JSON:
            continue
        values = {
            "name": "ada" if "/sandboxes/" in path else "notes",
            "id": facts["approval"],
            "reference": quote(facts["refusal"]["id"]),
            "revision": facts["revisions"][0],
        }
        if all(name.partition("}")[0] in values for name in path.split("{")[1:]):
            query = {"before": "0s"} if path.endswith("/prune") else {}
            response = gateway.admin.get(gateway.url + path.format(**values), params=query)
            found[f"GET {path} {response.status_code}"] = response.json()
    found["GET a missing server"] = gateway.admin.get("/servers/missing").json()
    found["POST an invalid server"] = gateway.admin.post("/servers", json={}).json()
    return found


def _from_mcp(gateway, facts):
    ada, dynamic = (gateway.client(facts["sandboxes"][name]).open() for name in ("ada", "dynamic"))
    return {
        "MCP initialize": ada.greeting,
        "MCP tools": ada.tools() | dynamic.tools(),
        "MCP denial": ada.call("environment", {"amount": 500}).result,
        "MCP pending approval": ada.call("pay", {"amount": 5}).result,
        "MCP mcp-find": dynamic.call("mcp-find", {"query": "notes"}).result,
        "MCP mcp-add": dynamic.call("mcp-add", {"name": "notes"}).result,
    }


def _second_approval(gateway, facts):
    gateway.client(facts["sandboxes"]["ada"]).open().call("pay", {"amount": 6})
    return gateway.api("GET", "/approvals")["approvals"][-1]["id"]


# Every command that takes --json, in an order in which each has something to show.
COMMANDS = """
approval ls
approval show {APPROVAL}
approval approve {APPROVAL}
approval deny {OTHER}
mcp ls
mcp inspect notes
mcp diff notes
mcp accept notes
mcp auth status
mcp auth rm calendar
mcp add added --command /usr/bin/env --args released-server
mcp edit added --description edited
mcp disable added
mcp enable added
mcp import {WORK}/servers.json
secret set mcp:added:token
secret ls
secret rm mcp:added:token
secret rotate-key
sandbox create created --ttl 1h
mcp load added --sandbox created
mcp unload added --sandbox created
mcp rm added --force
sandbox ls
sandbox inspect ada
sandbox config ada
sandbox rotate-token created
sandbox rm created --force
token create created --role auditor
token ls
token rm created
init {WORK}/policy
policy check {WORK}/policy
policy fmt {WORK}/policy
policy test {DATA}/policy
policy explain --sandbox ada local/pay
policy matrix
policy diff {WORK}/policy --replay 36500d
policy apply {WORK}/policy
policy rollback {REVISION}
policy history
audit log -n 1000
audit show {RECORD}
audit key
audit checkpoint
audit verify --checkpoint {DATA}/checkpoints.jsonl
audit verify --file {DATA}/export.jsonl --key {DATA}/key.pem
audit rotate-key
backup {WORK}/backup.jsonl
restore {WORK}/backup.jsonl
init-keys {WORK}/keys
console
"""
