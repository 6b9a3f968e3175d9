"""Runs the commands of the README and the guides, and checks what their text promises."""

import json
import re
import shutil
from contextlib import closing
from datetime import UTC, datetime

import yaml

from tests.harness.gateway import ALLOW_ALL, Sandbox
from tests.harness.official import run_typescript_client
from tests.harness.scripted import tool
from tests.harness.support import free_port, needs
from tests.identity.issuer import github, gitlab, kubernetes
from tests.identity.person import OAuthClient, Person
from tests.manual.reader import SKIPPED
from tests.on_call.support import Receiver
from tests.pages import PAGES, ROOT, blocks

FOLLOWED = set()
# Their commands are separate examples. tests/test_docs.py checks that they parse.
REFERENCE = """CONTRIBUTING access agents audit-search benchmarks built-in-tools commands
    confinement console database-integrity deploy endpoint fairness faults oauth operations
    policy-changes policy-checks policy-explain policy-trackers python-api registry replicas
    sandboxes servers settings sources telemetry"""
PUSH = tool("push", inputSchema={"properties": {"branch": {"type": "string", "default": "main"}}})


def follows(page):
    def name_page(test):
        FOLLOWED.add(page)
        test.page = page
        return test

    return name_page


def test_every_page_with_commands_is_followed_or_is_reference():
    with_commands = {page for page in PAGES if any(one.language == "sh" for one in blocks(page))}
    assert with_commands - {f"docs/{name}.md" for name in REFERENCE.split()} == FOLLOWED
    for page, text, _ in SKIPPED:
        assert sum(text in one.text for one in blocks(page)) == 1, (page, text)


@follows("README.md")
def test_the_readme(reader, filesystem_package, make_server):
    needs("bwrap")
    work = reader.folder / "shared"
    claude = reader.folder / "claude"  # A stand-in. tests/agents runs the real one.
    claude.write_text('#!/bin/sh\necho "$@"\n')
    claude.chmod(0o755)
    reader.replacements = {"/tmp/work": work, "-- claude": f"-- {claude}"}
    token = re.search(r"Token: +(\S+)", reader.follow("cedargate serve"))[1]
    (work / "private.txt").write_text("private")
    (work / "public/link.txt").symlink_to(work / "private.txt")
    outside = ["private.txt", "public/../private.txt", "public/link.txt"]
    calls = [
        {"name": "read_text_file", "arguments": {"path": f"{work}/{path}"}}
        for path in outside + ["public/hello.txt"] * 21
    ]

    seen = run_typescript_client(Sandbox("agent", token, reader.gateway), calls=calls)

    assert "read_text_file" in seen["tools"] and "write_file" not in seen["tools"]
    texts = [result["content"][0]["text"] for result in seen["results"]]
    assert all(f"only files in {work}/public may be read" in text for text in texts[:3])
    assert texts[3:23] == ["hello\n"] * 20
    assert "the budget is 20 calls an hour" in texts[23]
    assert re.search(r"files .* yes +ready", reader.gateway.cli("mcp", "ls").stdout)  # Confined.
    output = reader.follow("cedargate console")
    assert len(re.findall(r"files.read_text_file +deny", output)) == 4
    assert f"{reader.gateway.url}/" in output

    config = {"mcpServers": {"git": make_server(PUSH).spec()}}
    (reader.folder / ".mcp.json").write_text(json.dumps(config))
    assert "--mcp-config" in reader.follow()
    assert reader.gateway.api("GET", "/servers/git")["tools"]


@follows("docs/policy-guide.md")
def test_the_policy_guide(reader, make_server):
    reader.follow("15 passed")  # The guide promises that these steps need no gateway.
    gateway = reader.gateway.start()
    gateway.add_server(make_server(PUSH, tool("log", read_only=True)), name="git")
    client = gateway.create_sandbox("git", name="dev").client()
    assert client.call("push", {"branch": "main"}).denial["outcome"] == "approval"

    assert "1 unknown" in reader.follow("policy diff")
    reader.follow()

    assert "open a pull request instead" in client.call("push", {"branch": "main"}).text
    earlier = re.findall(r"^(\w{12}) ", gateway.cli("policy", "history", cold=False).stdout, re.M)[
        1
    ]
    gateway.cli("policy", "rollback", earlier)
    assert client.call("push", {"branch": "main"}).denial["outcome"] == "approval"


@follows("docs/rollout.md")
def test_the_rollout_guide(reader, make_server, issuer, provider):
    gateway = reader.gateway
    gateway.url = f"http://127.0.0.1:{free_port()}"  # The page names it before `serve` starts.
    reader.replacements = {
        "https://gateway.example.com": gateway.url,
        "https://docs.example.com/mcp": make_server(tool("search", read_only=True), http=True).url,
        "https://token.actions.githubusercontent.com": issuer.url,
        "https://id.example.com": provider.issuer,
    }

    def job(claims):
        return gateway.client(issuer.token(claims | {"aud": f"{gateway.url}/mcp"}))

    assert "github" in reader.follow("issuer ls")
    assert not job(github()).open().call("search").denial
    assert job(github("stranger/shop")).initialize().status == 401

    reader.follow("CEDARGATE_OIDC_ISSUER")
    reader.serve()
    ann = Person(provider, ["engineers", "payments"], email="ann@example.com")
    agent = gateway.client(OAuthClient(gateway.url).sign_in(ann).access_token).open()
    assert not agent.call("mcp-add", {"name": "docs"}).denial
    assert not agent.call("search").denial

    reader.follow("tokens-expire")
    assert "give --ttl" in gateway.cli("sandbox", "create", "script", status=1, cold=False).stderr
    gateway.create_sandbox(ttl="1d")
    assert not job(github()).open().call("search").denial

    output = reader.follow()
    assert all(text in output for text in ("sign_in", "ann@example.com", "authentication"))


def test_the_rollout_guides_other_issuers_admit_their_jobs(make_gateway, issuer):
    found = [one.text for one in blocks("docs/rollout.md") if one.text.startswith("- name:")]
    entries = [yaml.safe_load(text)[0] | {"jwks": issuer.jwks} for text in found]
    files = {"entities/issuers.yaml": json.dumps(entries), "entities/profiles.yaml": "ci: {}"}
    gateway = make_gateway().start()
    gateway.apply_policy(ALLOW_ALL, files)
    for entry, claims in zip(entries, (gitlab(), kubernetes()), strict=True):
        token = issuer.token(claims | {"iss": entry["issuer"]})
        assert gateway.client(token).initialize().status == 200


def busy_sandbox(gateway, make_server, name):
    """Under the starter policy, a client that has made one call and has another waiting."""
    gateway.start().add_server(make_server(tool("log", read_only=True), PUSH), name="git")
    client = gateway.create_sandbox("git", name=name, user="ada").client()
    assert not client.call("log").denial
    return client, client.call("push").denial["approval_id"]


@follows("docs/runbook.md")
def test_the_runbook(reader, make_server):
    client, _ = busy_sandbox(reader.gateway, make_server, "build-7")
    reader.act_as("security")

    assert "build-7" in reader.follow("cedargate freeze --sandbox")
    assert "see incident 142" in client.call("log").text
    assert re.search(r"deny +freeze:", reader.follow("freeze ls"))
    assert "tool_execution" in reader.follow("incident.jsonl")
    assert "build-7" in (reader.folder / "build-7.html").read_text()
    reader.shell(
        "cedargate audit key > key && cedargate audit verify --file incident.jsonl --key key"
    )
    assert "void" in reader.follow("approval ls")
    reader.follow()
    assert not client.call("log").denial


@follows("audit/README.md")
def test_the_reviewers_guide(reader, make_server):
    gateway = reader.gateway
    client, _ = busy_sandbox(gateway, make_server, "agent")
    shutil.copy(ROOT / "audit/verify.py", reader.folder)
    reader.replacements = {
        "https://gateway.example.com": gateway.url,
        "TOKEN=...": f"TOKEN={reader.token_of('auditor')}",
        "1042": gateway.records("tool_invocation")[0]["seq"],
    }

    assert re.search(r"git.log +allow", reader.follow("audit report"))
    assert "when { resource.readOnly }" in reader.follow("audit show")
    assert reader.follow("verify.py").count("intact") == 2

    log = reader.folder / "log.jsonl"
    log.write_text(log.read_text().replace("read-only-tools", "another-rule"))
    reader.shell("python verify.py log.jsonl --key key.pem", status=1)

    for archive in ("archive-2025.jsonl", "archive-2026.jsonl"):
        client.call("log")
        gateway.export()  # It writes the checkpoint at which the archive ends.
        now = datetime.now(UTC).isoformat()
        gateway.cli("audit", "prune", "--before", now, "--archive", reader.folder / archive)
    log.write_bytes(gateway.export())
    assert "intact" in reader.follow()


@follows("docs/policy-suggest.md")
def test_drafting_a_policy(reader, make_server):
    gateway = reader.gateway.start()
    gateway.cli("init", reader.folder / "rules")
    reader.follow("enforcement: audit")
    gateway.cli("policy", "apply", reader.folder / "rules")
    gateway.add_server(make_server(PUSH, tool("log", read_only=True)), name="git")
    client = gateway.create_sandbox("git", profile="coder").client()
    assert not client.call("push").denial
    gateway.records()

    assert "Review:" in reader.follow()

    assert not client.call("push").denial
    assert client.call("log").denial["rule"] == "default-deny"


@follows("docs/git.md")
def test_keeping_it_in_git(reader, make_server):
    gateway = reader.gateway.start()
    gateway.add_server(make_server(PUSH), name="git")
    gateway.cli("init", reader.folder / "rules")
    (reader.folder / "rules/policies/more.cedar").write_text(ALLOW_ALL)
    reader.replacements = {
        "7be1": gateway.api("GET", "/policy")["revision"],
        "$TRACKER_TOKEN": "made-up",
    }
    needs("git")
    reader.shell(
        "git init -q; git add -A; git -c user.name=a -c user.email=a@a commit -qm 'Open up'"
    )

    history = reader.follow()

    assert "Open up" in history and "It broke the nightly job" in history
    assert "git" in yaml.safe_load((reader.folder / "servers.yaml").read_text())["servers"]


@follows("docs/approvals.md")
def test_answering_an_approval(reader, make_server):
    client, reader.replacements["ID"] = busy_sandbox(reader.gateway, make_server, "agent")

    reader.follow("approval show")
    assert not client.call("push").denial

    reader.replacements["ID"] = client.call("push").denial["approval_id"]
    reader.follow("approval deny")
    assert "use the test account" in client.call("push").text
    reader.follow()


@follows("docs/freezes.md")
def test_freezes_and_grants(reader, make_server):
    client, _ = busy_sandbox(reader.gateway, make_server, "agent")

    assert "her laptop was stolen" in reader.follow("unfreeze")
    assert not client.call("log").denial
    assert "incident 142" in reader.follow()
    assert len(reader.gateway.records("grant_change")) == 2


@follows("docs/webhooks.md")
def test_adding_a_webhook(reader):
    reader.gateway.start()
    with closing(Receiver().start()) as slack:
        reader.replacements = {"https://hooks.slack.com/services/T0/B0/KEY": slack.url}
        reader.follow()
        assert "blocks" in json.loads(slack.attempts[0].body)


@follows("docs/policy-content.md")
def test_scanning_a_sample(reader):
    assert "4111" not in reader.follow("Found: card")
    reader.follow()
