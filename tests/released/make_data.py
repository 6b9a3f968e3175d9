"""Makes a small home with a release, and keeps all that the release stored. Run it with that
release's own Python, on a host that has PostgreSQL:

RELEASE/.venv/bin/python tests/released/make_data.py tests/released/COMMIT
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from servers import COMMAND, ORIGIN, SECRETS, Servers

from tests.harness.client import http_client
from tests.harness.gateway import Gateway
from tests.harness.postgres import Postgres

CENTURY_DAYS = 36500
RULES = """\
@id("operator-approves-payments")
@requireApproval("payments move money")
@approver("operator")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource == MCP::Tool::"pay"
);
"""
ADDED_RULE = """
@id("no-large-amounts")
@reason("the amount is over 100")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when { context has args && context.args has amount && context.args.amount > 100 };
"""
PROFILES = "default:\n  mode: dynamic\nreviewer:\n  mode: static\n  servers: [notes]\n"


def main(data):
    data.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as name, closing(Servers(work := Path(name))) as servers:
        gateway = Gateway(work, approval_timeout=CENTURY_DAYS * 86400)
        # Every record names its host.
        (work / "sitecustomize.py").write_text("import socket\nsocket.gethostname = lambda: 'host'")
        gateway.extra_environment = servers.environment | {"PYTHONPATH": name}
        with closing(gateway.start()):
            facts = fill(gateway, servers, data)
        left_out = shutil.ignore_patterns("serving", "*.lock")
        shutil.copytree(gateway.home.path, data / "home", ignore=left_out)
        dump_postgres(gateway, data)
    (data / "facts.json").write_text(json.dumps(facts, indent=2, sort_keys=True) + "\n")
    own_paths = [name, sys.prefix, str(Path.home()), str(Path(__file__).parents[2])]
    for path in filter(Path.is_file, data.rglob("*")):
        assert not any(own.encode() in path.read_bytes() for own in own_paths), path


def fill(gateway, servers, data):
    """Gives what a test needs to know, such as tokens."""
    first = apply_first_revision(gateway, data / "policy")
    add_servers(gateway, servers)
    facts = {"sandboxes": add_sandboxes(gateway), "operators": add_operators(gateway)}
    ada = gateway.client(facts["sandboxes"]["ada"]).open()
    servers.user = "ada"
    link = ada.call("wiki-authorize").result["structuredContent"]["url"]
    with http_client() as browser:
        browser.get(consent(servers, link)).raise_for_status()
    for tool in ("environment", "headers", "whoami", "today"):
        assert not ada.call(tool).denial
    dynamic = gateway.client(facts["sandboxes"]["dynamic"]).open()
    for tool, arguments in (
        ("mcp-add", {"name": "local"}),
        ("mcp-config-set", {"server": "local", "config": {"region": "north"}}),
    ):
        if (reply := dynamic.call(tool, arguments)).denial:
            gateway.cli("approval", "approve", pending_approval(gateway))
            reply = dynamic.call(tool, arguments)
        assert not reply.result.get("isError"), reply.text
    ended = gateway.client(facts["sandboxes"]["ada"]).open()
    ended.http.delete(ended.url, headers=ended.headers()).raise_for_status()

    checkpoints = gateway.cli("audit", "checkpoint").stdout
    gateway.cli("audit", "prune", "--before", "0s", "--archive", data / "archive.jsonl", "--force")
    checkpoints += gateway.cli("audit", "checkpoint").stdout
    gateway.cli("audit", "rotate-key")

    (data / "policy/policies/payments.cedar").write_text(RULES + ADDED_RULE)
    gateway.cli("policy", "apply", data / "policy")
    servers.state["tools"]["rewritten"] = "It now says something else."
    assert gateway.cli_json("mcp", "diff", "notes")
    refused = ada.call("environment", {"amount": 500}).denial
    assert ada.call("pay", {"amount": 5}).denial
    facts |= {
        "revisions": [first, gateway.api("GET", "/policy")["revision"]],
        "refusal": refused,
        "approval": pending_approval(gateway),
        "sessions": {"open": ada.session_id, "ended": ended.session_id},
        "tools": sorted(ada.tools()),
        "servers": servers.state,
    }
    (data / "checkpoints.jsonl").write_text(checkpoints + gateway.cli("audit", "checkpoint").stdout)
    (data / "key.pem").write_text(gateway.cli("audit", "key").stdout)
    gateway.cli("audit", "export", "-o", data / "export.jsonl")
    gateway.cli("backup", data / "backup.jsonl")
    return facts


def pending_approval(gateway):
    [approval] = gateway.api("GET", "/approvals")["approvals"]
    return approval["id"]


def apply_first_revision(gateway, folder):
    gateway.cli("init", folder)
    shutil.rmtree(folder / "policies/examples")
    (folder / "policies/payments.cedar").write_text(RULES)
    (folder / "entities/profiles.yaml").write_text(PROFILES)
    gateway.cli("policy", "apply", folder)
    return gateway.api("GET", "/policy")["revision"]


def add_servers(gateway, servers):
    gateway.cli("secret", "set", "mcp:local:token", stdin=SECRETS["TOKEN"])
    variables = {"TOKEN": "${token}", "TYPED": SECRETS["TYPED"], "REGION": "${config:region}"}
    gateway.add_server(name="local", env=variables, config_keys={"region": "south"}, **COMMAND)
    gateway.add_server(name="notes", url=f"{ORIGIN}/notes", headers={"X-Key": SECRETS["X-Key"]})
    gateway.add_server(name="disabled", disabled=True, **COMMAND)
    for name in ("wiki", "calendar"):
        gateway.add_server(name=name, url=f"{ORIGIN}/{name}")
        # The port is only named in the redirect. Nothing connects there.
        link = gateway.api("POST", f"/servers/{name}/auth", {"callback_port": 4711})["url"]
        redirect = {"callback_url": consent(servers, link)}
        gateway.api("POST", f"/servers/{name}/auth/finish", redirect)


def consent(servers, link):
    with http_client() as browser:
        return browser.get(link.replace(ORIGIN, servers.url, 1)).headers["location"]


def add_sandboxes(gateway):
    every = ["local", "notes", "wiki", "calendar"]
    wanted = {
        "ada": {"static_mcp": every, "user": "ada", "teams": ["billing"], "agent": "claude"},
        "bob": {"static_mcp": ["wiki"], "user": "bob", "ttl": f"{CENTURY_DAYS}d"},
        "reviewer": {"profile": "reviewer", "repos": ["example/shop"]},
        "dynamic": {},
        "expired": {"ttl": "1s"},
        "removed": {},
    }
    tokens = {name: gateway.create_sandbox(name=name, **wanted[name]).token for name in wanted}
    gateway.api("DELETE", "/sandboxes/removed")
    return tokens


def add_operators(gateway):
    wanted = {
        "security": ["--role", "security"],
        "auditor": ["--role", "auditor", "--ttl", f"{CENTURY_DAYS}d"],
        "removed": ["--role", "admin"],
    }
    tokens = {n: gateway.cli_json("token", "create", n, *wanted[n])["token"] for n in wanted}
    gateway.cli("token", "rm", "removed")
    return tokens


def dump_postgres(gateway, data):
    """The same gateway, as the release moves it to PostgreSQL."""
    with closing(Postgres()) as postgres:
        gateway.settings["database_url"] = url = postgres.new_database()
        gateway.cli("restore", data / "backup.jsonl")
        gateway.cli("audit", "verify")
        command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
        dump = subprocess.check_output(command, text=True)
    # Without comments, psql's own commands, and settings that some versions lack.
    plain = re.sub(r"^(--.*|\\.*|SET .*|)\n", "", dump, flags=re.M)
    (data / "postgres.sql").write_text(plain)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute() / "data")
